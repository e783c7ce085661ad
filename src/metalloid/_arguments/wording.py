"""Words an ArgumentError. A check raises Mismatch with the cause, and a ParameterSite adds the name and line."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from metalloid._errors import ArgumentError
from metalloid._msl.signature import Parameter, Signature

if TYPE_CHECKING:
    from metalloid._msl.compiler import Entry


class Mismatch(Exception):
    """A value does not fit a type. Whoever knows the argument turns this into an ArgumentError."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(problem, fix)
        self.problem = problem  # follows the argument's name: "is float64"
        self.fix = fix  # whole sentences, in which "{name}" stands for the argument
        self.path: list[str] = []  # to the part at fault: [".cells", "[2]"]

    def within(self, step: str) -> Mismatch:
        self.path.insert(0, step)
        return self


@dataclass(frozen=True)
class ParameterSite:
    """A parameter of a kernel, as messages name it."""

    signature: Signature
    parameter: Parameter
    entry: Entry | None = None  # for checks that look at the kernel's code

    @property
    def declaration(self) -> str:
        return f"{self.signature.file}:{self.parameter.line} declares it '{self.parameter.type}'"

    def refusal(self, mismatch: Mismatch, path: str = "") -> ArgumentError:
        name = self.parameter.name
        path += "".join(mismatch.path)
        subject = f"'{name}'" if path else "it"
        return ArgumentError(
            f"{self.signature.name}(): '{name}{path}' {mismatch.problem}, but "
            f"{self.signature.file}:{self.parameter.line} declares {subject} '{self.parameter.type}'.\n"
            + mismatch.fix.replace("{name}", name)
        )


def describe(value: object) -> str:
    """A short phrase for a value, however large it is."""
    if isinstance(value, np.ndarray):
        return f"a NumPy array of shape {value.shape}"
    if isinstance(value, float | np.floating):
        return f"the float {value}"
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    if isinstance(value, int | np.integer):
        return str(value)
    if value is None or isinstance(value, str | bytes | tuple | list | dict):
        return reprlib.repr(value)
    return f"an object of type {type(value).__name__}"


def quoted(names: Iterable[object]) -> str:
    return ", ".join(f"'{name}'" for name in names)


def counted(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{count} {noun}{ending}"


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, with a space after it, or nothing."""
    from difflib import get_close_matches

    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(str(name).lower(), by_lower_case, n=1)
    return f"Did you mean '{by_lower_case[matches[0]]}'? " if matches else ""
