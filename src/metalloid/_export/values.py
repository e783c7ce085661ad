"""Variables and Counters in C: the struct that the app sets, and the statements that copy it into arguments.

Each number is converted and stored by itself, so the struct need not have Metal's layout.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from metalloid._arguments.dtypes import dtype_of
from metalloid._arguments.packing import IntegerPacker, Packer
from metalloid._arguments.wording import Mismatch, quoted
from metalloid._backends.commands import Patch, Value
from metalloid._errors import ArgumentError
from metalloid._live import Counter, Variable
from metalloid._msl.types import Atomic, FixedArray, Matrix, Scalar, Struct, Type, Vector

from .names import is_free, refusal

if TYPE_CHECKING:
    from metalloid._control.stretches import Stretch
    from metalloid._recording import Recording, VariablePacker

_LONGEST_PERIOD = 8


class Values:
    def __init__(self, recording: Recording, stretch: Stretch, named: Mapping[str, object]) -> None:
        self._recording, self._countings = recording, stretch.countings
        self._keywords: dict[object, str] = {}
        self._types: dict[Variable, Packer] = {}  # that each has in the app's struct
        for keyword, value in named.items():
            if not isinstance(value, Variable | Counter):
                continue
            if value in self._keywords:
                raise refusal(f"'{keyword}' and '{self._keywords[value]}' are the same", "Name it once.")
            if not (recording.uses(value) if isinstance(value, Variable) else value in stretch.countings):
                raise refusal(f"the graph does not use '{keyword}'", "Leave it out.")
            if isinstance(value, Counter) and stretch.countings[value].start is not None:
                raise refusal(f"the graph sets '{keyword}' itself, so the app cannot", "Leave it out.")
            self._keywords[value] = keyword
            if isinstance(value, Variable):
                self._types[value] = _common_type(keyword, self._packers(value))
        self._present = {key: self._packed(key) for key in recording.variables}
        self._own_counters = {
            each: counting.start if counting.start is not None else each.value
            for each, counting in stretch.countings.items()
            if isinstance(each, Counter) and each not in self._keywords
        }
        for counter, first in self._own_counters.items():
            try:
                stretch.countings[counter].check(first, 1, 1)
            except ArgumentError as error:
                raise refusal("the app could not make even one pass", str(error)) from None

    def __bool__(self) -> bool:
        """Whether the app has any."""
        return bool(self._keywords)

    def _packers(self, variable: Variable) -> list[Packer]:
        packers = [packer for each, packer in self._recording.variables if each is variable]
        if not all(isinstance(each, Packer) for each in packers):
            raise refusal(
                f"a fill takes '{self._keywords[variable]}', which the app therefore cannot supply",
                "Fill with a kernel that takes the Variable.",
            )
        return cast(list[Packer], packers)

    def _packed(self, key: tuple[Variable, VariablePacker]) -> bytes:
        try:
            return key[1].pack_variable(key[0])
        except Mismatch as mismatch:
            use = self._recording.variables[key]
            assert use
            raise use.site.refusal(mismatch, use.path) from None

    def settled(self, value: Value) -> Value:
        """A Variable that the app does not supply keeps its present value."""
        data, patches = bytearray(value.data), []
        for patch in value.patches:
            key: Any = patch.key
            if patch.is_counter or key[0] in self._keywords:
                patches.append(patch)
            else:
                data[patch.offset : patch.offset + patch.size] = self._present[key]
        return replace(value, data=bytes(data), patches=tuple(patches))

    def fields(self) -> Iterator[str]:
        """Of the app's struct."""
        for value, keyword in self._keywords.items():
            if isinstance(value, Variable):
                yield f"{_declaration(self._types[value].type, keyword)};"
            else:
                yield f"int64_t {keyword};  // a counter, which encoding advances"

    def initialisers(self) -> Iterator[str]:
        for value, keyword in self._keywords.items():
            if isinstance(value, Variable):
                packer = self._types[value]
                yield f".{keyword} = {_initialiser(packer.type, self._present[value, packer])},"
            elif isinstance(value, Counter):
                yield f".{keyword} = {_integer(value.value)},"

    def own_counters(self) -> list[str]:
        """The first values of those that the graph keeps for itself."""
        return list(map(_integer, self._own_counters.values()))

    def counter(self, counter: Hashable) -> str:
        if counter in self._keywords:
            return f"state->values.{self._keywords[counter]}"
        assert isinstance(counter, Counter)
        return f"state->counters[{list(self._own_counters).index(counter)}]"

    def advance(self, counter: Hashable, amount: int) -> str:
        return f"{self.counter(counter)} += (uint64_t)passes * {amount % 2**64}u;"

    def stores(self, patches: Iterable[Patch]) -> Iterator[str]:
        """Into `row`. A merged launch has the same patches for each of its passes, which become a loop."""
        alike: dict[tuple[Hashable, int], list[Patch]] = defaultdict(list)
        for patch in patches:
            alike[patch.key, patch.size].append(patch)
        for first, *rest in (run for each in alike.values() for run in _fewest_runs(each)):
            if len(rest) < 2:
                for patch in (first, *rest):
                    yield from self._stores(patch, f"row + {patch.offset}", "")
                continue
            stride, step = _step(first, rest[0])
            yield f"for (uint64_t turn = 0; turn < {1 + len(rest)}; turn++) {{"
            target, more = f"row + {first.offset} + {stride} * turn", f" + {step % 2**64}u * turn"
            yield from (f"    {line}" for line in self._stores(first, target, more))
            yield "}"

    def _stores(self, patch: Patch, target: str, more: str) -> Iterator[str]:
        if patch.is_counter:
            ahead = f" + {patch.ahead % 2**64}u" if patch.ahead else ""
            yield f"STORE({target}, uint{8 * patch.size}_t, {self.counter(patch.key)}{ahead}{more});"
        else:
            key: Any = patch.key
            yield from _stores(key[1].type, f"state->values.{self._keywords[key[0]]}", target)

    def checks(self) -> Iterator[str]:
        """Conditions under which `passes` passes cannot be encoded, each with its message."""
        for counter, counting in self._countings.items():
            low, high = _integer(counting.lowest.start), _integer(counting.highest.start)
            name = f"the counter '{self._keywords[counter]}'" if counter in self._keywords else "a counter"
            yield f"if (!stays_within({self.counter(counter)}, {_integer(counting.steps)}, passes, {low}, {high}))"
            yield f'    return fail(error, "{name} would leave the range of an argument\'s type or of an axis");'
        for variable, own in self._types.items():
            integers = [each for each in self._packers(variable) if isinstance(each, IntegerPacker)]
            if isinstance(own, IntegerPacker) and len(integers) > 1:
                least, most = max(each.low for each in integers), min(each.high for each in integers)
                field = f"state->values.{self._keywords[variable]}"
                tests = [f"{field} < {_integer(least)}"] * (least > own.low)
                tests += [f"{field} > {_integer(most)}"] * (most < own.high)
                if tests:
                    yield f"if ({' || '.join(tests)})"
                    yield f"    return fail(error, \"'{self._keywords[variable]}' must be from {least} to {most}\");"


