"""Imports point one way, as docs/architecture.md lays out."""

import ast
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import metalloid

PACKAGE = Path(metalloid.__file__).parent
LAYERS = [
    "_errors _findings _formats _observers _progress _util _version",
    "_msl",
    "_backends",
    "_optimize",
    "_device _library _kernel _function _array _texture _sampler _graph _live _tuning _steering _transfers _control "
    "_constants _draw _recording _listing _arguments _interop _compat _export",
    "_profiling",
    "__init__",
    "_demos",
    "_cli __main__",
]
HEIGHTS = {part: height for height, parts in enumerate(LAYERS) for part in parts.split()}
COMPILER_LAYERS = [
    "__init__ types signature source",
    "ir",
    "toolchain",
    "reflect",
    "passes frontend",
    "specialisation compiler",
    "draw portability",
]
COMPILER_HEIGHTS = {part: height for height, parts in enumerate(COMPILER_LAYERS) for part in parts.split()}
BACKENDS = {"cpu", "cuda", "metal", "check"}


def imported_names(node, package):
    """All that the code imports, inside functions and for annotations too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{alias.name}" for alias in node.names)
    else:
        for child in ast.iter_child_nodes(node):
            yield from imported_names(child, package)


@cache
def imports():
    """Each importer and what it imports, as the parts of their names below `metalloid`."""
    return list(_imports())


def _imports():
    for path in sorted(PACKAGE.rglob("*.py")):
        importer = path.relative_to(PACKAGE).with_suffix("").parts
        tree = ast.parse(path.read_text(encoding="utf-8"))
        for name in imported_names(tree, ".".join(("metalloid", *importer[:-1]))):
            top, *imported = name.split(".")
            if top == "metalloid":
                yield importer, imported if imported and imported[0] in HEIGHTS else ["__init__"]


def backend_of(parts):
    return parts[1] if parts[0] == "_backends" and len(parts) > 1 and parts[1] in BACKENDS else None


def test_every_part_has_a_layer():
    parts = {path.relative_to(PACKAGE).with_suffix("").parts[0] for path in PACKAGE.rglob("*.py")}
    assert parts == HEIGHTS.keys()


def test_no_import_points_upwards():
    assert [(source, target) for source, target in imports() if HEIGHTS[target[0]] > HEIGHTS[source[0]]] == []


def test_only_the_checker_and_the_export_import_from_a_back_end():
    pairs = {(backend_of(source) or source[0], backend_of(target)) for source, target in imports()}
    assert {(source, target) for source, target in pairs if target not in (None, source)} == {
        ("check", "cpu"),
        ("_export", "metal"),
    }


def test_the_compiler_has_layers_of_its_own():
    inside = [(source, target) for source, target in imports() if source[0] == target[0] == "_msl"]
    upward = {
        ("/".join(source[1:]), target[1])
        for source, target in inside
        if COMPILER_HEIGHTS[target[1]] > COMPILER_HEIGHTS[source[1]]
    }
    assert upward == {("passes/thread", "compiler")}  # to annotate the kernel that a build is of
