"""Memory for kernels, apart from Python's heap. A short overrun lands in slack, and a longer one faults."""

import ctypes
import itertools
import mmap
import sys
import weakref
from collections import defaultdict, deque
from functools import cache

from metalloid._util import align_up

# Published kernels often run a little past the end of a buffer, which on a GPU is usually harmless.
_SLACK = 64 << 10
_SHARED_SLACK = 4096 + 256
_FENCE = 1 << 20
# Workers start far apart in a grid that is much too large, and `a[i - 1]` may wrap round to the last `uint`. Both
# jump over a narrow fence. This one covers any `uint` index of 4-byte elements, and costs only addresses.
_WIDE_FENCE = 16 << 30
_ADDRESSES_OF_MACOS = 1 << 47
_HUGE_PAGES_FROM = 4 << 20
_SHARED_BYTES, _MAX_SHARERS = 64 << 20, 1024


@cache
def _libc() -> ctypes.CDLL:
    libc, span = ctypes.CDLL(None), (ctypes.c_void_p, ctypes.c_size_t)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [*span, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    libc.mprotect.argtypes = libc.madvise.argtypes = [*span, ctypes.c_int]
    libc.munmap.argtypes = span
    return libc


@cache
def _most_alone() -> int:
    """How many arrays get fences of their own. Linux allows a process 65,530 mappings, and may limit addresses."""
    import resource

    return 4096 if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY else 128


@cache
def _most_wide() -> int:
    """How many arrays get a wide fence: a sixteenth of the addresses."""
    import resource

    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return 0
    # Linux hands them out from the top, which differs between processors. macOS starts at the bottom.
    return (_ADDRESSES_OF_MACOS if sys.platform == "darwin" else Fenced(0).address) // 16 // _WIDE_FENCE


class Fenced:
    """`count` zeroed areas, `stride` bytes apart, each with slack and then a fence on both sides."""

    _start = -1

    def __init__(self, nbytes: int, count: int = 1, *, wide: bool = False) -> None:
        """`wide` asks for a wide last fence, if there is room for it."""
        usable = align_up(nbytes, mmap.PAGESIZE) + 2 * _SLACK
        self.stride = usable + _FENCE
        self._unmap = _libc().munmap  # the module's names may be gone at exit
        for last_fence in (_WIDE_FENCE, _FENCE) if wide else (_FENCE,):
            self._length = count * self.stride + last_fence
            self._start = _libc().mmap(None, self._length, 0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
            if self._start != -1:
                break
        else:
            raise MemoryError
        for start in range(self._start + _FENCE, self._start + count * self.stride, self.stride):
            if _libc().mprotect(start, usable, mmap.PROT_READ | mmap.PROT_WRITE):
                raise MemoryError
        self.address: int = self._start + _FENCE + _SLACK

    def prefer_huge_pages(self) -> None:
        if hasattr(mmap, "MADV_HUGEPAGE"):
            _libc().madvise(self._start, self._length, mmap.MADV_HUGEPAGE)

    def __del__(self) -> None:
        if self._start != -1:
            self._unmap(self._start, self._length)


class _Slab:
    """Room for arrays of one size. It is unmapped when none is left and it has not been used for a while."""

    def __init__(self, size: int) -> None:
        pitch = size + _SHARED_SLACK
        count = 1 if len(_slabs) < _most_alone() else max(1, min(_SHARED_BYTES // pitch, _MAX_SHARERS))
        # Held, not inherited: a weak reference can revive an object while its own `__del__` runs.
        self._area = Fenced(count * pitch, wide=len(_slabs) < _most_wide())
        if size >= _HUGE_PAGES_FROM:
            self._area.prefer_huge_pages()
        first = self._area.address + next(_staggers)
        # Each address, with whether its memory is all zeros.
        self.free = [(first + i * pitch, True) for i in reversed(range(count))]
        self.siblings, self.reference = _with_room[size], weakref.ref(self)
        self.keeper = next((kept for limit, kept in _recently_used if count * pitch <= limit), None)
        _slabs.add(self)


# A slot is given back by a finaliser, which may interrupt anything. So these need no lock: each step is atomic.
_slabs: weakref.WeakSet[_Slab] = weakref.WeakSet()
_with_room: defaultdict[int, list[weakref.ref[_Slab]]] = defaultdict(list)
_recently_used = (1 << 20, deque[_Slab](maxlen=64)), (33 << 20, deque[_Slab](maxlen=4))  # by size
# Without these, all arrays would compete for the same cache sets.
_staggers = itertools.cycle(256 * (5 * i % 16) for i in range(16))


class Slot:
    """The memory of one array, 256-byte aligned. NumPy can view it."""

    __slots__ = ("__array_interface__", "_slab", "address", "is_zeroed")

    def __init__(self, nbytes: int) -> None:
        # Few sizes, so that slabs are reused.
        size = align_up(nbytes, max(4096, 1 << nbytes.bit_length() >> 4))
        self._slab, (self.address, self.is_zeroed) = _take(size)
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (nbytes,),
            "data": (self.address, False),
        }

    def __del__(self) -> None:
        if slab := getattr(self, "_slab", None):
            slab.free.append((self.address, False))
            if len(slab.free) == 1:
                slab.siblings.append(slab.reference)
            if slab.keeper is not None:
                slab.keeper.append(slab)


def _take(size: int) -> tuple[_Slab, tuple[int, bool]]:
    candidates = _with_room[size]
    while True:
        try:
            slab = candidates.pop()() if candidates else _Slab(size)
            if slab is None:
                continue
            place = slab.free.pop()
        except IndexError:  # another thread was quicker
            continue
        if slab.free:
            candidates.append(slab.reference)
        return slab, place


def release_unused() -> None:
    for _, kept in _recently_used:
        kept.clear()
