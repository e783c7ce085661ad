"""Fills in the .metal files here to make the three kernels of a draw: vertices, set-up and pixels."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from string import Template
from typing import Literal, get_args

from metalloid._errors import CompileError
from metalloid._msl.compiler import Compilation, Entry
from metalloid._msl.frontend.rewrites.stages import TWIN_PREFIX
from metalloid._msl.passes.extract import SQUARED_STEP
from metalloid._msl.reflect.calls import reachable_symbols
from metalloid._msl.reflect.kernels import refusal
from metalloid._msl.source import Options, Source
from metalloid._msl.types import Pointer, SamplerType, Type, resources_in

from .interface import MAX_SLOTS, Interpolation, Member, Stage, link

_DISCARD = "_ZN5metal16discard_fragmentEv"
_DERIVATIVE = "_ZN5metal21__fragment_derivativeEfi"
_SHARING = re.compile(r"_ZN5metal\d+(quad|simd)_")
_FILTER = re.compile(r"\b(min|mag)_filter\s*::\s*(\w+)")
_LAST_NAME = re.compile(r"\w+(?=<|$)")
_SPELLINGS = {"half": "_Float16", "uchar": "unsigned char", "ushort": "unsigned short", "uint": "unsigned"}


class Pipeline:
    """A vertex and a fragment function that fit each other. Its kernels are compiled only if they are asked for.

    A kernel takes its function's own arguments, then those that its file declares.
    """

    def __init__(self, vertex: Stage, fragment: Stage, *, filters_differ: bool = False) -> None:
        self.vertex, self.fragment = vertex, fragment
        # Each scalar that the vertex function returns, as C++ reaches it.
        self._slots = [path for member in (vertex.result, *vertex.outputs) for path in _scalars(member)]
        self.slot_count = len(self._slots)
        self._varyings = [
            (self._slots.index(source), path, member)
            for output, member in link(vertex, fragment)
            for source, path in zip(_scalars(output), _scalars(member), strict=True)
        ]
        self._order = _order(fragment, filters_differ)
        self._pixel_kernels: dict[str, Entry] = {}

    @cached_property
    def with_two_filters(self) -> Pipeline:
        """For a draw that is given a sampler whose `min_filter` is not its `mag_filter`."""
        return Pipeline(self.vertex, self.fragment, filters_differ=True)

    @cached_property
    def vertex_kernel(self) -> Entry:
        generated = self.vertex.generated
        if "vertices" not in generated:
            # A draw has one instance, and starts from vertex 0.
            builtins = {
                "vertex_id": "vertex_id",
                "instance_id": "0",
                "base_vertex": "0",
                "base_instance": "0",
            }
            lines = (f"slots[{slot}] = draw::to_slot(output{path});" for slot, path in enumerate(self._slots))
            entry = _compile(self.vertex, ("vertices",), builtins, self.slot_count, outputs="\n".join(lines))
            generated.setdefault("vertices", entry)
        return generated["vertices"]

    @property
    def setup_kernel(self) -> Entry:
        return _setup_kernel()

    @property
    def in_quads(self) -> bool:
        return self._order == "in_quads"

    @cached_property
    def interpolations(self) -> bytes:
        """Of each slot, as the set-up kernel takes them. One that the function does not read is flat."""
        codes = bytearray(MAX_SLOTS)
        for slot, _, member in self._varyings:
            codes[slot] = get_args(Interpolation).index(member.interpolation)
        return bytes(codes)

    def pixel_kernel(self, triangles: int) -> Entry:
        order = "in_turn" if triangles <= 2 and self._order == "topmost" else self._order
        if order not in self._pixel_kernels:
            self._pixel_kernels.setdefault(order, self._compile_pixels(order))
        return self._pixel_kernels[order]

    def _compile_pixels(self, order: str) -> Entry:
        supplied = self.fragment.supplied
        stage_in = [f"draw::ParameterValue<{n}>" for n in supplied if supplied[n] == "stage_in"]
        return _compile(
            self.fragment,
            ("pixels", "derivatives") if self.in_quads else ("pixels",),
            {attribute: f"inputs.{attribute}" for attribute in supplied.values()},
            self.slot_count,
            stage_in=stage_in[0] if stage_in else "int",
            order=order,
            channel=_scalar_type(self.fragment.result),
            colour=self.fragment.result.path,
            inputs="\n".join(self._inputs()),
        )

    def _inputs(self) -> Iterator[str]:
        for member in self.fragment.inputs:
            if member.builtin:
                yield f"inputs.stage_in{member.path} = inputs.{member.builtin};"
        for slot, path, member in self._varyings:
            how = f"draw::Interpolation::{member.interpolation}"
            yield f"inputs.stage_in{path} = here.value<{how}, {_scalar_type(member)}>({slot});"


@cache
def _setup_kernel() -> Entry:
    source = Source("<draw>", _filled(("tables", "setup"), most_slots=MAX_SLOTS))
    return Compilation([source], Options()).entry("triangle_setup")


def _filled(files: tuple[str, ...], **fields: object) -> str:
    text = "".join(Path(__file__).with_name(f"{name}.metal").read_text("utf-8") for name in files)
    return Template(re.sub("//.*", "", text)).substitute(fields)


def _compile(
    stage: Stage, files: tuple[str, ...], builtins: Mapping[str, str], slot_count: int, **fields: object
) -> Entry:
    function, own = stage.function, stage.signature.parameters
    arguments = {parameter.position: f"argument{parameter.position}" for parameter in own}
    parameters = "".join(f"::metal::__mt_draw::Parameter<{n}> {name}, " for n, name in arguments.items())
    arguments |= {position: builtins[attribute] for position, attribute in stage.supplied.items()}
    spelled = function.unit.describe(function.symbol)[0].replace("(anonymous namespace)::", "")
    text = _filled(
        ("tables", "caller", *files),
        function=spelled,
        twin=_LAST_NAME.sub(rf"{TWIN_PREFIX}\g<0>", spelled, count=1),
        slot_count=slot_count,
        parameters=parameters,
        arguments=", ".join(arguments.get(n, f"draw::absent<{n}>()") for n in range(stage.arity)),
        **fields,
    )
    name = f"__mt_draw_{files[0]}"
    entry = function.compilation.generated_entry(function.unit, text, name, function.constants)
    try:
        entry.require_constants()
    except CompileError as error:
        raise CompileError(str(error).replace(name, function.name)) from None

    # Listings, failed asserts and findings then speak of the user's function and its parameters.
    generated = entry.signature.parameters
    renamed = (
        replace(ours, name=theirs.name, line=theirs.line)
        for ours, theirs in zip(generated, own, strict=False)
    )
    entry.signature = replace(
        entry.signature,
        name=f"{function.stage} {function.name}",
        file=stage.where.file,
        line=stage.where.line,
        parameters=(*renamed, *generated[len(own) :]),
    )
    return entry


def _order(fragment: Stage, filters_differ: bool) -> Literal["topmost", "in_turn", "in_quads"]:
    """See enum Order in pixels.metal."""
    function = fragment.function
    called = reachable_symbols(function.compilation._units, function.unit, function.symbol)
    discards = _DISCARD in called
    chooses_filter = SQUARED_STEP in called and (filters_differ or _spells_two_filters(function.compilation))
    needs_quads = chooses_filter or _DERIVATIVE in called or any(map(_SHARING.match, called))
    if needs_quads and any("_is_helper_thread" in symbol for symbol in called):
        raise refusal(
            fragment.where,
            f"'{function.name}' asks whether it runs in a helper thread, which dev.draw does not support",
            "Leave the question out: a helper thread's colour is never written",
        )
    writable = next((each for each in fragment.signature.parameters if _may_write(each.type)), None)
    if writable and (discards or needs_quads):
        # Metal lets a discarded fragment, or one that only fills a quad, run on with its writes turned off.
        uses = "discard_fragment" if discards else "derivatives, quad functions or SIMD-group functions"
        if chooses_filter and not discards:
            uses = "sample, with a min_filter that may differ from the mag_filter,"
        raise refusal(
            fragment.where,
            f"'{function.name}' uses {uses} and may write to '{writable.name}', which dev.draw does not "
            "support together",
            "If it only reads that argument, declare it 'const device', 'constant' or 'access::read'",
        )
    return "in_quads" if needs_quads else "in_turn" if discards or writable else "topmost"


def _spells_two_filters(compilation: Compilation) -> bool:
    """Whether some list of a sampler's options may give the two filters different values."""
    for text in map(compilation.preprocessed, range(len(compilation.sources))):
        for options in re.split(r"[;(){}]", text) if "_filter" in text else ():
            found = _FILTER.findall(options)
            if found and sorted(found) != [("mag", found[0][1]), ("min", found[0][1])]:
                return True
    return False


def _may_write(type_: Type) -> bool:
    return any(
        each.writable or (isinstance(each, Pointer) and _may_write(each.target))
        for each in resources_in(type_)
        if not isinstance(each, SamplerType)
    )


def _scalars(member: Member) -> list[str]:
    return (
        [f"{member.path}[{index}]" for index in range(member.length)] if member.length > 1 else [member.path]
    )


def _scalar_type(member: Member) -> str:
    return _SPELLINGS.get(member.scalar.name, member.scalar.name)
