"""Work for a device, already checked. Commands keep the memory that they use alive."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import prod
from typing import TYPE_CHECKING, Literal, NamedTuple, NoReturn, TypeAlias

from metalloid._util import ceil_div

if TYPE_CHECKING:
    from metalloid._formats import Format
    from metalloid._msl.compiler import Entry
    from metalloid._msl.draw.kernels import Pipeline
    from metalloid._msl.ir.debuginfo import Position
    from metalloid._msl.ir.slots import Privatized

    from .base import Memory

Size: TypeAlias = tuple[int, int, int]
TextureKind: TypeAlias = Literal["1d", "2d", "3d", "2d_array", "1d_array", "buffer"]
Primitive: TypeAlias = Literal["triangle", "triangle_strip"]
Filter: TypeAlias = Literal["nearest", "linear"]
AddressMode: TypeAlias = Literal[
    "clamp_to_edge", "repeat", "mirrored_repeat", "clamp_to_zero", "clamp_to_border", "mirrored_clamp_to_edge"
]
BorderColour: TypeAlias = Literal["transparent_black", "opaque_black", "opaque_white"]
Forbidden: TypeAlias = Literal["", "merge", "optimize"]  # what an inner graph was recorded without

VALUE_ALIGNMENT = 32  # of a value that lies in a buffer among others: the largest of any type


class Move(NamedTuple):
    """A counter that is an index of a view."""

    counter: Hashable
    step: int  # in bytes
    length: int  # of its axis


@dataclass(frozen=True, slots=True)
class Region:
    memory: Memory
    offset: int
    nbytes: int
    held: tuple[IndirectResource, ...] = ()  # if this is an argument buffer
    moves: tuple[Move, ...] = ()  # only for a back end that `takes_moving_regions`

    @property
    def address(self) -> int:
        return self.memory.address + self.offset

    @property
    def extent(self) -> Region:
        """All that it can cover as it moves."""
        more = sum(move.step * (move.length - 1) for move in self.moves)
        return Region(self.memory, self.offset, self.nbytes + more)

    def may_overlap(self, other: Region) -> bool:
        if not (self.memory.is_linear and other.memory.is_linear):
            return self.memory is other.memory
        ours, theirs = self.extent, other.extent
        return ours.address < theirs.address + theirs.nbytes and theirs.address < ours.address + ours.nbytes


@dataclass(frozen=True, slots=True)
class Patch:
    """Bytes of a recorded value that are known only at replay.

    `key` finds them in the `variables` or the `counters` that `Replay.run` is given.
    """

    offset: int
    size: int
    key: Hashable
    is_counter: bool
    ahead: int = 0  # added to a counter's value, in a merged launch that stands for several of its steps


@dataclass(frozen=True, slots=True)
class Value:
    """An argument passed by value: exactly one packed element of a read-only parameter."""

    data: bytes
    patches: tuple[Patch, ...] = ()
    held: tuple[IndirectResource, ...] = ()  # if this is an argument buffer


@dataclass(frozen=True, slots=True)
class Scratch:
    """The size of a threadgroup parameter."""

    nbytes: int


@dataclass(frozen=True, slots=True)
class Image:
    """A texture. Its memory comes from `Backend.allocate_image`, and belongs to no other image or array."""

    memory: Memory
    kind: TextureKind
    format: Format
    size: Size  # width, height, and depth or layers

    @property
    def region(self) -> Region:
        """All the texels, row after row without gaps."""
        return Region(self.memory, 0, prod(self.size) * self.format.texel_bytes)


@dataclass(frozen=True, slots=True)
class Sampling:
    """A sampler."""

    address: tuple[AddressMode, AddressMode, AddressMode] = ("clamp_to_edge",) * 3
    mag_filter: Filter = "nearest"
    min_filter: Filter = "nearest"
    coord: Literal["normalized", "pixel"] = "normalized"
    border_color: BorderColour = "transparent_black"


@dataclass(frozen=True, slots=True)
class ResourceArray:
    """An array of textures or of samplers, which take consecutive indices."""

    items: tuple[Image | Sampling, ...]


@dataclass(frozen=True, slots=True)
class IndirectResource:
    """What an argument buffer refers to. Its `Backend.handle` is already at `offset` in the buffer's bytes."""

    offset: int
    resource: Region | Image | Sampling  # a Region may be an argument buffer itself
    writable: bool


