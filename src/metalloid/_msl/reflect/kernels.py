"""Reads a kernel's signature from its declaration as the compiler saw it, and refuses what Metal refuses."""

from collections.abc import Sequence
from itertools import count

from metalloid._errors import CompileError
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.signature import Builtin, Kind, Parameter, Signature
from metalloid._msl.types import (
    FixedArray,
    Pointer,
    SamplerType,
    Scalar,
    Struct,
    TextureType,
    Type,
    Vector,
    as_array,
    resources_in,
)

from .annotations import Attributes, Declared

POSITIONS = {
    "thread_position_in_grid",
    "threads_per_grid",
    "threadgroup_position_in_grid",
    "thread_position_in_threadgroup",
    "threadgroups_per_grid",
    "threads_per_threadgroup",
    "dispatch_threads_per_threadgroup",
}
_VECTOR_BUILTINS = {*POSITIONS, "grid_origin", "grid_size"}
_SCALAR_BUILTINS = {
    "thread_index_in_threadgroup",
    "threads_per_simdgroup",
    "thread_execution_width",
    "thread_index_in_simdgroup",
    "simdgroup_index_in_threadgroup",
    "simdgroups_per_threadgroup",
    "dispatch_simdgroups_per_threadgroup",
    "thread_index_in_quadgroup",
    "quadgroup_index_in_threadgroup",
    "quadgroups_per_threadgroup",
    "dispatch_quadgroups_per_threadgroup",
}
BUILTINS = _VECTOR_BUILTINS | _SCALAR_BUILTINS
_INDEX_COUNTS = {"buffer": 31, "threadgroup": 31, "texture": 128, "sampler": 16}


def refusal(position: Position, problem: str, fix: str) -> CompileError:
    return CompileError(f"{position}: error: {problem}.\n{fix}.")


def builtin_attribute(declared: Declared) -> str | None:
    """Which built-in this is, if any."""
    attribute = next((name for name in declared.attributes if name in BUILTINS), None)
    if attribute is None:
        return None
    type_ = declared.type
    allowed = "uint or ushort"
    if attribute in _VECTOR_BUILTINS:
        allowed += ", or a vector of two or three of them"
        type_ = type_.element if isinstance(type_, Vector) and type_.length < 4 else type_
    if not isinstance(type_, Scalar) or type_.name not in ("uint", "ushort"):
        raise refusal(
            declared.position, f"[[{attribute}]] cannot be a '{declared.type}'", f"Declare it as {allowed}"
        )
    return attribute


def read_signature(
    name: str, where: Position, attributes: Attributes, inputs: Sequence[Declared | None]
) -> Signature:
    """An input is None where a function constant has removed it."""
    builtins, supplied = [], {}
    for position, declared in enumerate(inputs):
        if declared is None:
            continue
        if attribute := builtin_attribute(declared):
            builtins.append(Builtin(attribute, declared.type, position))
        else:
            supplied[position] = declared
    indices = _assign_indices(name, supplied)
    parameters = tuple(
        Parameter(
            declared.name or f"arg{number}",
            _kind(name, declared),
            declared.type,
            indices[position],
            declared.position.line,
            position,
        )
        for number, (position, declared) in enumerate(supplied.items())
    )
    limit = attributes.get("max_total_threads_per_threadgroup")
    return Signature(
        name, where.file, where.line, parameters, tuple(builtins), int(limit[0]) if limit else None
    )


def _kind(kernel: str, declared: Declared) -> Kind:
    type_, label = declared.type, f"parameter '{declared.name or '(unnamed)'}' of '{kernel}'"
    if "stage_in" in declared.attributes:
        raise refusal(
            declared.position,
            f"{label} has [[stage_in]], but stage-input descriptors are not supported",
            f"Take a 'const device {type_}*', and index it with [[thread_position_in_grid]]",
        )
    attributes = declared.attributes.keys() - {"user"}  # which Apple allows on a resource, and ignores
    for attribute in attributes - _INDEX_COUNTS.keys():
        raise refusal(
            declared.position,
            f"{label} has [[{attribute}]], which a kernel's parameter cannot have here",
            "Check the spelling; a kernel takes buffers, textures, samplers, threadgroup memory and thread positions",
        )
    _refuse_unsupported_textures(type_, label, declared.position)
    element = type_.element if isinstance(type_, FixedArray) else type_
    kind: Kind
    if isinstance(element, TextureType | SamplerType):
        kind = "texture" if isinstance(element, TextureType) else "sampler"
    elif isinstance(type_, Pointer) and type_.space != "thread":
        kind = "threadgroup" if type_.space == "threadgroup" else "buffer"
    elif _gathers_parameters(type_):
        raise refusal(
            declared.position,
            f"{label} is a struct or an array of resources or built-ins, passed by value, which is not supported",
            "Make each member a parameter. Buffers and textures may also come in a struct by 'constant' reference",
        )
    else:
        target = type_.target if isinstance(type_, Pointer) else type_
        raise refusal(
            declared.position,
            f"{label} is a '{type_}', which a kernel cannot take",
            f"Declare it 'constant {target}&' or 'device {target}*', or give it a built-in's attribute",
        )
    for attribute in attributes - {kind}:
        raise refusal(declared.position, f"{label} is a '{type_}' with [[{attribute}]]", f"Use [[{kind}(n)]]")
    return kind


def _gathers_parameters(type_: Type) -> bool:
    if isinstance(type_, Pointer):  # what an array parameter decays to
        return any(resources_in(type_.target))
    fields = type_.fields if isinstance(type_, Struct) else ()
    return any(resources_in(type_)) or any(field.attributes for field in fields)


def _refuse_unsupported_textures(type_: Type, label: str, position: Position) -> None:
    for resource in resources_in(type_):
        if isinstance(resource, Pointer):
            _refuse_unsupported_textures(resource.target, label, position)
        elif isinstance(resource, TextureType) and not resource.is_supported:
            raise refusal(
                position,
                f"{label} takes a '{resource}', which is not supported",
                "The supported textures are texture1d, texture2d, their arrays, texture3d and texture_buffer, of "
                "float, half, int, uint, short or ushort",
            )


def _assign_indices(kernel: str, supplied: dict[int, Declared]) -> dict[int, int]:
    """Parameters without an index take the lowest free one of their kind. An array takes several in a row."""
    indices: dict[int, int] = {}
    taken: dict[tuple[str, int], Declared] = {}
    explicit_first = sorted(
        supplied.items(), key=lambda item: not item[1].attributes.get(_kind(kernel, item[1]))
    )
    for position, declared in explicit_first:
        kind = _kind(kernel, declared)
        given = declared.attributes.get(kind)
        length = as_array(declared.type).length
        free = (n for n in count() if not any((kind, n + i) in taken for i in range(length)))
        first = int(given[0]) if given else next(free)
        for index in range(first, first + length):
            _claim(kernel, declared, kind, index, taken)
        indices[position] = first
    return indices


def _claim(
    kernel: str, declared: Declared, kind: Kind, index: int, taken: dict[tuple[str, int], Declared]
) -> None:
    if not 0 <= index < _INDEX_COUNTS[kind]:
        raise refusal(
            declared.position,
            f"'{declared.name}' of '{kernel}' has {kind} index {index}",
            f"Metal allows 0 to {_INDEX_COUNTS[kind] - 1}: gather small arguments into a struct",
        )
    if (kind, index) in taken:
        raise refusal(
            declared.position,
            f"'{declared.name}' and '{taken[kind, index].name}' of '{kernel}' both have [[{kind}({index})]]",
            "Give each its own index",
        )
    taken[kind, index] = declared
