"""Loads and stores at a base plus a constant for each lane, as a few plain vector accesses and shuffles.

That covers consecutive elements, the members of an array of structs, and the clamped or wrapped neighbours at the
edge of a grid. The accesses of a struct's members come together, and share their *windows* of memory.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from metalloid._util import ceil_div

from .masked import Kind, is_native, masked
from .values import Code, Mask, Offsets

_LINE_BYTES, _PREFETCH_BYTES = 64, 256
_PAGE_BYTES = 4096  # the least of any system
_MAX_WINDOWS = 12
_MAX_SHARERS = 4  # lanes that read one element, under a mask that is not known
_QUAD = 4  # words in half an AVX2 register


@dataclass
class Windows:
    code: Code
    base: str
    type: str
    size: int  # of an element
    members: Sequence[Offsets]  # in bytes
    mask: Mask
    is_buffer: bool = False  # and not a variable, past whose ends LLVM assumes that nothing reads

    def __post_init__(self) -> None:
        self._lanes = self.code.lanes_of(self.mask.bits)
        self._start = min(offsets[lane] for offsets in self.members for lane in self._lanes)
        self._owners: dict[
            int, list[tuple[int, int]]
        ] = {}  # of each element: the members and lanes that name it
        for lane in self._lanes:
            for member in range(len(self.members)):
                self._owners.setdefault(self._element(member, lane), []).append((member, lane))
        self._chunks = _chunked(self._owners, self.code.width)

    def _element(self, member: int, lane: int) -> int:
        return (self.members[member][lane] - self._start) // self.size

    @cached_property
    def are_worthwhile(self) -> bool:
        if any((offsets[lane] - self._start) % self.size for offsets in self.members for lane in self._lanes):
            return False
        is_dense = len(self._chunks) <= min(_MAX_WINDOWS, len(self._owners) // 4 or 1)
        if self.mask.bits is not None:  # single elements are quicker than a gather, but longer
            return is_dense or self.code.may_spell_out(len(self._owners))
        return is_dense and max(map(len, self._owners.values())) <= _MAX_SHARERS

    @cached_property
    def _quads(self) -> list[list[int]]:
        """For whole rows of structs with AVX2, whose shuffles are quick only within half a register.

        So a window is made of four words for each four lanes, taken from those lanes' own structs. This gives each
        window's elements.
        """
        code, members = self.code, range(len(self.members))
        if not code.machine.has_only_avx2 or self.size != 4 or self.mask.bits != code.all_lanes:
            return []
        step, *others = {
            self._element(member, lane) - self._element(member, lane - _QUAD)
            for member in members
            for lane in range(_QUAD, code.width)
        }
        elements = {self._element(member, lane) for member in members for lane in range(_QUAD)}
        last = max(elements) + 1 - _QUAD
        if others or not 0 <= last <= step - _QUAD or step == _QUAD:
            return []
        starts = (min(chunk[0], last) for chunk in _chunked(elements, _QUAD))
        places = [step * (lane // _QUAD) + lane % _QUAD for lane in range(code.width)]
        return [[start + place for place in places] for start in starts]

    def _pointer(self, element: int) -> str:
        return self.code.moved("ptr", self.base, self._start + element * self.size)

    def _masked_start(self, chunk: list[int], kind: Kind) -> int:
        """Where the first lane would be if it were on. Starting later would straddle the next vector's cache line."""
        first = chunk[0] - self._owners[chunk[0]][0][1]
        fits = chunk[-1] < first + self.code.width and is_native(self.code, kind, self.size)
        return first if fits else chunk[0]

    def prefetch(self) -> None:
        """Asks for the lines that a later vector will store to.

        Stores wait for their lines one after another, which is slow if other cores hold them, or if there are more
        arrays than the processor's own prefetcher follows.
        """
        lines = sorted({element * self.size // _LINE_BYTES for element in self._owners})
        if len(lines) <= ceil_div(len(self._owners) * self.size, _LINE_BYTES):
            for line in lines:
                ahead = self.code.moved("ptr", self.base, self._start + line * _LINE_BYTES + _PREFETCH_BYTES)
                self.code.do(f"call void @llvm.prefetch.p0(ptr {ahead}, i32 1, i32 3, i32 1)")

    def _with_lanes(self, bits: int) -> Windows:
        return Windows(self.code, self.base, self.type, self.size, self.members, self.code.mask(bits))

    def _flags(self, first: int) -> str:
        """Which elements of a window the mask's lanes name."""
        code = self.code
        owners = [self._owners.get(element, []) for element in range(first, first + code.width)]
        if self.mask.bits is not None:
            return code.flags(sum(bool(each) << place for place, each in enumerate(owners)))
        flags = "zeroinitializer"
        for turn in range(max(map(len, owners))):
            order = [each[turn][1] if turn < len(each) else code.width for each in owners]
            more = code.shuffle(code.of("i1"), self.mask.vector, "zeroinitializer", order)
            flags = code.pure(f"or {code.of('i1')} {more}, {flags}") if turn else more
        return flags

    def load(self) -> list[str]:
        """A vector for each member."""
        code, vector = self.code, self.code.of(self.type)
        if self.mask.bits is not None or is_native(code, "load", self.size):
            return self._load()
        slots = [code.slot(vector) for _ in self.members]
        with code.alternatives() as done:
            with code.when(self._may_load_all(), then=done):
                loaded = self._with_lanes(code.all_lanes).load()
                code.do(
                    *(f"store {vector} {each}, ptr {slot}" for each, slot in zip(loaded, slots, strict=True))
                )
            code.do(
                *(
                    f"store {vector} {each}, ptr {slot}"
                    for each, slot in zip(self._load(), slots, strict=True)
                )
            )
        return [code.emit(f"load {vector}, ptr {slot}") for slot in slots]

    def _may_load_all(self) -> str:
        """Some lane is on, so the others can be read too if they lie in the same page."""
        code, span = self.code, (max(self._owners) + 1) * self.size
        if not self.is_buffer:
            return code.all(self.mask.vector)
        place = code.pure(
            f"and i64 {code.pure(f'ptrtoint ptr {self._pointer(0)} to i64')}, {_PAGE_BYTES - 1}"
        )
        is_in_one_page = code.pure(f"icmp sle i64 {place}, {_PAGE_BYTES - span}")
        return code.pure(f"or i1 {is_in_one_page}, {code.all(self.mask.vector)}")

    def _load(self) -> list[str]:
        code, width, vector = self.code, self.code.width, self.code.of(self.type)
        wide = [chunk for chunk in self._chunks if len(chunk) > 1 or self.mask.bits is None]
        windows, places = [], dict[int, int]()
        if 0 < len(self._quads) <= _MAX_WINDOWS:
            windows = list(map(self._load_quads, self._quads))
            places = {element: place for place, element in enumerate(chain(*self._quads))}
        elif len(wide) <= _MAX_WINDOWS:
            for number, chunk in enumerate(wide):
                first, window = self._load_window(chunk)
                windows.append(window)
                places |= {element: number * width + element - first for element in chunk}
        singles = {
            element: code.emit(f"load {self.type}, ptr {self._pointer(element)}, align 1")
            for element in sorted(self._owners.keys() - places.keys())
        }
        joined, joined_type = _concatenated(code, self.type, windows or ["poison"])
        results = []
        for member in range(len(self.members)):
            elements = [self._element(member, lane) if lane in self._lanes else -1 for lane in range(width)]
            result = code.shuffle(joined_type, joined, "poison", [places.get(each) for each in elements])
            for lane, element in enumerate(elements):
                if element in singles:
                    result = code.emit(
                        f"insertelement {vector} {result}, {self.type} {singles[element]}, i64 {lane}"
                    )
            results.append(result)
        return results

    def _load_quads(self, elements: list[int]) -> str:
        code, quad = self.code, self.code.of(self.type, _QUAD)
        loaded = [code.emit(f"load {quad}, ptr {self._pointer(each)}, align 1") for each in elements[::_QUAD]]
        return self._fenced(_concatenated(code, self.type, loaded, _QUAD)[0])

    def _store_quads(self, elements: list[int], window: str) -> None:
        code, quad, window = self.code, self.code.of(self.type, _QUAD), self._fenced(window)
        for at in range(0, code.width, _QUAD):
            part = code.shuffle(code.of(self.type), window, "poison", range(at, at + _QUAD))
            code.do(f"store {quad} {part}, ptr {self._pointer(elements[at])}, align 1")

    def _fenced(self, window: str) -> str:
        """Or LLVM would join neighbouring quads again, and shuffle across the halves."""
        code, own, floats = self.code, self.code.of(self.type), self.code.of("float")
        before = code.pure(f"bitcast {own} {window} to {floats}")
        after = code.pure(f"call {floats} @llvm.arithmetic.fence.v{code.width}f32({floats} {before})")
        return code.pure(f"bitcast {floats} {after} to {own}")

    def _load_window(self, chunk: list[int]) -> tuple[int, str]:
        """Its first element, and its value. All that lies between two elements of an array can be read."""
        code, width, vector, last = self.code, self.code.width, self.code.of(self.type), max(self._owners)
        first = chunk[0]
        if self.mask.bits is not None and last + 1 >= width:
            first = min(first, last + 1 - width)
            return first, code.emit(f"load {vector}, ptr {self._pointer(first)}, align 1")
        if self.mask.bits is None or is_native(code, "load", self.size):
            first = self._masked_start(chunk, "load")
            return first, masked(code, "load", self.type, self.size, self._pointer(first), self._flags(first))
        short = code.of(self.type, last + 1)
        loaded = code.emit(f"load {short}, ptr {self._pointer(first)}, align 1")
        return first, code.shuffle(
            short, loaded, "poison", [each if each <= last else None for each in range(width)]
        )

    @property
    def can_store(self) -> bool:
        """Under a mask that is not known, neither is which of two lanes writes an element last."""
        return self.mask.bits is not None or max(map(len, self._owners.values())) == 1

    def store(self, vectors: Sequence[str]) -> None:
        code = self.code
        if self.mask.bits is not None or is_native(code, "store", self.size):
            return self._store(vectors)
        with code.alternatives() as done:
            for bits in self._likely_masks():
                with code.when(code.are_on(self.mask.vector, bits), then=done):
                    self._with_lanes(bits).store(vectors)
            self._store(vectors)

    def _likely_masks(self) -> list[int]:
        """All lanes, and the two colours of a red-black sweep, which single stores write quicker than a masked one."""
        code = self.code
        even = code.all_lanes // 3
        alternates = code.knows_parity and not self.mask.is_data and code.may_spell_out()
        return [code.all_lanes, even, even << 1] if alternates else [code.all_lanes]

    def _store(self, vectors: Sequence[str]) -> None:
        code, width = self.code, self.code.width
        joined, joined_type = _concatenated(code, self.type, vectors)

        def gathered(elements: Iterable[int]) -> str:
            owners = (self._owners[each][-1] if each in self._owners else None for each in elements)
            order = [None if owner is None else owner[0] * width + owner[1] for owner in owners]
            return code.shuffle(joined_type, joined, "poison", order)

        if self._quads and self._owners.keys() >= set(chain(*self._quads)):
            for elements in self._quads:
                self._store_quads(elements, gathered(elements))
            return
        for chunk in self._chunks:
            runs = _runs(chunk)
            is_simple = len(runs) == 1 and len(chunk).bit_count() == 1
            if self.mask.bits is not None and (
                is_simple or len(chunk) <= 2 or not is_native(code, "store", self.size)
            ):
                for run in runs:
                    code.do(
                        f"store {code.of(self.type, len(run))} {gathered(run)}, ptr {self._pointer(run.start)}, align 1"
                    )
                continue
            first = self._masked_start(chunk, "store")
            window = gathered(range(first, first + width))
            masked(code, "store", self.type, self.size, self._pointer(first), self._flags(first), window)


def _chunked(elements: Iterable[int], length: int) -> list[list[int]]:
    chunks: list[list[int]] = []
    for element in sorted(elements):
        if chunks and element < chunks[-1][0] + length:
            chunks[-1].append(element)
        else:
            chunks.append([element])
    return chunks


def _runs(elements: list[int]) -> list[range]:
    runs: list[range] = []
    for element in elements:
        if runs and runs[-1].stop == element:
            runs[-1] = range(runs[-1].start, element + 1)
        else:
            runs.append(range(element, element + 1))
    return runs


def _concatenated(code: Code, type_: str, vectors: Sequence[str], length: int = 0) -> tuple[str, str]:
    """One vector of them all, padded to a power of two, and its type."""
    length, parts = length or code.width, list(vectors)
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], "poison"], strict=False)
        parts = [code.shuffle(code.of(type_, length), *pair, range(2 * length)) for pair in pairs]
        length *= 2
    return parts[0], code.of(type_, length)