Binding: TypeAlias = Region | Value | Scratch | Image | Sampling | ResourceArray


def held_by(binding: Binding) -> Iterator[IndirectResource]:
    """All that a kernel can reach through an argument buffer, however deep. Other bindings hold nothing."""
    for held in binding.held if isinstance(binding, Region | Value) else ():
        yield held
        yield from held_by(held.resource)


def resources_of(binding: Binding) -> Iterator[Binding]:
    """The binding itself, or else its items, and all that it holds."""
    yield from binding.items if isinstance(binding, ResourceArray) else (binding,)
    yield from (held.resource for held in held_by(binding))


@dataclass(frozen=True, slots=True)
class Grid:
    """Never empty. Each side fits 32 bits. Edge groups shrink where `group` does not divide `threads`."""

    threads: Size
    group: Size
    # One to three uint32 that give the groups when the dispatch starts. `threads` then means nothing.
    counts: Region | None = None
    is_counted_in_groups: bool = field(default=False, compare=False)  # by the caller; only for messages
    is_group_open: bool = field(default=False, compare=False)  # the caller left its size to us

    @property
    def groups(self) -> Size:
        x, y, z = (ceil_div(threads, group) for threads, group in zip(self.threads, self.group, strict=True))
        return x, y, z

    @property
    def thread_count(self) -> int:
        return prod(self.threads)


@dataclass(frozen=True, slots=True)
class Dispatch:
    entry: Entry
    grid: Grid
    bindings: tuple[Binding, ...]  # one for each of entry.signature.parameters
    merged: Merged | None = None  # what it stands for, if its kernel was generated
    privatized: tuple[Privatized, ...] = ()  # only for a back end that has `privatization`
    origin: Position | None = field(default=None, compare=False)  # of the fill or the copy that it makes
    forbids: Forbidden = ""


@dataclass(frozen=True, slots=True)
class Draw:
    """At least one triangle, with no culling. Pixels that none covers keep their colour."""

    pipeline: Pipeline
    vertex_bindings: tuple[Binding, ...]  # one for each of pipeline.vertex.signature.parameters
    fragment_bindings: tuple[Binding, ...]
    target: Image  # 2-D, and in no other binding
    vertices: int
    primitive: Primitive


@dataclass(frozen=True, slots=True)
class Fill:
    target: Region
    pattern: bytes  # of any length that divides the region's
    origin: Position | None = field(default=None, compare=False)  # the line of Python that recorded it
    forbids: Forbidden = ""


@dataclass(frozen=True, slots=True)
class Copy:
    """The two regions are equally long and do not overlap. A recorded write is a copy from a private array.

    Either may be the whole `region` of an Image, and so may a Fill's target.
    """

    target: Region
    source: Region
    origin: Position | None = field(default=None, compare=False)
    forbids: Forbidden = ""


@dataclass(frozen=True, slots=True)
class Advance:
    counter: Hashable
    amount: int


@dataclass(frozen=True, slots=True)
class Loop:
    body: tuple[Command, ...]
    count: int


@dataclass(frozen=True, slots=True)
class When:
    """Runs its body, which advances no counter, unless every byte of the flag is 0."""

    flag: Region
    body: tuple[Command, ...]


@dataclass(frozen=True, slots=True)
class Stop:
    """Only ever the first command of a replay. It ends the run before a pass, unless every byte of the flag is 0."""

    flag: Region
    gate: Region | None = None  # see gates.py


