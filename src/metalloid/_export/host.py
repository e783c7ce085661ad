"""Fills in graph.h, the C interface, and graph.m, the code behind it, which takes in making.m and encoding.m."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

from .names import comment, literal
from .tables import Tables, block

if TYPE_CHECKING:
    from .kernels import MetalFile
    from .paper import Paper
    from .resources import Supplied
    from .schedules import Schedules
    from .values import Values


def host_files(
    name: str,
    summary: str,
    paper: Paper,
    supplied: Sequence[Supplied],
    values: Values,
    schedules: Schedules,
    metal: MetalFile,
) -> tuple[str, str]:
    """The header and the implementation."""
    tables = Tables(paper, supplied, values, schedules, metal)
    objects = [
        ("MTLDevice", "metal_device"),
        ("MTLLibrary", "metal_library"),
        *((f"MTL{paper.things[each.term].kind.title()}", each.keyword) for each in supplied),
    ]
    create = [*(f"{name}_OBJECT({protocol}) {each}" for protocol, each in objects), "char **error_message"]
    encode = [f"{name}_graph *graph", f"{name}_OBJECT(MTLCommandBuffer) command_buffer", "uint64_t repeat"]
    encode += [*([f"{name}_values *values"] if values else []), "char **error_message"]
    shared = {
        "name": name,
        "create_parameters": ",\n    ".join(create),
        "encode_parameters": ",\n    ".join(encode),
    }
    notes = (
        ["//", "// It retains these, whose contents you set. No two may be the same object."]
        if supplied
        else []
    )
    notes += (comment(f"  {each.keyword}: {each.described}") for each in supplied)
    header = _filled(
        "graph.h",
        **shared,
        summary=summary,
        math="fast math" if metal.is_fast else "fast math off",
        values_struct=_values_struct(name, values),
        supplied_notes="".join(f"\n{line}" for line in notes),
    )
    counters = values.own_counters()
    state = [f"{name}_values values;"] if values else []
    implementation = _filled(
        "graph.m",
        **shared,
        objects=_lines(f"{each}," for each in tables.objects.values()),
        kernels=_lines(f"{each}," for each in tables.kernels.values()),
        line_count=len(tables.lines),
        state=_lines(
            [*state, f"int64_t counters[{len(counters) or 1}];  // those that the app does not supply"]
        ),
        rows_length=max((line.live.nbytes for line in tables.lines if line.live), default=1),
        source=_lines(map(literal, metal.text.encode().splitlines(keepends=True))),
        tables="\n\n".join([*_state_code(name, values), tables.text]),
        making=_filled("making.m", name=name, is_fast="YES" if metal.is_fast else "NO"),
        encoding=_filled("encoding.m"),
        supplied_arguments=", ".join([*(each.keyword for each in supplied), "nil"]),
        encode_body=_lines(_ENCODE_WITH_VALUES if values else _ENCODE),
    )
    return header, implementation


_ENCODE = ("return encode(graph, command_buffer, repeat, error_message);",)
_ENCODE_WITH_VALUES = (
    'if (!values) return fail(error_message, "values is NULL");',
    "graph->state.values = *values;",
    "bool is_encoded = encode(graph, command_buffer, repeat, error_message);",
    "*values = graph->state.values;",
    "return is_encoded;",
)


def _filled(file: str, **fields: object) -> str:
    return Template(Path(__file__).with_name(file).read_text("utf-8")).substitute(fields)


def _lines(lines: Iterable[str]) -> str:
    return "\n    ".join(lines)


def _values_struct(name: str, values: Values) -> str:
    if not values:
        return ""
    return (
        "\n// What you may change between calls. Each call reads it at once, so that never touches work in flight.\n"
        f"{block('typedef struct', values.fields(), f' {name}_values;')}\n\n"
        "// As they were when the graph was exported.\n"
        f"extern const {name}_values {name}_initial_values;\n"
    )


def _state_code(name: str, values: Values) -> Iterable[str]:
    if values:
        yield block(f"const {name}_values {name}_initial_values =", values.initialisers(), ";")
    yield f"static const State first_state = {{.counters = {{{', '.join(values.own_counters()) or 0}}}}};"
    parameters = "MAYBE_UNUSED const State *state, MAYBE_UNUSED uint64_t passes, MAYBE_UNUSED char **error"
    yield block(f"static bool check_state(\n    {parameters})", [*values.checks(), "return true;"])
