"""The loops over the vectors of a row whose width is known, each calling the function of its class."""

from collections.abc import Sequence

import numpy as np

from metalloid._msl.ir.syntax import byte_string

from .columns import VectorClass
from .values import Code

MAX_GUESSES = 8  # see gathers.py
_ARGUMENTS = "ptr %arguments, ptr %thread, ptr %threadgroup, ptr %guesses"


class Row:
    def __init__(self, code: Code, classes: Sequence[VectorClass], passes: int, *, is_whole: bool) -> None:
        """Unless it `is_whole`, only the vectors from `%first` up to `%end` are run."""
        self._code, self._classes, self._passes, self._is_whole = code, classes, passes, is_whole
        self.table = ""

    def write(self, rereads: bool) -> str:
        """`rereads` says that a vector loads what the one before it has stored, as an update in place does.

        Such a load must wait until the store has reached the cache, so then the even vectors all go first.
        """
        code, classes = self._code, self._classes
        code.allocations.append(f"%guesses = alloca [{MAX_GUESSES} x i32]")
        code.do(f"store [{MAX_GUESSES} x i32] zeroinitializer, ptr %guesses")
        if all(each.vectors[-1] - each.vectors[0] < len(each.vectors) for each in classes):
            for number, each in enumerate(classes):
                self._loop(
                    range(each.vectors[0], each.vectors[-1] + 1),
                    number,
                    2 if rereads and len(each.vectors) > 2 else 1,
                )
        else:  # the classes take turns, as where a flat index stands for rows
            numbers = np.zeros(sum(len(each.vectors) for each in classes), np.uint8)
            for number, each in enumerate(classes):
                numbers[each.vectors] = number
            self.table = f"@classes = internal constant {byte_string(numbers.tobytes())}\n"
            self._loop(range(len(numbers)), None, 2 if rereads else 1)
        code.do("ret void")
        return code.text()

    def _loop(self, vectors: range, number: int | None, step: int) -> None:
        code, first, end = self._code, str(vectors.start), str(vectors.stop)
        if not self._is_whole:
            first = code.emit(f"call i32 @llvm.umax.i32(i32 %first, i32 {first})")
            end = code.emit(f"call i32 @llvm.umin.i32(i32 %end, i32 {end})")
        with code.when(code.emit(f"icmp ult i32 {first}, {end}")):
            if len(vectors) == 1:
                return self._call(number, str(vectors.start))
            counter, top = code.slot("i32"), code.name()
            code.do(f"store i32 {first}, ptr {counter}", f"br label %{top}", f"{top}:")
            vector = code.emit(f"load i32, ptr {counter}")
            self._call(number, vector)
            following = code.emit(f"add nuw i32 {vector}, {step}")
            more = code.emit(f"icmp ult i32 {following}, {end}")
            if step > 1:  # after the last even one comes the first odd one
                is_odd = code.emit(f"trunc i32 {code.emit(f'sub i32 {vector}, {first}')} to i1")
                second = code.emit(f"select i1 {is_odd}, i32 {end}, i32 {code.emit(f'add i32 {first}, 1')}")
                following = code.emit(f"select i1 {more}, i32 {following}, i32 {second}")
                more = code.emit(f"icmp ult i32 {following}, {end}")
            code.do(f"store i32 {following}, ptr {counter}")
            code.do(f"br i1 {more}, label %{top}, label %{top}.end", f"{top}.end:")

    def _call(self, number: int | None, vector: str) -> None:
        code = self._code
        if number is not None:
            x = code.emit(f"mul nuw i32 {vector}, {code.width}")
            return code.do(*[f"call void @class.{number}({_ARGUMENTS}, i32 {x})"] * self._passes)
        found = code.emit(
            f"load i8, ptr {code.emit(f'getelementptr inbounds i8, ptr @classes, i32 {vector}')}"
        )
        *rarer, commonest = sorted(
            range(len(self._classes)), key=lambda each: len(self._classes[each].vectors)
        )
        with code.alternatives() as done:
            with code.when(code.emit(f"icmp eq i8 {found}, {commonest}"), then=done):
                self._call(commonest, vector)
            for each in rarer:
                with code.when(code.emit(f"icmp eq i8 {found}, {each}"), then=done):
                    self._call(each, vector)
