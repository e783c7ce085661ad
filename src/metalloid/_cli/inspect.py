"""`metalloid inspect`: shows a file's kernels, arguments and struct layouts, or prints the code generated for them."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

import metalloid as mt
from metalloid._arguments.wording import counted
from metalloid._constants import pack_constants
from metalloid._library import make_options
from metalloid._msl.signature import Signature
from metalloid._msl.types import Struct

from . import options

if TYPE_CHECKING:
    from metalloid._msl.compiler import Compilation, Entry, StageFunction

_BACKEND_THAT_EMITS = {"ptx": "cuda", "asm": "cpu"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_sources(parser)
    options.add_device(parser)
    parser.add_argument("--kernel", action="append", metavar="NAME", help="show only this kernel")
    parser.add_argument(
        "--portable", action="store_true", help="exit with 1 if there is a portability warning"
    )
    parser.add_argument(
        "--emit",
        choices=("ir", *_BACKEND_THAT_EMITS),
        help="print LLVM IR, NVIDIA's PTX or this CPU's assembly instead; none needs a GPU",
    )
    parser.add_argument(
        "--lines",
        action="store_true",
        help="print the source with each line's count of instructions, for the device or for what --emit names",
    )


def run(arguments: argparse.Namespace) -> int:
    compilation = _compile(arguments)
    names = _chosen_kernels(compilation, arguments.kernel)
    if (arguments.emit or arguments.lines) and not names:
        verb = "count" if arguments.lines else "emit"
        raise mt.ArgumentError(f"There is no kernel in {', '.join(arguments.files)} to {verb}.")
    if arguments.emit and not arguments.lines:
        for name in names:
            print(_listing(compilation.entry(name), arguments.emit))
        return 0

    if arguments.lines:
        describe = partial(_count_lines, device=_counted_device(arguments))
    else:
        describe = partial(_describe_kernel, dev=mt.device(arguments.device))
    sections, status, entries = [] if names else ["No kernels."], 0, []
    for name in names:
        try:
            entries.append(compilation.entry(name))
            sections.append(describe(entries[-1]))
        except mt.CompileError as error:
            if len(names) == 1:
                _warn(compilation, entries)  # on a Mac these may be why
                raise
            sections.append(f"kernel {name} cannot be built:\n{textwrap.indent(str(error), '  ')}")
            status = 1
    if not arguments.kernel and not arguments.lines:
        sections += map(_describe_function, compilation.stage_functions.values())
    if not arguments.lines:
        sections += map(_describe_struct, compilation.structs.values())
    print("\n\n".join(sections))
    is_refused = _warn(compilation, entries)
    return 1 if is_refused and arguments.portable else status


def _warn(compilation: Compilation, entries: Sequence[Entry]) -> bool:
    """Prints what Apple's compiler would refuse, and says whether there was any."""
    from metalloid._msl.portability import problems_of

    problems = problems_of(compilation, entries)
    for file, line, message in problems:
        print(f"\n{file}:{line}: warning: portability\n{textwrap.indent(message, '  ')}")
    if problems:
        print(f"\nApple's compiler would refuse this source, for {counted(len(problems), 'reason')}.")
    return bool(problems)


def _compile(arguments: argparse.Namespace) -> Compilation:
    from metalloid._msl.compiler import Compilation
    from metalloid._msl.frontend.preprocess import read_source

    sources = [read_source(file) for file in arguments.files]
    settings = make_options(dict(arguments.defines), arguments.include_dirs, arguments.math)
    compilation = Compilation(sources, settings)
    compilation.constants = pack_constants(compilation.declared_constants, dict(arguments.constant))
    return compilation


def _chosen_kernels(compilation: Compilation, names: Sequence[str] | None) -> Sequence[str]:
    kernels = list(compilation.kernels)
    for name in names or ():
        if name not in kernels:
            raise mt.ArgumentError(
                f"There is no kernel {name!r}. The kernels: {', '.join(kernels) or 'none'}."
            )
    return names or kernels


def _listing(entry: Entry, form: str) -> str:
    if form == "ir":
        return entry.ir()
    listing: str = import_module(f"metalloid._backends.{_BACKEND_THAT_EMITS[form]}.codegen").listing(entry)
    return listing


def _counted_device(arguments: argparse.Namespace) -> str:
    if arguments.emit == "ir":
        raise mt.ArgumentError(
            "--lines counts a target's instructions. Pass --emit ptx or asm, or leave it out."
        )
    if arguments.emit:
        return _BACKEND_THAT_EMITS[arguments.emit]
    return "cuda" if arguments.device == "cuda" else mt.device(arguments.device).name


def _count_lines(entry: Entry, device: str) -> str:
    from metalloid._backends.line_costs import line_costs

    costs = line_costs(entry, device)
    lines = [f"kernel {entry.signature.name}: {costs.total:,} instructions {costs.target}"]
    for file, rows in costs.files():
        lines.append(f"  count  line  {file}")
        lines += (f"{count or '':>7} {number or '':>5}  {text}".rstrip() for number, count, text in rows)
    lines += (f"{count:>7}        ({what})" for count, what in costs.elsewhere())
    return "\n".join(lines)


def _describe_kernel(entry: Entry, dev: mt.Device) -> str:
    signature = entry.signature
    rows = _parameter_rows(signature)
    rows += [(f"[[{each.attribute}]]", str(each.type), "") for each in signature.builtins]
    program = dev._backend.program(entry)
    statistics = {"max group size": program.max_group_size, **program.statistics()}
    facts = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in statistics.items())
    return "\n".join(
        [
            f"kernel {signature.name}  ({signature.file}:{signature.line})",
            *_table(rows),
            f"  threadgroup memory: {entry.threadgroup_bytes} bytes declared",
            f"  on {dev.name}: {facts}",
        ]
    )


def _describe_function(function: StageFunction) -> str:
    from metalloid._msl.draw.interface import read_stage

    heading = f"{function.stage} {function.name}  ({function.unit.describe(function.symbol)[1]})"
    try:
        stage = read_stage(function)
    except mt.CompileError as error:
        return f"{heading}\n  cannot be drawn: {str(error).splitlines()[0].partition('error: ')[2]}"
    rows = _parameter_rows(stage.signature)
    rows += [(f"[[{attribute}]]", "", "") for attribute in stage.supplied.values() if attribute != "stage_in"]
    rows += [("[[stage_in]]", str(each.type), each.name) for each in stage.inputs]
    rows += [("returns", str(each.type), each.name) for each in (stage.result, *stage.outputs)]
    return "\n".join([heading, *_table(rows)])


def _parameter_rows(signature: Signature) -> list[tuple[str, str, str]]:
    return [(f"[[{each.kind}({each.index})]]", str(each.type), each.name) for each in signature.parameters]


def _describe_struct(struct: Struct) -> str:
    rows = [("offset", "size", "type", "field")]
    end = 0
    for field in struct.fields:
        rows += _padding(end, field.offset)
        if field.bits:
            first, width = field.bits
            rows.append((f"{field.offset} + {first} bits", f"{width} bits", str(field.type), field.name))
            size = (first + width + 7) // 8
        else:
            size = field.type.size
            rows.append((str(field.offset), str(size), str(field.type), field.name))
        end = max(end, field.offset + size)
    rows += _padding(end, struct.size)
    heading = f"struct {struct.name}  ({struct.size} bytes, aligned to {struct.alignment})"
    return "\n".join([heading, *_table(rows)])


def _padding(start: int, end: int) -> list[tuple[str, str, str, str]]:
    return [(str(start), str(end - start), "", "(padding)")] if start < end else []


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in rows]
