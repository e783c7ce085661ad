"""The four roles of a back end: device, memory, program and replay.

All work on a device happens in the order in which it was submitted. Any thread may call any method.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from math import prod
from threading import RLock
from typing import TYPE_CHECKING, Literal, NamedTuple

from metalloid._msl.source import LANGUAGE_VERSION
from metalloid._observers import OBSERVERS

from . import linear
from .commands import Command, Dispatch, Draw, Image, Operation, Region, Sampling, Size, TextureKind
from .draws import as_dispatches

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from metalloid._findings import Checking
    from metalloid._formats import Format
    from metalloid._msl.compiler import Entry

    from .sharing import Sharing
    from .timing import Stopwatch


@dataclass(frozen=True)
class Limits:
    """A device's limits. Where Metal's are the tighter they hold everywhere, so that code stays portable."""

    max_buffer_bytes: int
    max_group_size: int = 1024
    max_threadgroup_memory: int = 32768
    simd_width: int = 32


@dataclass(frozen=True)
class MergeLimits:
    """What the planner must know of a device to merge dispatches for it."""

    # What it is given for a merged launch: a Tiled or a Wavefront, or a Dispatch of a kernel generated in that form.
    form: Literal["commands", "source", "ir"]
    max_tile: int
    preferred_tile: int
    units: int  # that each run tiles on their own: cores or multiprocessors
    launch_work: int  # the instructions that one unit gets through in the time that a launch costs
    chip_bytes: int = 0  # that one unit can keep close by: threadgroup memory, or a core's own cache
    cache_bytes: int = 0  # of the cache that the units share


@dataclass(frozen=True)
class PrivatizationLimits:
    """Which atomic adds are worth privatizing on a device."""

    max_bytes: int  # of all the buffers of one dispatch
    threads_per_cell: float  # the least
    only_light_kernels: bool  # that are short and have no barriers
    rarity: int = 1  # times as many threads are needed where most of them may add nothing


class Memory:
    """An allocation. Dropping the last reference frees it, after the work in flight that uses it."""

    __slots__ = ("__weakref__", "address", "nbytes")
    is_linear = True  # so a kernel can take it as a buffer

    def __init__(self, address: int, nbytes: int) -> None:
        self.address = address
        self.nbytes = nbytes


class Program(ABC):
    """A kernel built for one device."""

    @property
    @abstractmethod
    def max_group_size(self) -> int: ...

    @abstractmethod
    def statistics(self) -> dict[str, int]:
        """Whatever the target tells, such as "instructions" and "registers"."""


class AbandonedError(Exception):
    """A dispatch was given up, and so is the rest of the graph's run. The device has noted why."""


class Replay(ABC):
    """Recorded commands, ready to run."""

    commands: Sequence[Command]  # of one pass, as the device runs them

    @abstractmethod
    def run(
        self, repeat: int, variables: Mapping[Hashable, bytes], counters: MutableMapping[Hashable, int]
    ) -> None:
        """Submits `repeat` passes. The caller runs one replay in one thread at a time.

        With a Stop, it returns only when it knows how many there were.
        `counters` is advanced in place, and matches the work submitted even after a KeyboardInterrupt.
        """

    def parts(self, repeat: int) -> Iterator[tuple[Replay, int]]:
        """The back end's own replays that make up `repeat` passes, each with its own repeat."""
        yield self, repeat

    def notes(self) -> list[str]:
        """What `graph.explain()` should say of how this device replays."""
        return []


class PreparedLaunch(NamedTuple):
    """Repeats a dispatch with other arrays and values: `launch` takes `blank` with those written over it.

    A parameter's offset is where its Region's or Image's 8-byte address, or its Value's bytes, go. Any other
    kind of binding must stay as it was, and so must an Image's format and size.
    """

    blank: bytes
    offsets: Sequence[int]
    launch: Callable[[bytes], None]
    native_launch: int = 0  # a `long (*)(const char*)` to call in its place, without the GIL
    on_status: Callable[[int, bytes], None] | None = (
        None  # gets what that gives, unless it is 0, and the launch
    )
    lock: RLock | None = None  # held across both