@dataclass(frozen=True, slots=True)
class Merged:
    """Dispatches and advances that make one launch."""

    body: tuple[Dispatch | Advance, ...]
    count: int  # of passes
    how: str  # for `graph.explain()`

    @property
    def stages(self) -> list[Dispatch]:
        return [command for command in self.body if isinstance(command, Dispatch)]

    @property
    def members(self) -> Counter[str]:
        """How many dispatches of each kernel it stands for."""
        names = Counter(stage.entry.signature.name for stage in self.stages)
        return Counter({name: times * self.count for name, times in names.items()})

    @property
    def title(self) -> str:
        """Such as "merged (2 × scale, shift)"."""
        listed = (name if times == 1 else f"{times} × {name}" for name, times in self.members.items())
        return f"merged ({', '.join(listed)})"


@dataclass(frozen=True, slots=True)
class Tiled(Merged):
    """No thread depends on one of another tile.

    A thread's number counts along x first, and a tile is `tile` consecutive numbers of every dispatch.
    """

    tile: int
    barriers: bool  # false if no thread depends on any other


class Slabs(NamedTuple):
    """Where a dispatch lies along the slowest axis of a stencil."""

    first: int  # the slab of its first thread
    threads: int  # in each. 0 if it has only a few, which are told which slabs' cells are theirs to touch
    lag: int  # in slabs, behind the start of its pass


@dataclass(frozen=True, slots=True)
class Wavefront(Merged):
    """A stencil in which each slab goes through all the passes while it is in the cache. See cpu/wavefront.h."""

    slabs: int
    bands: int
    is_ring: bool  # the first slab and the last are treated as neighbours
    stride: int  # slabs that a stage takes at a time
    lag: int  # of each pass behind the one before
    places: tuple[Slabs, ...]  # of each stage


Operation: TypeAlias = Dispatch | Draw | Fill | Copy  # a Draw only where `Backend.lowered` keeps it
Launch: TypeAlias = Operation | Tiled | Wavefront
Command: TypeAlias = Operation | Advance | Loop | When | Stop | Tiled | Wavefront

PASSES = "passes"  # a counter that each pass advances, where there is a Stop


def unknown(command: object) -> NoReturn:
    """Ends each match over commands, so that a new kind is never dropped in silence."""
    raise NotImplementedError(f"this back end cannot run a {type(command).__name__}")


def walk(commands: Iterable[Command], times: int = 1) -> Iterator[tuple[Operation | Advance, int]]:
    """Each command under the loops and conditions, with how often it runs at most."""
    for command in commands:
        if isinstance(command, Loop | Tiled | Wavefront):
            yield from walk(command.body, times * command.count)
        elif isinstance(command, When):
            yield from walk(command.body, times)
        elif not isinstance(command, Stop):
            yield command, times


def advances_of(commands: Iterable[Command]) -> dict[Hashable, int]:
    """How far each counter moves."""
    totals: dict[Hashable, int] = {}
    for command, times in walk(commands):
        if isinstance(command, Advance):
            totals[command.counter] = totals.get(command.counter, 0) + times * command.amount
    return totals


def launches_in(commands: Iterable[Command], times: int = 1) -> Iterator[tuple[Launch, int]]:
    """Each with how often it runs at most."""
    for command in commands:
        if isinstance(command, Loop):
            yield from launches_in(command.body, times * command.count)
        elif isinstance(command, When):
            yield from launches_in(command.body, times)
        elif not isinstance(command, Advance | Stop):
            yield command, times


def mapped(commands: Iterable[Command], change: Callable[[Command], Command]) -> tuple[Command, ...]:
    """With each command under the loops and conditions changed."""
    return tuple(
        replace(each, body=mapped(each.body, change)) if isinstance(each, Loop | When) else change(each)
        for each in commands
    )


def bindings_of(operation: Operation) -> tuple[Binding, ...]:
    if isinstance(operation, Draw):
        return operation.vertex_bindings + operation.fragment_bindings
    return operation.bindings if isinstance(operation, Dispatch) else ()


def with_bindings(operation: Operation, bindings: Iterable[Binding]) -> Operation:
    given = tuple(bindings)
    if isinstance(operation, Draw):
        count = len(operation.vertex_bindings)
        return replace(operation, vertex_bindings=given[:count], fragment_bindings=given[count:])
    return replace(operation, bindings=given) if isinstance(operation, Dispatch) else operation
