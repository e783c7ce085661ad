"""Reads the inputs and outputs of vertex and fragment functions, and matches them. Refuses what an image pass lacks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, TypeAlias

from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.reflect.annotations import Declared
from metalloid._msl.reflect.calls import return_type
from metalloid._msl.reflect.kernels import read_signature, refusal
from metalloid._msl.signature import Signature
from metalloid._msl.types import SCALARS, Scalar, Struct, Type, Vector, resources_in

if TYPE_CHECKING:
    from metalloid._msl.compiler import Entry, StageFunction

Interpolation: TypeAlias = Literal["flat", "perspective", "no_perspective"]

MAX_SLOTS = 128  # the position's four scalars, and the 124 that Apple's GPUs pass to a fragment function

_FLOAT4 = Vector(SCALARS["float"], 4)
_INDEX = (SCALARS["uint"], SCALARS["ushort"])
_RESOURCES = {"buffer", "texture", "sampler", "raster_order_group", "function_constant"}
_BUILTINS: dict[str, dict[str, tuple[Type, ...]]] = {
    "vertex": {"vertex_id": _INDEX, "instance_id": _INDEX, "base_vertex": _INDEX, "base_instance": _INDEX},
    "fragment": {"position": (_FLOAT4,), "front_facing": (SCALARS["bool"],), "primitive_id": _INDEX},
}
# With one sample in a pixel, the centroid and the sample are at its centre.
_INTERPOLATIONS: dict[str, Interpolation] = {
    "flat": "flat",
    **{f"{place}_perspective": "perspective" for place in ("center", "centroid", "sample")},
    **{f"{place}_no_perspective": "no_perspective" for place in ("center", "centroid", "sample")},
}
_HARMLESS_ON_FIELDS = {"user", "invariant", "point_size", "shared", "function_constant", *_INTERPOLATIONS}
_FEATURES = {
    "stage_in": "vertex descriptors",
    "attribute": "vertex descriptors",
    "color": "blending and reading the target",
    "index": "blending",
    "depth": "depth buffers",
    "stencil": "stencil buffers",
    "sample_id": "multisampling",
    "sample_mask": "multisampling",
    "point_coord": "points",
    "clip_distance": "clipping planes",
    "render_target_array_index": "layered targets",
    "viewport_array_index": "viewports",
}


@dataclass(frozen=True)
class Member:
    """A scalar or a vector in what a function takes or returns."""

    path: str  # as C++ reaches it: ".inner.uv", or "" for the value itself
    type: Type
    attributes: Mapping[str, int]  # the value of "user" stands for the name in [[user(name)]]

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def builtin(self) -> str | None:
        return next((name for name in _BUILTINS["fragment"] if name in self.attributes), None)

    @property
    def scalar(self) -> Scalar:
        scalar = self.type.element if isinstance(self.type, Vector) else self.type
        assert isinstance(scalar, Scalar)
        return scalar

    @property
    def length(self) -> int:
        return self.type.length if isinstance(self.type, Vector) else 1

    @property
    def interpolation(self) -> Interpolation:
        if self.scalar.kind != "float":
            return "flat"
        return next((how for name, how in _INTERPOLATIONS.items() if name in self.attributes), "perspective")


@dataclass(frozen=True, eq=False)
class Stage:
    function: StageFunction
    where: Position
    signature: Signature  # what the host supplies, with Metal's indices
    arity: int  # the number of all its parameters
    supplied: Mapping[int, str]  # what the draw supplies, by position: a built-in's attribute or "stage_in"
    inputs: tuple[Member, ...]  # of a fragment function's [[stage_in]]
    outputs: tuple[Member, ...]  # all but `result`
    result: Member  # a vertex function's position, or a fragment function's colour
    generated: dict[str, Entry] = field(default_factory=dict)  # the kernels that its pipelines share


def read_stage(function: StageFunction) -> Stage:
    unit, symbol = function.unit, function.symbol
    where = unit.describe(symbol)[1]
    declared = function.parameters()
    supplied, inputs = {}, list[Member]()
    for position, parameter in enumerate(declared):
        if parameter is None or not (attribute := _supplied_attribute(function, parameter)):
            continue
        supplied[position] = attribute
        if attribute == "stage_in":
            inputs += _inputs(function, parameter)
    resources = [None if n in supplied or not each else _as_resource(each) for n, each in enumerate(declared)]
    signature = read_signature(function.name, where, {}, resources)
    for resource in (each for each in signature.parameters if each.kind == "threadgroup"):
        raise _unsupported(function, where, f"parameter '{resource.name}'", "threadgroup")

    returned = return_type(unit, symbol)
    outputs = tuple(_members(returned))
    find_result = _position if function.stage == "vertex" else _colour
    result = find_result(function, where, returned, outputs)
    others = tuple(output for output in outputs if output is not result)
    return Stage(function, where, signature, len(declared), supplied, tuple(inputs), others, result)


def link(vertex: Stage, fragment: Stage) -> list[tuple[Member, Member]]:
    """Each input of the fragment function that is not a built-in, after the output that feeds it."""
    return [(_feeder(vertex, fragment, each), each) for each in fragment.inputs if not each.builtin]


def _feeder(vertex: Stage, fragment: Stage, wanted: Member) -> Member:
    user = wanted.attributes.get("user")
    matches = [output for output in vertex.outputs if output.attributes.get("user") == user]
    if user is None:
        matches = [output for output in matches if output.name == wanted.name]
        matches.sort(key=lambda output: output.path != wanted.path)
    subject = f"'{fragment.function.name}' takes '{wanted.type} {wanted.name}' in its [[stage_in]]"
    source = f"'{vertex.function.name}' at {vertex.where}"
    if not matches:
        listing = ", ".join(f"'{output.type} {output.name}'" for output in vertex.outputs)
        raise refusal(
            fragment.where,
            f"{subject}, but {source} returns nothing of that {'name' if user is None else '[[user(...)]]'}",
            f"It returns {listing or 'only a position'}. Give the two members one name, or one [[user(name)]]",
        )
    if matches[0].type != wanted.type:
        raise refusal(
            fragment.where,
            f"{subject}, but {source} returns a '{matches[0].type}'",
            "Give both the same type",
        )
    return matches[0]


def _members(type_: Type, path: str = "", attributes: Sequence[tuple[str, int]] = ()) -> Iterator[Member]:
    if isinstance(type_, Struct):
        for inner in type_.fields:
            yield from _members(inner.type, f"{path}.{inner.name}", inner.attributes)
    else:
        yield Member(path, type_, dict(attributes))


def _supplied_attribute(function: StageFunction, parameter: Declared) -> str | None:
    label = f"parameter '{parameter.name or '(unnamed)'}'"
    for attribute in sorted(parameter.attributes.keys() - _RESOURCES):
        if attribute == "stage_in" and function.stage == "fragment":
            return attribute
        if attribute in _BUILTINS[function.stage]:
            _check_type(parameter.position, attribute, parameter.type, _BUILTINS[function.stage][attribute])
            return attribute
        is_ignored = attribute == "user" and any(resources_in(parameter.type))  # as on a kernel's resource
        if attribute not in _INTERPOLATIONS and not is_ignored:
            raise _unsupported(function, parameter.position, label, attribute)
    return None


def _as_resource(parameter: Declared) -> Declared:
    """A pixel's fragments always run in order, which is all that a raster order group asks for."""
    attributes = {
        name: values for name, values in parameter.attributes.items() if name != "raster_order_group"
    }
    return replace(parameter, attributes=attributes)


