"""The ways of making a vector's accesses to an array, as IR. gathers.py chooses among them at run time."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from metalloid._msl.ir.instruction import Instruction


class Way(NamedTuple):
    name: str
    test: list[str]  # sets `<access>.is.<name>`
    body: list[str]  # stores, or else loads `<access>.<name>`


@dataclass(frozen=True)
class Lanes:
    """A gather or a scatter. All that is emitted for it has names that start with `name`."""

    name: str
    call: Instruction
    suffix: str
    lanes: int
    element: str
    base: str
    widening: str
    indices: str
    mask: str
    data: str  # what is stored, or what a lane that is masked off gets

    @property
    def vector(self) -> str:
        return self._of(self.element)

    def prologue(self) -> list[str]:
        """Lanes that are masked off are compared too, which only costs a chance."""
        n, words = self.name, self._of("i32")
        return [
            f"{n}.all = freeze {words} {self.indices}",
            f"{n}.first = extractelement {words} {n}.all, i32 0",
            self._shuffle(f"{n}.firsts", words, f"{n}.all", [0] * self.lanes),
            f"{n}.offsets = sub {words} {n}.all, {n}.firsts",
        ]

    def ways(self, has_avx512: bool) -> list[Way]:
        """The last has no test."""
        fits_window = has_avx512 and self.lanes == 16 and self.element in ("i32", "float")
        return [self._rising(), self._falling(), *([self._in_window()] if fits_window else []), self._apart()]

    def _in_steps(self, way: str, step: int) -> list[str]:
        """No index may be negative or wrap, or the addresses would not lie as the indices do."""
        n, own, offsets = self.name, f"{self.name}.{way}", range(0, step * self.lanes, step)
        return [
            f"{own}.each = icmp eq {self._of('i32')} {n}.offsets, {_literal(offsets)}",
            f"{own}.lowest = add i32 {n}.first, {min(offsets)}",
            f"{own}.start = getelementptr {self.element}, ptr {self.base}, i32 {own}.lowest",
            *self._verdict(way, f"{own}.lowest"),
        ]

    def _verdict(self, way: str, lowest: str) -> list[str]:
        own = f"{self.name}.{way}"
        return [
            f"{own}.bits = bitcast {self._of('i1')} {own}.each to i{self.lanes}",
            f"{own}.all = icmp eq i{self.lanes} {own}.bits, -1",
            f"{own}.fits = icmp ult i32 {lowest}, {2**31 - 2 * self.lanes}",
            f"{self.name}.is.{way} = and i1 {own}.all, {own}.fits",
        ]

    def _rising(self) -> Way:
        access = self._plain(f"{self.name}.rising", f"{self.name}.rising.start", self.mask, self.data)
        return Way("rising", self._in_steps("rising", 1), [access])

    def _falling(self) -> Way:
        n, backwards = self.name, range(self.lanes - 1, -1, -1)
        body = [
            self._shuffle(f"{n}.mask", self._of("i1"), self.mask, backwards),
            self._shuffle(f"{n}.data", self.vector, self.data, backwards),
            self._plain(f"{n}.turned", f"{n}.falling.start", f"{n}.mask", f"{n}.data"),
        ]
        if self.call.result:
            body.append(self._shuffle(f"{n}.falling", self.vector, f"{n}.turned", backwards))
        return Way("falling", self._in_steps("falling", -1), body)

    def _in_window(self) -> Way:
        """All lanes, in rising order, within an aligned 32 elements. Only the elements that they name are touched."""
        n, own, words = self.name, f"{self.name}.window", self._of("i32")
        test = [
            f"{own}.lowest = and i32 {n}.first, -32",
            f"{own}.starts = and {words} {n}.firsts, splat (i32 -32)",
            f"{own}.places = sub {words} {n}.all, {own}.starts",
            f"{own}.before = shufflevector {words} {own}.places, {words} splat (i32 -1), {words} "
            + _literal([16, *range(15)]),
            f"{own}.ordered = icmp sgt {words} {own}.places, {own}.before",
            f"{own}.near = icmp slt {words} {own}.places, splat (i32 32)",
            f"{own}.placed = and <16 x i1> {own}.ordered, {own}.near",
            f"{own}.wanted = freeze <16 x i1> {self.mask}",
            f"{own}.each = and <16 x i1> {own}.placed, {own}.wanted",
            *self._verdict("window", f"{own}.lowest"),
        ]
        body = [
            f"{own}.singles = shl {words} splat (i32 1), {own}.places",
            f"{own}.named = call i32 @llvm.vector.reduce.or.v16i32({words} {own}.singles)",
            f"{own}.flags = bitcast i32 {own}.named to <32 x i1>",
        ]
        for half in (0, 1):
            body += [
                f"{own}.{half} = getelementptr [1 x i32], ptr {self.base}, i32 {own}.lowest, i32 {16 * half}",
                self._shuffle(
                    f"{own}.{half}.mask", "<32 x i1>", f"{own}.flags", range(16 * half, 16 * half + 16)
                ),
            ]
        return Way(
            "window", test, body + (self._load_window(own) if self.call.result else self._store_window(own))
        )

    def _load_window(self, own: str) -> list[str]:
        words, lines = self._of("i32"), []
        for half in (f"{own}.0", f"{own}.1"):
            lines.append(self._plain(f"{half}.values", half, f"{half}.mask", "zeroinitializer"))
            lines.append(f"{half}.words = bitcast {self.vector} {half}.values to {words}")
        operands = f"{words} {own}.0.words, {words} {own}.places, {words} {own}.1.words"
        return [
            *lines,
            f"{own}.picked = call {words} @llvm.x86.avx512.vpermi2var.d.512({operands})",
            f"{own} = bitcast {words} {own}.picked to {self.vector}",
        ]

    def _store_window(self, own: str) -> list[str]:
        words = self._of("i32")
        lines = [
            f"{own}.0.words = bitcast {self.vector} {self.data} to {words}",
            f"{own}.0.named = and i32 {own}.named, 65535",
            f"{own}.taken = call i32 @llvm.ctpop.i32(i32 {own}.0.named)",
            f"{own}.taken.once = insertelement {words} poison, i32 {own}.taken, i32 0",
            self._shuffle(f"{own}.taken.each", words, f"{own}.taken.once", [0] * 16),
            f"{own}.left = add {words} {own}.taken.each, {_literal(range(16))}",
            f"{own}.1.words = call {words} @llvm.x86.avx512.permvar.si.512({words} {own}.0.words, {words} {own}.left)",
        ]
        for half in (f"{own}.0", f"{own}.1"):
            operands = f"{words} {half}.words, {words} zeroinitializer, <16 x i1> {half}.mask"
            lines += [
                f"{half}.spread = call {words} @llvm.x86.avx512.mask.expand.v16i32({operands})",
                f"{half}.values = bitcast {words} {half}.spread to {self.vector}",
                self._plain("", half, f"{half}.mask", f"{half}.values"),
            ]
        return lines

    def _apart(self) -> Way:
        """The addresses are made again, since code generation folds them into the access only within a block."""
        n, pointers = self.name, f"{self._of('ptr')} align 1 {self.name}.pointers"
        mask, data = f"{self._of('i1')} {self.mask}", f"{self.vector} {self.data}"
        body = [
            f"{n}.wide = {self.widening} {self._of('i32')} {n}.all to {self._of('i64')}",
            f"{n}.pointers = getelementptr {self.element}, ptr {self.base}, {self._of('i64')} {n}.wide",
            f"{n}.apart = call {self.vector} @{self.call.callee}({pointers}, {mask}, {data})"
            if self.call.result
            else f"call void @{self.call.callee}({data}, {pointers}, {mask})",
        ]
        return Way("apart", [], body)

    def _of(self, type_: str) -> str:
        return f"<{self.lanes} x {type_}>"

    def _plain(self, result: str, start: str, mask: str, data: str) -> str:
        place, data = f"ptr align 1 {start}, {self._of('i1')} {mask}", f"{self.vector} {data}"
        if self.call.result:
            return f"{result} = call {self.vector} @llvm.masked.load.{self.suffix}.p0({place}, {data})"
        return f"call void @llvm.masked.store.{self.suffix}.p0({data}, {place})"

    def _shuffle(self, result: str, type_: str, value: str, order: Iterable[int]) -> str:
        return (
            f"{result} = shufflevector {type_} {value}, {type_} poison, {self._of('i32')} {_literal(order)}"
        )


def _literal(values: Iterable[int]) -> str:
    return f"<{', '.join(f'i32 {value}' for value in values)}>"