class Queue(ABC):
    """Takes a device's work."""

    @property
    def sees_conditions(self) -> bool:
        """False if it must know which launches run, and the device would not tell."""
        return True

    @abstractmethod
    def submit(self, operation: Operation) -> None:
        """Runs one operation, whose values have no patches."""

    def launch(
        self, prepared: PreparedLaunch, launch: bytes, name: str, dispatch: Callable[[], Dispatch | None]
    ) -> None:
        """Sends a launch that has been filled in. The rest only says what it stands for."""
        prepared.launch(launch)

    def note_graph(self, graph: Replay, explain: Callable[[], str]) -> None:  # noqa: B027
        """A run of it begins."""

    def replaying(self, replay: Replay) -> Replay:
        """What to call for one run of a graph, or of a part of one."""
        return replay

    @abstractmethod
    def write(self, target: Region, data: NDArray[np.uint8]) -> None:
        """In queue order. `data` is flat and contiguous, and may be changed as soon as this returns."""

    @abstractmethod
    def read(self, source: Region, out: NDArray[np.uint8]) -> None:
        """Waits, then copies into the flat and contiguous `out`."""

    def write_image(self, target: Image, data: NDArray[np.uint8]) -> None:
        """As `write`, for all the texels."""
        self.write(target.region, data)

    def read_image(self, source: Image, out: NDArray[np.uint8]) -> None:
        """As `read`, for all the texels."""
        self.read(source.region, out)

    @abstractmethod
    def wait(self) -> None:
        """Waits for everything submitted, and raises what failed."""


class Backend(Queue):
    name: str  # as given to mt.device()
    description: str  # the hardware
    limits: Limits
    sharing: Sharing
    checking: Checking | None = None  # if it watches kernels for mistakes
    indirect_replay = True  # false if the user forbids Metal's indirect command buffers
    language_version = LANGUAGE_VERSION  # lower where the device's own compiler is older
    max_cached_bytes = 1 << 63  # a launch prepared for smaller allocations does not suit one as large
    merging: MergeLimits | None = None
    privatization: PrivatizationLimits | None = None
    most_gated = 1 << 63, 1 << 63  # operations that it takes in a When, and behind a Stop
    takes_moving_regions = False

    @property
    def queue(self) -> Queue:
        """Where a user's work goes: to this, or while a profile is open to what times it on the way."""
        for observer in OBSERVERS:
            timed: Queue = observer.queue_for(self)
            return timed
        return self

    @abstractmethod
    def allocate(self, nbytes: int, *, zeroed: bool) -> Memory:
        """At least 256-byte aligned. `nbytes` may be 0. Raises DeviceError when memory runs out."""

    def spare(self, nbytes: int) -> Region:
        """Zeroed memory for our own use."""
        return Region(self.allocate(nbytes, zeroed=True), 0, nbytes)

    def allocate_image(self, kind: TextureKind, format_: Format, size: Size, *, zeroed: bool) -> Image:
        """Linear memory, unless the device has textures of its own. The size is within Metal's limits."""
        return Image(self.allocate(prod(size) * format_.texel_bytes, zeroed=zeroed), kind, format_, size)

    def handle(self, resource: Region | Image | Sampling) -> bytes:
        """The 8 bytes that stand for the resource in an argument buffer, for as long as it lives."""
        if isinstance(resource, Sampling):
            return linear.sampler_state(resource)
        if isinstance(resource, Image):
            resource = linear.stored_descriptor(self, resource)
        return resource.address.to_bytes(8, "little")

    @abstractmethod
    def program(self, entry: Entry) -> Program:
        """Builds the kernel, or finds it built."""

    def allow_indirect_replay(self, allowed: bool) -> None:
        self.indirect_replay = allowed

    def lowered(self, draw: Draw) -> Sequence[Operation]:
        """What to submit or record for a draw: generated kernels, unless the device has a rasteriser."""
        return as_dispatches(draw, lambda nbytes: self.allocate(nbytes, zeroed=False))

    def prepared_launch(self, dispatch: Dispatch) -> PreparedLaunch | None:
        """A cheaper way to submit dispatches like this one. It keeps no memory alive."""
        return None

    def has_failure(self) -> bool:
        """On a GPU, whether work that has finished left an error for `wait` to raise."""
        return False

    def steered(self, commands: Sequence[Command]) -> Sequence[Command]:
        """With whatever its replay needs for each When and Stop. It is called before they are planned."""
        return commands

    @abstractmethod
    def replay(self, commands: Sequence[Command], *, optimize: bool) -> Replay:
        """A CompileError for a merged launch makes the graph try again without merging."""

    def stopwatch(self) -> Stopwatch:
        """Called once, by the first profile."""
        from .timing import Stopwatch

        return Stopwatch(self)
