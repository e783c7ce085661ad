"""Moves each copy of a struct in the widest pieces that its alignment allows. NVPTX would move narrow ones."""

from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.syntax import stated_alignment
from metalloid._msl.passes.pipeline import Build

_MAX_UNROLLED = 32
_UNITS = {16: "<4 x i32>", 8: "<2 x i32>", 4: "i32", 2: "i16"}
_LOOP = """
define internal void @copy.{unit}(ptr %to, ptr %from, i64 %count) alwaysinline nounwind {{
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %source = getelementptr inbounds {type}, ptr %from, i64 %i
  %target = getelementptr inbounds {type}, ptr %to, i64 %i
  %value = load {type}, ptr %source, align {unit}
  store {type} %value, ptr %target, align {unit}
  %next = add nuw i64 %i, 1
  %done = icmp eq i64 %next, %count
  br i1 %done, label %exit, label %loop
exit:
  ret void
}}
"""


def widen_memcpy(build: Build) -> None:
    module = build.module
    loops: set[int] = set()
    count = 0

    def widen(call: Instruction) -> list[str] | None:
        nonlocal count
        if not call.calls("llvm.memcpy.p0.p0"):
            return None
        (_, target), (_, source), length, volatile = call.operands
        if (size := length.integer) is None or volatile.integer:
            return None
        alignment = min(map(stated_alignment, call.arguments[:2]))
        unit = next((unit for unit in _UNITS if unit <= alignment and size % unit == 0), None)
        if unit is None:
            return None
        pieces, type_ = size // unit, _UNITS[unit]
        if pieces > _MAX_UNROLLED:
            loops.add(unit)
            return [f"call void @copy.{unit}(ptr {target}, ptr {source}, i64 {pieces}){call.location}"]
        count += 1
        loads, stores = [], []
        for i in range(pieces):
            name = f"%piece.{count}.{i}"
            loads += [
                f"{name}.from = getelementptr inbounds {type_}, ptr {source}, i64 {i}",
                f"{name} = load {type_}, ptr {name}.from, align {unit}",
            ]
            stores += [
                f"{name}.to = getelementptr inbounds {type_}, ptr {target}, i64 {i}",
                f"store {type_} {name}, ptr {name}.to, align {unit}",
            ]
        return [line + call.location for line in loads + stores]

    for function in module.functions.values():
        function.rewrite(widen)
    for unit in loops:
        module.add(_LOOP.format(unit=unit, type=_UNITS[unit]))
