"""Reads a user's file and preprocesses it alone, so that its macros never touch our library."""

import os
import re
from pathlib import Path

from metalloid._errors import CompileError
from metalloid._msl.source import Options, Source
from metalloid._msl.toolchain import cache, clang

from . import encoding, includes

LIMITS = clang.Limits(seconds=20, memory=1 << 30, output=16 << 20)

_FLAGS = (
    *clang.TARGET_FLAGS,
    *("-E", "-std=gnu++14", "-undef", "-w", "-fno-caret-diagnostics", "-ferror-limit=5"),
    *("-isystem", str(includes.PUBLIC_DIR)),
    *("-imacros", str(includes.PUBLIC_DIR / "metalloid" / "predefined.h")),
)
_MAX_EXPANSION = 100
_MAIN_FILE = "__mt_main.metal"
_MACRO_NAME = re.compile(r"[A-Za-z_]\w*(\([\w\s,.]*\))?")


class _NotForTheCache(Exception):
    """Carries a result past the cache."""

    def __init__(self, text: str) -> None:
        self.text = text


def read_source(path: str | os.PathLike[str]) -> Source:
    name = os.fspath(path)
    try:
        data = Path(name).read_bytes()
    except FileNotFoundError:
        raise CompileError(f"{name}: no such file (looked for {os.path.abspath(name)}).") from None
    except (OSError, ValueError) as error:
        reason = "it is a folder" if os.path.isdir(name) else getattr(error, "strerror", error)
        raise CompileError(f"{name} cannot be read: {reason}.") from None
    if data.startswith(b"MTLB") or name.lower().endswith((".metallib", ".air")):
        raise CompileError(
            f"{name} is compiled Metal code (.metallib or .air), which Metalloid cannot load. "
            "Give it the .metal source instead."
        )
    text = encoding.decode(data)
    if "\0" in text:
        raise CompileError(f"{name} is a binary file, not Metal source.")
    return Source(name, text, Path(os.path.abspath(name)).parent)


def preprocess(source: Source, options: Options) -> str:
    """The source with includes and macros expanded, and line markers that say where each line came from."""
    _check_defines(options)
    found = includes.scan(source, options)
    if not found.complete:
        return _run(source, options, found)

    def make() -> bytes:
        text = _run(source, options, found)
        if includes.scan(source, options) != found:  # a file was saved meanwhile
            raise _NotForTheCache(text)
        return text.encode()

    settings = (options.defines, options.math, includes.search_path(source, options), list(found.contents))
    parts: list[str | bytes] = [source.name, source.text, repr(settings), *found.contents.values()]
    parts.append(str(options.language_version))
    try:
        return cache.cached("preprocessed", parts, make).decode()
    except _NotForTheCache as result:
        return result.text


def _check_defines(options: Options) -> None:
    for name, value in options.defines:
        if not _MACRO_NAME.fullmatch(name):
            raise CompileError(f"defines: {name!r} is not a macro name.")
        if re.search(r"[\n\r\0]", value):
            raise CompileError(f"defines: the value of {name} must be one line of text, not {value!r}.")


def _run(source: Source, options: Options, found: includes.Includes) -> str:
    import tempfile

    quoted, angled = includes.search_path(source, options)
    arguments = [*_FLAGS, "-D__FAST_MATH__=1" if options.math == "fast" else "-U__FAST_MATH__"]
    arguments += [f"-D__METAL_VERSION__={options.language_version}"]
    arguments += [f"-D{name}={value}" for name, value in options.defines]
    arguments += [f"-I{folder}" for folder in angled]
    try:
        with tempfile.TemporaryDirectory(prefix="metalloid-") as scratch:
            # The text is shown to clang as a file in the source's folder, which an empty input includes.
            folder = quoted[0] if quoted else os.path.join(scratch, "empty")
            overlay = _write_overlay(Path(scratch), os.path.join(folder, _MAIN_FILE), source, found)
            arguments += ["-ivfsoverlay", overlay, "-iquote", folder, "-include", _MAIN_FILE, "-"]
            result = clang.run(arguments, subject=source.name, limits=_limits_for(source, found))
    except OSError as error:
        raise CompileError(f"{source.name}: compiling needs a writable temporary folder: {error}.") from None
    if not result.succeeded:
        from . import diagnostics

        raise diagnostics.preprocessing_error(result.messages, source)
    return _main_file_part(result.output)


def _limits_for(source: Source, found: includes.Includes) -> clang.Limits:
    """A few lines that expand to megabytes have run away, and every later step would be slow to find that out."""
    size = len(source.text) + sum(map(len, found.contents.values()))
    mebibytes = 1 + (_MAX_EXPANSION * size >> 20)
    return LIMITS._replace(output=min(LIMITS.output, mebibytes << 20)) if found.complete else LIMITS


def _main_file_part(output: str) -> str:
    """Without the markers that tell how clang reached the text, which name temporary files."""
    entered = f'{_MAIN_FILE}" 1\n'
    text = output[output.index(entered) + len(entered) :]
    left = text.rindex("\n", 0, text.rindex('"<built-in>" 2'))
    return text[: left + 1].lstrip("\n")


def _write_overlay(scratch: Path, main: str, source: Source, found: includes.Includes) -> str:
    """Describe to clang the files that it should see differently from how they are on disk."""
    import json

    name = "".join(f"\\{byte:03o}" for byte in source.name.encode("utf-8", "replace"))
    texts = {main: f'#line 1 "{name}"\n{encoding.normalise(source.text)}\n'}
    # clang reads neither UTF-16 nor UTF-32.
    texts |= {path: encoding.decode(data) for path, data in found.contents.items() if b"\0" in data}
    redirects = dict(found.respelled)
    for number, (path, text) in enumerate(texts.items()):
        copy = scratch / f"{number}.h"
        copy.write_bytes(text.encode("utf-8", "replace"))
        redirects[path] = str(copy)
    roots = [{"type": "file", "name": path, "external-contents": real} for path, real in redirects.items()]
    description = {"version": 0, "use-external-names": False, "roots": roots}
    overlay = scratch / "overlay.json"
    overlay.write_bytes(json.dumps(description, ensure_ascii=False).encode("utf-8", "surrogateescape"))
    return str(overlay)
