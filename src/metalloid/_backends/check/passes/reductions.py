"""Hooks for a reduction over a SIMD group that is taken for one over the threadgroup (reductions.h).

The run time is told what each SIMD group read for a reduction, what it put in, and whether it used the result.
"""

from collections import defaultdict
from collections.abc import Iterator

from metalloid._backends.check.tables import Operation
from metalloid._msl.ir.instruction import CASTS, Instruction
from metalloid._msl.passes.symbols import BUILTIN_PREFIX, LOG_VALUE, REDUCE, SHUFFLE

from .flow import THREADGROUP, Flow, contents, reached
from .marks import OWN, RESULT, has_mark
from .shadows import simd_kind

MAX_REDUCTIONS = 64
_COMBINERS = ("sum", "product", "min", "max", "and", "or", "xor")  # as in include/rendezvous.h
_COMBINING = ("add", "fadd", "mul", "fmul", "and", "or", "xor")
_SIMD_INDEX = f"{BUILTIN_PREFIX}simdgroup_index_in_threadgroup"


def watch_reductions(flow: Flow) -> None:
    calls = [call for call in flow.function if simd_kind(call) in (REDUCE, SHUFFLE)]
    if calls:
        _Reductions(flow).watch(calls)


class _Reductions:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._inputs = defaultdict(list, {name: list(each.uses) for name, each in flow.definitions.items()})
        self._outputs: list[tuple[Instruction, list[str]]] = []  # what a thread does that others could see
        for access in flow.accesses:
            region, instruction = flow.region(access), access.instruction
            is_local = region not in (None, THREADGROUP)
            if access.writes and is_local:
                self._inputs[contents(str(region))] += [*flow.stored(access), flow.address(access)]
            elif access.writes:
                self._outputs.append((instruction, [flow.address(access), *flow.stored(access)]))
            if instruction.result:
                self._inputs[instruction.result] = [contents(str(region))] * is_local + [flow.address(access)]
        for each in flow.function:
            if (each.opcode in ("br", "switch") and has_mark(each, OWN)) or each.calls(LOG_VALUE, "msl."):
                self._outputs.append((each, ["", *each.uses]))
        self._outputs += ((call, ["", *call.uses]) for call in flow.watched("channel"))
        self._users = defaultdict(list)
        for name, values in self._inputs.items():
            for value in values:
                self._users[value].append(name)

    def watch(self, calls: list[Instruction]) -> None:
        flow, reductions = self._flow, self._flow.tables.reductions
        indices = (str(call.result) for call in flow.function if call.callee == _SIMD_INDEX)
        by_simd_group = reached(indices, self._users.__getitem__)
        reads = [access for access in flow.accesses if access.instruction.result]
        feeds: dict[int, int] = defaultdict(int)
        uses: dict[int, int] = defaultdict(int)
        for call in calls:
            name, value = self._name(call), call.operands[1]
            if not name or len(reductions) == MAX_REDUCTIONS or flow.is_ours(call):
                continue
            sources = reached([value.value], self._inputs.__getitem__)
            results = reached([str(call.result)], self._users.__getitem__)
            loads = [number for number, access in enumerate(reads) if access.instruction.result in sources]
            using = [n for n, (_, values) in enumerate(self._outputs) if not results.isdisjoint(values)]
            # A sum's second level reads the group's memory. A result for each SIMD group has a place of its own.
            is_second_level = any(flow.may_be_shared(reads[n]) or reads[n].kind == "atomic" for n in loads)
            if is_second_level or any(self._outputs[n][1][0] in by_simd_group for n in using):
                continue
            flow.before(call, f"call void @__mt_check_reduces(i32 {len(reductions)}, {value})")
            for masks, numbers in ((feeds, loads), (uses, using)):
                for number in numbers:
                    masks[number] |= 1 << len(reductions)
            reductions.append(Operation(flow.place(call), name, "", 1))
        for number, mask in feeds.items():
            if flow.may_reach(access := reads[number], "buffer", "texels"):
                flow.before(
                    access.instruction, f"call void @__mt_check_feeds(i64 {mask}, ptr {flow.address(access)})"
                )
        for number, mask in uses.items():
            flow.before(self._outputs[number][0], f"call void @__mt_check_uses(i64 {mask})")

    def _name(self, call: Instruction) -> str | None:
        """None for a shuffle whose result is not combined with the lane's own value."""
        if simd_kind(call) == REDUCE:
            return f"simd_{_COMBINERS[int(call.operands[0].value) >> 4 & 0xF]}"
        own, theirs = (
            reached([call.operands[1].value], self._cast_from),
            reached([str(call.result)], self._cast_to),
        )
        own = reached(own, self._cast_to)
        for user in (user for name in theirs for user in self._flow.users[name]):
            is_combining = user.opcode in _COMBINING or user.calls(RESULT)
            if is_combining and any(self._is_among(operand.value, own) for operand in user.operands):
                return "shuffles"
        return None

    def _is_among(self, value: str, values: set[str]) -> bool:
        return not values.isdisjoint(reached([value], self._cast_from))

    def _cast_from(self, name: str) -> Iterator[str]:
        source = self._flow.definitions.get(name)
        if source and source.opcode in CASTS:
            yield source.operands[0].value
        elif source and source.opcode == "extractvalue" and (member := self._flow.member(source)):
            yield member

    def _cast_to(self, name: str) -> Iterator[str]:
        moves = (*CASTS, "insertvalue", "extractvalue")
        return (str(user.result) for user in self._flow.users[name] if user.opcode in moves)
