"""Pins every public name, signature and command-line flag.

Each is a promise to users. To change one on purpose: python tests/test_public_interface.py
"""

import argparse
import dataclasses
import inspect
import re
from pathlib import Path

import metalloid as mt
from metalloid._backends.base import Limits
from metalloid._cli import _make_parser
from metalloid._compat.metal_kernel import MetalKernel
from metalloid._kernel import Parameter
from metalloid._profiling.compare import Timing
from metalloid._profiling.results import Compile, Submission, Usage

PINNED = Path(__file__).with_name("public_interface.txt")
RESULTS = (
    Compile,
    Limits,
    MetalKernel,
    Parameter,
    Submission,
    Timing,
    Usage,
)  # users get these, but never make one
MADE_BY_USERS = (mt.Counter, mt.Variable)
PROTOCOLS = (
    *("__array__", "__call__", "__cuda_array_interface__", "__dlpack__", "__dlpack_device__", "__enter__"),
    *("__getattr__", "__getitem__", "__iter__", "__len__", "__setitem__"),
)


def signature(function):
    """Without annotations, which Python's versions spell differently."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("metalloid")]
    defined = {name: member for base in reversed(ours) for name, member in vars(base).items()}
    names = {name for name in defined if not name.startswith("_") or name in PROTOCOLS}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind) if not field.name.startswith("_")}
    elif inspect.isfunction(constructor := defined.get("__init__")):
        names |= set(re.findall(r"self\.([a-z]\w*)(?::.*)? = ", inspect.getsource(constructor)))
    for name in sorted(names):
        member = defined.get(name)
        if inspect.isfunction(member):
            yield f"{kind.__name__}.{name}{signature(member)}"
        else:
            yield f"{kind.__name__}.{name}{' (settable)' if getattr(member, 'fset', None) else ''}"


def python_interface():
    for name in sorted(mt.__all__):
        value = getattr(mt, name)
        if inspect.isclass(value):
            bases = [base.__name__ for base in value.__bases__ if base is not object]
            yield f"class {name}{signature(value) if value in MADE_BY_USERS else ''}{f': {bases}' if bases else ''}"
            yield from members(value)
        else:
            yield f"{name}{signature(value) if callable(value) else ''}"
    for kind in RESULTS:
        yield from members(kind)


def command_line(parser, command):
    yield command
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in sorted(action.choices.items()):
                yield from command_line(subparser, f"{command} {name}")
        elif action.dest != "help":
            choices = f" {'|'.join(action.choices)}" if action.choices else ""
            yield f"{command} {', '.join(action.option_strings) or f'<{action.dest}>'}{choices}"


def interface():
    return [*python_interface(), *command_line(_make_parser(), "metalloid")]


def test_the_interface_is_the_pinned_one():
    assert interface() == PINNED.read_text().splitlines()


def test_nothing_else_is_public():
    assert {name for name in vars(mt) if not name.startswith("_")} <= set(mt.__all__)
    assert all(path.name.startswith("_") for path in Path(mt.__file__).parent.glob("*.py"))


def test_the_manual_mentions_every_public_name():
    manual = "".join(page.read_text(encoding="utf-8") for page in PINNED.parents[1].glob("docs/*.md"))
    kinds = [
        kind for kind in (*(getattr(mt, name) for name in mt.__all__), *RESULTS) if inspect.isclass(kind)
    ]
    names = {line.split("(")[0].split(".")[1].strip() for kind in kinds for line in members(kind)}
    assert [name for name in sorted({*names, *mt.__all__} - set(PROTOCOLS)) if name not in manual] == []


if __name__ == "__main__":
    PINNED.write_text("\n".join(interface()) + "\n")
