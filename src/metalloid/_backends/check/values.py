"""Words the findings about values: unset variables, NaNs and infinities, wrapped integers, and lost partial sums."""

from __future__ import annotations

import math
import operator
import struct

import numpy as np

from metalloid._util import ceil_div

from .records import LOOP_BOUND, Event, Mistake
from .tables import Operation
from .wording import Wording, length_of, name_of

_NARROWING = "narrowing"
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "<<": operator.lshift}
_LARGEST = {"half": "65504", "float": "3.4e+38"}
_DOMAIN = "Keep the argument within the function's domain: clamp it, since rounding can take it just outside."
_NAN_FIXES = {
    "/": "Guard the case where the divisor is 0 or both are infinite.",
    "*": "The infinity may come from a division by 0, as in normalize() of a zero vector: guard that case.",
    "-": "An infinity less itself has no value, as in a softmax over a row that is all masked: guard that case, "
    "or mask with a large finite number.",
}


def _shown(value: float) -> str:
    """With enough digits to tell it from its neighbours, as 1.0000001 must be from 1."""
    return "NaN" if math.isnan(value) else str(np.float32(value)).removesuffix(".0")


class WrongValues(Wording):
    def report_all(self) -> None:
        wordings = {
            Mistake.UNSET_VARIABLE: self._unset,
            Mistake.NON_FINITE: self._non_finite,
            Mistake.WRAPPED_INTEGER: self._wrapped,
            Mistake.PARTIAL_REDUCTION: self._partial_reduction,
        }
        self._tables = self.run.program.facts.tables
        self._told: set[int] = set()  # the places of reductions
        for event in self.run.events:
            if event.mistake in wordings:
                wordings[event.mistake](event)

    def _target(self, event: Event) -> str:
        return f"{self.element(self.run.subjects[event.target], event.offset)} at {self.line(event.detail)}"

    def _unset(self, event: Event) -> None:
        name = self._tables.variables[event.other_place - 1]
        effect = f"reaches {self._target(event)}"
        if event.target < 0:
            effect = f"decides a branch or an address at {self.line(event.detail)}"
        message = (
            f"{self.who(event)} uses the local variable '{name}', or a part of it, before it has a value. What it "
            f"finds there {effect}.\n"
            "A variable starts with any contents, and not with 0: give it a value where it is declared, as in "
            "`float sum = 0;` or `float sums[4] = {};`."
        )
        self.report("uninitialized", event.place, message, name, event.count)

    def _non_finite(self, event: Event) -> None:
        operation = self._tables.operations[event.other_place - 1]
        *operands, result = struct.unpack("<4f", struct.pack("<4I", *event.operands))
        name, shown = operation.name, [_shown(each) for each in operands[: operation.arity]]
        type_ = "half" if operation.type == "half" else "float"
        if name == _NARROWING:
            act = f"narrows {shown[0]} to half"
        elif name == "fmuladd":
            act, name = "computes {} * {} + {}".format(*shown), "*" if 0 in operands[:2] else "-"
        elif not name[0].isalpha():
            act = f"computes {shown[0]} {name} {shown[1]}"
        else:
            act = f"computes {name}({', '.join(shown)})" if shown else f"takes part in {name}"
        fix = f"The largest {type_} is {_LARGEST[type_]}: " + (
            "compute and store in float, or scale or clamp the values."
            if type_ == "half"
            else "scale the values, as by subtracting the maximum before exp()."
        )
        if math.isnan(result):
            fix = _NAN_FIXES.get("-" if name == "+" or not shown else name, _DOMAIN)
        message = (
            f"{self.thread(event.group, event.other_thread).capitalize()} {act}, which gives {_shown(result)}. "
            f"That goes on to {self._target(event)}.\n{fix}"
        )
        self.report("non-finite", operation.place, message, count=event.count)

    def _wrapped(self, event: Event) -> None:
        operation = self._tables.operations[event.other_place - 1]
        (left, right, *_), bits = event.operands, int(operation.type[1:])
        subject = self.run.subjects[event.object] if event.object >= 0 else None
        if subject and bits < 32 and length_of(subject) == 1 << bits:
            return  # a table with an element for each value, or a ring
        exact = _ARITHMETIC[operation.name](left, right) if operation.name in _ARITHMETIC else left
        sign = (
            "an unsigned" if -(1 << bits - 1) <= exact < 0 else "a signed" if 0 <= exact < 1 << bits else "an"
        )
        room = f"{sign} integer of {bits} bits"
        act = f"computes {left} {operation.name} {right}, which is {exact} and does not fit {room}"
        if operation.name == _NARROWING:
            act = f"narrows {exact} to {room}, which does not hold it"
        use = (
            "bounds the loop"
            if event.object == LOOP_BOUND
            else f"indexes {name_of(subject) if subject else 'an array or a texture'}"
        )
        wider = "ulong(row) * pitch" if bits == 32 else "int, not short or char"
        fix = f"Compute it in a wider type, widening before the arithmetic: {wider}."
        if sign == "an unsigned":
            fix = (
                "Compute it in a signed type, or add before subtracting, as in (i + n - 1) % n or i + 1 < n."
            )
        message = f"{self.who(event)} {act}. What is left of it {use} at {self.line(event.place)}.\n{fix}"
        self.report("integer-overflow", operation.place, message, count=event.count)

    def _partial_reduction(self, event: Event) -> None:
        reduction: Operation = self._tables.reductions[event.other_place]
        # The steps of an unrolled reduction by shuffles are one mistake.
        key = -1 if reduction.name == "shuffles" else reduction.place
        if self.run.totals.whole_reductions >> event.other_place & 1 or key in self._told:
            return
        self._told.add(key)
        what = "A reduction by shuffles" if key < 0 else reduction.name
        message = (
            f"{what} covers only the 32 threads of a SIMD group. {self.group(event.group).capitalize()} has "
            f"{event.size} threads and uses the result of only one SIMD group, so what {event.offset} of its "
            f"{ceil_div(event.size, 32)} put in is lost.\n"
            "Have lane 0 of each SIMD group write its result to threadgroup memory, pass a barrier, and reduce "
            "those. Or use group_size=32."
        )
        self.report("partial-reduction", reduction.place, message, count=event.count)
