"""Describes and checks function constants: values that a kernel gets after it is parsed and before it is optimised."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from metalloid._errors import CompileError
from metalloid._msl.types import Scalar, Type, Vector

if TYPE_CHECKING:
    from metalloid._msl.ir.debuginfo import Position

    from .annotations import Declared

_MAX_INDICES = 65536


@dataclass(frozen=True)
class Constant:
    """A declaration, and in `data` the value once there is one."""

    name: str
    index: int
    type: Type
    position: Position = field(compare=False, repr=False)
    data: bytes = field(default=b"", compare=False)


def value_of(constants: Sequence[Constant], declared: Declared) -> bytes | None:
    wanted = declared_constant(declared)
    return next((constant.data for constant in constants if constant == wanted), None)


def fingerprint(constants: Iterable[Constant]) -> str:
    """The same for the same values, in any order."""
    return ",".join(sorted(f"{each.index}:{each.name}:{each.type}={each.data.hex()}" for each in constants))


def declared_constant(declared: Declared) -> Constant:
    name, index = declared.name or "", int(declared.attributes["function_constant"][0])
    if not isinstance(declared.type, Scalar | Vector):
        raise CompileError(
            f"{declared.position}: error: function constant '{name}' is a '{declared.type}'.\n"
            "Declare it as a scalar or a vector."
        )
    if not 0 <= index < _MAX_INDICES:
        raise CompileError(
            f"{declared.position}: error: function constant '{name}' has index {index}.\n"
            f"Metal allows 0 to {_MAX_INDICES - 1}."
        )
    return Constant(name, index, declared.type, declared.position)


def unset_error(kernel: str, unset: Iterable[Constant]) -> CompileError:
    constants = sorted(set(unset), key=lambda constant: constant.index)
    lines = [
        f"{constant.position}: error: '{kernel}' needs the function constant '{constant.name}' "
        f"({constant.type}), which has no value."
        for constant in constants
    ]
    arguments = ", ".join(f"{constant.name}=..." for constant in constants)
    lines.append(f"Call kernel.specialize({arguments}), or pass constants= when you load the source.")
    return CompileError("\n".join(lines))
