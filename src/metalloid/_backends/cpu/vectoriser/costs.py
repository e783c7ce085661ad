"""Estimates whether a thread is quicker as scalar code after all, from what writing it as a vector has shown.

The usual case is a thread that walks through a row or a chunk of its own. Across the lanes each of its accesses is a
gather or a scatter, while in scalar code LLVM vectorises that very loop. Costs are for one thread, in scalar
instructions. They were fitted on one x86 processor, and are only meant to catch clear losses.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from metalloid._msl.ir.accesses import accessed_type
from metalloid._msl.ir.cfg import Cycle
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.layout import stored_size
from metalloid._msl.ir.module import Function, Module
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.passes.symbols import BUILTIN_PREFIX, RENDEZVOUS

from .memory import is_ordinary
from .operations import HINTS
from .values import Machine, Value


class _Prices(NamedTuple):
    arithmetic: float
    gather: float
    scatter: float
    walking_gather: float  # these are higher, since the scalar loop is then so quick
    walking_scatter: float = 16


_AVX512, _AVX2, _OTHER = _Prices(1 / 8, 0, 0, 6.5), _Prices(1 / 6, 2, 6, 12), _Prices(1 / 3, 4, 6, 12)
_LANE_BY_LANE = 6
_SCALAR_RENDEZVOUS = 40
_ROUNDS = 16  # of a loop
_IDLING = 2  # what lanes that leave a loop at different times lose
_SHORT_STEP = 8  # elements
_MAX_TERMS = 24
_FREE = ("phi", "getelementptr", "zext", "sext", "trunc", "bitcast", "freeze", "alloca")
_SUMS = ("add", "sub", "or", "getelementptr", "zext", "sext", "trunc")


class Costs:
    def __init__(self, module: Module, function: Function, pointers: Pointers, machine: Machine) -> None:
        self._module, self._pointers = module, pointers
        self._blocks = {block.label: block for block in function.blocks}
        self._prices = _AVX512 if machine.has_avx512 else _AVX2 if machine.has_masked_loads else _OTHER

    def favour_scalar(
        self,
        order: Sequence[str | Cycle],
        written: Collection[str],
        values: Mapping[str, Value],
        divergent_loops: Collection[str],
    ) -> bool:
        """`written` has the blocks that the vector can reach."""
        self._values, scalar, vector = values, 0.0, 0.0
        for label, loops in _with_loops(order, ()):
            weight = float(_ROUNDS) ** min(len(loops), 8)
            idling = _IDLING if divergent_loops and any(header in divergent_loops for header in loops) else 1
            for each in self._blocks[label].instructions if label in written else ():
                value = values.get(str(each.result))
                is_hoisted = not loops and value and value.is_uniform
                if each.callee == RENDEZVOUS:
                    scalar += weight * _SCALAR_RENDEZVOUS
                elif not (each.opcode in _FREE or is_hoisted or each.calls(BUILTIN_PREFIX, *HINTS)):
                    scalar += weight
                    vector += weight * idling * (self._prices.arithmetic + self._surcharge(each, loops))
        return vector > scalar

    def _surcharge(self, access: Instruction, loops: tuple[str, ...]) -> float:
        if access.opcode not in ("load", "store"):
            return 0
        address, is_store = self._values.get(access.pointer), access.opcode == "store"
        if address is None or (address.is_uniform and not is_store):
            return 0
        if not is_ordinary(access, address):
            return _LANE_BY_LANE
        size, (_, second, third, *_) = (
            stored_size(self._module, accessed_type(access)),
            address.offsets or [0] * 3,
        )
        if address.is_regular and not address.is_uniform and abs(third - second) <= _SHORT_STEP * size:
            return 0
        if (
            size == 4
            and self._pointers.base_and_offset(access.pointer)[1] % 8 == 4
            and address.scale % 8 == 0
        ):
            return 0  # it goes with the member before it
        prices = self._prices if size >= 4 else _OTHER
        if loops and self._walks(access.pointer, loops[-1]):
            return prices.walking_scatter if is_store else prices.walking_gather
        if address.is_regular or not (address.is_data or self._is_local(access.pointer)):
            return 0  # it often turns out to be consecutive
        return prices.scatter if is_store else prices.gather

    def _is_local(self, pointer: str) -> bool:
        return any(map(self._pointers.is_local, self._pointers.origins(pointer)))

    def _walks(self, pointer: str, header: str) -> bool:
        """Whether it is a counter of this loop plus a start, and neighbouring threads' starts are likely far apart."""
        definitions, pending, has_counter = self._pointers.definitions, [pointer], False
        phis = {
            phi.result: phi for phi in self._blocks[header].instructions[: self._blocks[header].phi_count]
        }
        for _ in range(_MAX_TERMS):
            if not pending:
                return has_counter
            name = pending.pop()
            value, definition = self._values.get(name), definitions.get(name)
            if value is None or definition is None:
                continue
            if name in phis and (start := self._start_of_counter(phis[name])):
                has_counter = True
                pending.append(start)
            elif definition.opcode in _SUMS:
                pending += (operand.value for operand in definition.operands)
            elif not (value.is_uniform or value.is_data or definition.opcode in ("mul", "shl", "alloca")):
                return False
        return False

    def _start_of_counter(self, phi: Instruction) -> str | None:
        """If it goes up or down in short steps."""

        def is_step(name: str) -> bool:
            step = self._pointers.definitions.get(name)
            if step is None or step.opcode not in ("add", "getelementptr"):
                return False
            most = _SHORT_STEP * (4 if step.gep else 1)
            return step.operands[0].value == phi.result and 0 < abs(step.operands[-1].integer or 0) <= most

        others = [value for value, _ in phi.incoming if not is_step(value)]
        return others[0] if len(set(others)) == 1 and len(others) < len(phi.incoming) else None


def _with_loops(
    parts: Sequence[str | Cycle], around: tuple[str, ...]
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each block, with the headers of its loops."""
    for part in parts:
        yield from (
            _with_loops(part.body, (*around, part.header)) if isinstance(part, Cycle) else [(part, around)]
        )