def _inputs(function: StageFunction, parameter: Declared) -> list[Member]:
    members = list(_members(parameter.type))
    for member in members:
        _check_member(function, parameter.position, member, member.builtin)
        if member.builtin:
            _check_type(
                parameter.position, member.builtin, member.type, _BUILTINS["fragment"][member.builtin]
            )
    return members


def _position(function: StageFunction, where: Position, returned: Type, outputs: Sequence[Member]) -> Member:
    positions = [output for output in outputs if "position" in output.attributes or not output.path]
    if len(positions) != 1 or positions[0].type != _FLOAT4:
        raise refusal(
            where,
            f"vertex function '{function.name}' returns '{returned}', which gives no position",
            "Return a float4, or a struct that has one 'float4 position [[position]]'",
        )
    for output in outputs:
        _check_member(function, where, output, "position")
    if (count := sum(output.length for output in outputs)) > MAX_SLOTS:
        raise refusal(
            where,
            f"'{function.name}' returns {count - 4} scalars beside its position, but Metal allows {MAX_SLOTS - 4}",
            "Give the fragment function the others in a buffer",
        )
    return positions[0]


def _colour(function: StageFunction, where: Position, returned: Type, outputs: Sequence[Member]) -> Member:
    fix = "Return one colour: a scalar, a vector, or a struct whose only member has [[color(0)]]"
    if str(returned) == "void" or not outputs:
        raise refusal(where, f"fragment function '{function.name}' returns no colour", fix)
    for output in outputs:
        _check_member(function, where, output, "color")
    if len(outputs) > 1 or outputs[0].attributes.get("color"):
        raise refusal(
            where, f"'{function.name}' draws to several colour targets, which is not supported", fix
        )
    if outputs[0].scalar.name not in ("float", "half", "int", "uint", "short", "ushort"):
        raise refusal(
            where,
            f"'{function.name}' returns '{outputs[0].type}', which is not a colour's type",
            "Return float, half, int, uint, short or ushort, or a vector of them",
        )
    return outputs[0]


def _check_member(function: StageFunction, where: Position, member: Member, allowed: str | None) -> None:
    label = f"'{member.name}'" if member.name else "the result"
    for attribute in member.attributes.keys() - _HARMLESS_ON_FIELDS - {allowed}:
        raise _unsupported(function, where, label, attribute)
    if not isinstance(member.type, Scalar | Vector) or member.scalar.size > 4:
        raise refusal(
            where,
            f"{label} of '{function.name}' is a '{member.type}', which cannot pass between stages",
            "Use scalars and vectors, with components of at most 32 bits",
        )


def _check_type(where: Position, attribute: str, type_: Type, allowed: tuple[Type, ...]) -> None:
    if type_ not in allowed:
        choices = " or ".join(map(str, allowed))
        raise refusal(where, f"[[{attribute}]] cannot be a '{type_}'", f"Declare it as {choices}")


def _unsupported(function: StageFunction, where: Position, label: str, attribute: str) -> Exception:
    problem = f"{label} of {function.stage} function '{function.name}' has [[{attribute}]]"
    if attribute in ("stage_in", "attribute") and function.stage == "vertex":
        fix = "Take the vertices as a buffer, and index it with [[vertex_id]]"
    else:
        fix = "A draw is an image pass: a few triangles, one sample in each pixel, one colour target"
    if attribute in _FEATURES:
        return refusal(where, f"{problem}, but dev.draw does not support {_FEATURES[attribute]}", fix)
    return refusal(where, f"{problem}, which dev.draw does not support there", fix)
