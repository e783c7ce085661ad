"""Loads and stores at addresses that are known only as the kernel runs.

A gather or a scatter costs several instructions for each lane, and looking at its indices only a few. They often
turn out to lie close together: in a sort or a scan whose stride is an argument, away from a clamped or periodic
edge, in a texture that is sampled at its own size, or in a table of materials. So each access is versioned, with
the gather as the last resort.

An index that is rounded from floats takes long to compute. So its load first guesses that the indices go on from
those of the vector before. The processor then loads at the guess while it is still computing them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .masked import masked
from .values import Code, Mask, Value
from .windows import Windows

_WINDOW = 32  # elements that AVX-512 can permute among


@dataclass
class Gather:
    code: Code
    address: Value  # its offsets aside
    type: str
    size: int  # of an element
    offsets: Sequence[int]  # of the members, in bytes
    mask: Mask
    is_versioned: bool
    is_sampled: bool  # it loads at an index that was rounded from floats

    def load(self) -> list[str]:
        """A vector for each member."""
        code, vector = self.code, self.code.of(self.type)
        slots = [code.slot(vector) for _ in self.offsets]

        def keep(loaded: Sequence[str]) -> None:
            code.do(*(f"store {vector} {each}, ptr {slot}" for each, slot in zip(loaded, slots, strict=True)))

        self._each_way(
            lambda windows: keep(windows.load()),
            lambda *near: keep([self._load_near(*near)]),
            lambda: keep(self._gather()),
        )
        return [code.emit(f"load {vector}, ptr {slot}") for slot in slots]

    def store(self, vectors: Sequence[str]) -> None:
        self._each_way(
            lambda windows: windows.store(vectors),
            lambda *near: self._store_near(vectors[0], *near),
            lambda: self._scatter(vectors),
            is_store=True,
        )

    def _each_way(
        self,
        in_steps: Callable[[Windows], None],
        near: Callable[[str, str], None],
        apart: Callable[[], None],
        is_store: bool = False,
    ) -> None:
        code, index, width = self.code, self.address.index, self.code.width
        if not (self.is_versioned and index):
            return apart()
        type_, vector, scale = index.type, code.of(index.type), self.address.scale
        # Lanes that are masked off are compared too, which only costs a chance.
        indices = code.pure(f"freeze {code.typed(index)}")

        def from_(first: str, step: int) -> None:
            members = [
                tuple(offset + step * scale * lane for lane in range(width)) for offset in self.offsets
            ]
            start = code.pure(f"getelementptr [{scale} x i8], ptr {self.address.base}, {type_} {first}")
            mask = self.mask if step else code.mask(code.all_lanes)  # some lane is on, and they agree
            windows = Windows(code, start, self.type, self.size, members, mask)
            in_steps(windows) if windows.are_worthwhile and windows.can_store else apart()

        with code.alternatives() as done:
            guess = None
            if self.is_sampled and code.guesses_left and type_ == "i32" and not index.is_data:
                code.guesses_left -= 1
                guess = code.moved("ptr", "%guesses", 4 * code.guesses_left)
                expected = code.emit(f"add i32 %x, {code.emit(f'load i32, ptr {guess}')}")
                in_a_run = code.vector(Value("i32", expected, tuple(range(width))))
                with code.when(code.all(code.pure(f"icmp eq {vector} {indices}, {in_a_run}")), then=done):
                    from_(expected, 1)
            first = code.pure(f"extractelement {vector} {indices}, i64 0")
            if guess:
                code.do(f"store i32 {code.emit(f'sub i32 {first}, %x')}, ptr {guess}")
            steps = code.pure(f"sub {vector} {indices}, {code.splat(type_, first)}")
            for step in (1, 0)[: 2 - is_store] if index.is_data else (1, -1):
                is_so = code.pure(
                    f"icmp eq {vector} {steps}, {code.literal(type_, (step * lane for lane in range(width)))}"
                )
                with code.when(code.all(is_so), then=done):
                    from_(first, step)
            is_words = type_ == "i32" and self.size == scale == 4 and len(self.offsets) == 1
            if code.machine.has_avx512 and width == 16 and is_words and not index.is_data:
                lowest = code.pure(f"and i32 {first}, {-_WINDOW}")
                places = code.pure(f"sub {vector} {indices}, {code.splat('i32', lowest)}")
                with code.when(self._rise_within_window(places), then=done):
                    start = code.moved("ptr", str(self.address.base), self.offsets[0])
                    near(code.pure(f"getelementptr i32, ptr {start}, i32 {lowest}"), places)
            apart()

    def _rise_within_window(self, places: str) -> str:
        code, words = self.code, self.code.of("i32")
        before = code.shuffle(words, places, "splat (i32 -1)", [16, *range(15)])
        rises, fits = (
            code.pure(f"icmp sgt {words} {places}, {before}"),
            code.pure(f"icmp slt {words} {places}, splat (i32 {_WINDOW})"),
        )
        return code.all(
            code.select(
                "i1", self.mask.vector, code.pure(f"and {code.of('i1')} {rises}, {fits}"), "zeroinitializer"
            )
        )

    def _halves(self, start: str, places: str) -> tuple[str, list[tuple[str, str]]]:
        """The elements that the lanes name, as bits; then each half's pointer and mask, with their types."""
        code, words = self.code, self.code.of("i32")
        named = code.pure(
            f"call i32 @llvm.vector.reduce.or.v16i32({words} {code.pure(f'shl {words} splat (i32 1), {places}')})"
        )
        flags = code.pure(f"bitcast i32 {named} to <32 x i1>")
        return named, [
            (
                f"ptr align 1 {code.moved('ptr', start, 4 * first)}",
                f"<16 x i1> {code.shuffle('<32 x i1>', flags, 'poison', range(first, first + 16))}",
            )
            for first in (0, 16)
        ]

    def _load_near(self, start: str, places: str) -> str:
        code, words = self.code, self.code.of("i32")
        low, high = (
            code.emit(
                f"call {words} @llvm.masked.load.v16i32.p0({pointer}, {flags}, {words} zeroinitializer)"
            )
            for pointer, flags in self._halves(start, places)[1]
        )
        picked = code.emit(
            f"call {words} @llvm.x86.avx512.vpermi2var.d.512({words} {low}, {words} {places}, {words} {high})"
        )
        return code.emit(f"bitcast {words} {picked} to {code.of(self.type)}")

    def _store_near(self, vector: str, start: str, places: str) -> None:
        code, words = self.code, self.code.of("i32")
        named, halves = self._halves(start, places)
        low = code.emit(f"bitcast {code.of(self.type)} {vector} to {words}")
        taken = code.emit(f"call i32 @llvm.ctpop.i32(i32 {code.emit(f'and i32 {named}, 65535')})")
        left = code.typed(Value("i32", taken, tuple(range(16))))
        high = code.emit(f"call {words} @llvm.x86.avx512.permvar.si.512({words} {low}, {left})")
        for half, (pointer, flags) in zip((low, high), halves, strict=True):
            placed = code.emit(
                f"call {words} @llvm.x86.avx512.mask.expand.v16i32({words} {half}, {words} zeroinitializer, {flags})"
            )
            code.do(f"call void @llvm.masked.store.v16i32.p0({words} {placed}, {pointer}, {flags})")

    def _pointers(self, offset: int) -> str:
        """Made beside the access, since code generation folds them into it only within a block."""
        code, address = self.code, self.address
        if address.index:
            start = code.moved("ptr", str(address.base), offset)
            return code.emit(
                f"getelementptr [{address.scale} x i8], ptr {start}, {code.typed(address.index)}"
            )
        return code.emit(f"getelementptr i8, {code.typed(address)}, i64 {offset}")

    @property
    def _in_pairs(self) -> bool:
        """Two neighbouring words, as those of a float2, are half the work as one element."""
        offsets = list(self.offsets)
        return (
            self.size == 4 and len(offsets) % 2 == 0 and offsets[1::2] == [each + 4 for each in offsets[::2]]
        )

    def _gather(self) -> list[str]:
        code, width, type_ = self.code, self.code.width, "i64" if self._in_pairs else self.type
        results = [
            masked(code, "gather", type_, self.size, self._pointers(offset), self.mask.vector)
            for offset in self.offsets[:: 1 + self._in_pairs]
        ]
        if not self._in_pairs:
            return results
        both = code.of(self.type, 2 * width)
        pairs = (code.emit(f"bitcast {code.of('i64')} {each} to {both}") for each in results)
        return [
            code.shuffle(both, pair, "poison", range(half, 2 * width, 2)) for pair in pairs for half in (0, 1)
        ]

    def _scatter(self, vectors: Sequence[str]) -> None:
        code, width, type_, offsets = self.code, self.code.width, self.type, self.offsets
        if self._in_pairs:
            order = [lane + half * width for lane in range(width) for half in (0, 1)]
            pairs = (
                code.shuffle(code.of(type_), *pair, order)
                for pair in zip(vectors[::2], vectors[1::2], strict=True)
            )
            vectors = [
                code.emit(f"bitcast {code.of(type_, 2 * width)} {pair} to {code.of('i64')}") for pair in pairs
            ]
            type_, offsets = "i64", offsets[::2]
        for vector, offset in zip(vectors, offsets, strict=True):
            masked(code, "scatter", type_, self.size, self._pointers(offset), self.mask.vector, vector)