def _step(patch: Patch, after: Patch) -> tuple[int, int]:
    return after.offset - patch.offset, after.ahead - patch.ahead


def _fewest_runs(patches: list[Patch]) -> list[list[Patch]]:
    """Each run is evenly spaced. A pass may have several patches, so every second, third and so on is tried."""

    def runs(period: int) -> list[list[Patch]]:
        found: list[list[Patch]] = []
        for patch in (each for start in range(period) for each in patches[start::period]):
            last = found[-1] if found else []
            if len(last) == 1 or (last and _step(last[0], last[1]) == _step(last[-1], patch)):
                last.append(patch)
            else:
                found.append([patch])
        return found

    return min(map(runs, range(1, _LONGEST_PERIOD + 1)), key=len)


def _common_type(keyword: str, packers: list[Packer]) -> Packer:
    """The one whose values convert to all the others."""
    types = [packer.type for packer in packers]
    if len(types) > 1 and not all(isinstance(each, Scalar) for each in types):
        raise refusal(
            f"'{keyword}' stands for arguments of the types {quoted(types)}", "Use a Variable for each."
        )
    for struct in _structs_in(types[0]):
        ordered = sorted(struct.fields, key=lambda field: field.offset)
        has_union = any(each.offset + each.type.size > after.offset for each, after in pairwise(ordered))
        if has_union or any(field.bits or not is_free(field.name.lstrip("_")) for field in struct.fields):
            raise refusal(
                f"'{keyword}' is a '{struct}', which has a union, a bit field or a name that C reserves",
                "Use a Variable for each field that changes.",
            )
    order = {"bool": 0, "signed": 1, "unsigned": 1}
    return min(packers, key=lambda each: (order.get(getattr(each.type, "kind", ""), 2), -each.size))


