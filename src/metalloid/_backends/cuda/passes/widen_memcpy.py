"""Copies of structs, for NVPTX, which would move them in narrow pieces or byte by byte."""

import re

from metalloid._msl.ir.module import Instruction, Module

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


def widen_copies(module: Module) -> None:
    """Moves each in the widest pieces that its alignment allows."""
    loops: set[int] = set()
    count = 0

    def widen(call: Instruction) -> list[str] | None:
        nonlocal count
        if not (call.callee or "").startswith("llvm.memcpy.p0.p0"):
            return None
        *pointers, length, volatile = call.arguments
        size = length.split()[-1]
        stated = [
            re.search(r" align (\d+) (?:dereferenceable\(\d+\) )?(.*)", pointer) for pointer in pointers
        ]
        if not size.isdigit() or volatile != "i1 false" or not stated[0] or not stated[1]:
            return None
        target, source = stated[0][2], stated[1][2]
        alignment = min(int(stated[0][1]), int(stated[1][1]))
        unit = next((unit for unit in _UNITS if unit <= alignment and int(size) % unit == 0), None)
        if unit is None:
            return None
        pieces, type_ = int(size) // unit, _UNITS[unit]
        if pieces > _MAX_UNROLLED:
            loops.add(unit)
            return [f"call void @copy.{unit}(ptr {target}, ptr {source}, i64 {pieces})"]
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
        return loads + stores

    for function in module.functions.values():
        function.rewrite(widen)
    for unit in loops:
        module.add(_LOOP.format(unit=unit, type=_UNITS[unit]))