def _structs_in(type_: Type) -> Iterator[Struct]:
    if isinstance(type_, FixedArray):
        yield from _structs_in(type_.element)
    elif isinstance(type_, Struct):
        yield type_
        for field in type_.fields:
            yield from _structs_in(field.type)


def _plain(type_: Type) -> Scalar | Struct | tuple[Type, int]:
    """A vector, a matrix and an array are all an element and a count."""
    match type_:
        case Atomic():
            return type_.element
        case Vector() | FixedArray():
            return type_.element, type_.length
        case Matrix():
            return type_.column, type_.columns
    assert isinstance(type_, Scalar | Struct)
    return type_


def _c_type(scalar: Scalar) -> str:
    """`half` and `bfloat` are floats in the app."""
    if scalar.kind in ("bool", "float"):
        return scalar.kind
    return f"{'u' if scalar.kind == 'unsigned' else ''}int{8 * scalar.size}_t"


def _declaration(type_: Type, name: str) -> str:
    match _plain(type_):
        case Scalar() as scalar:
            return f"{_c_type(scalar)} {name}"
        case Struct(fields=members):
            return f"struct {{ {' '.join(f'{_declaration(each.type, each.name)};' for each in members)} }} {name}"
        case element, count:
            return _declaration(element, f"{name}[{count}]")


def _initialiser(type_: Type, data: bytes) -> str:
    match _plain(type_):
        case Scalar(name="bfloat"):
            return _real(float(np.frombuffer(b"\0\0" + data[:2], np.float32)[0]))
        case Scalar() as scalar:
            number = np.frombuffer(data[: scalar.size], dtype_of(scalar))[0]
            return _real(float(number)) if scalar.kind == "float" else _integer(int(number))
        case Struct(fields=members):
            return f"{{{', '.join(_initialiser(each.type, data[each.offset :]) for each in members)}}}"
        case element, count:
            return f"{{{', '.join(_initialiser(element, data[i * element.size :]) for i in range(count))}}}"


def _stores(type_: Type, source: str, target: str, depth: int = 0) -> Iterator[str]:
    match _plain(type_):
        case Scalar(name="bfloat"):
            yield f"STORE({target}, uint16_t, bfloat_bits({source}));"
        case Scalar() as scalar:
            yield f"STORE({target}, {'_Float16' if scalar.name == 'half' else _c_type(scalar)}, {source});"
        case Struct(fields=members):
            for each in members:
                yield from _stores(each.type, f"{source}.{each.name}", f"{target} + {each.offset}", depth)
        case element, count:
            index = f"i{depth}"
            yield f"for (int {index} = 0; {index} < {count}; {index}++) {{"
            inner = _stores(element, f"{source}[{index}]", f"{target} + {element.size} * {index}", depth + 1)
            yield from (f"    {line}" for line in inner)
            yield "}"


def _integer(number: int) -> str:
    return "INT64_MIN" if number == -(2**63) else f"{number}u" if number >= 2**63 else str(number)


def _real(number: float) -> str:
    if math.isfinite(number):
        return f"{np.float32(number)!s}f"
    return "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
