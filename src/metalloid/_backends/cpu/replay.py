"""Recorded commands as a table of steps that native code runs."""

import ctypes
import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence
from math import prod

from metalloid._backends.base import Replay
from metalloid._backends.commands import (
    Advance,
    Command,
    Copy,
    Dispatch,
    Fill,
    Loop,
    Patch,
    Region,
    Slabs,
    Stop,
    Tiled,
    Value,
    Wavefront,
    When,
    advances_of,
    launches_in,
    unknown,
    walk,
)
from metalloid._backends.present import too_many_groups
from metalloid._util import align_up, ceil_div

from .memory import HostMemory, bytes_of
from .pool import COST_BYTES, STEP, THREADGROUP_CAPACITY, Kind, Pool
from .program import CpuProgram

_PROGRESS = struct.Struct("<6Q")
_PACE_BYTES = 56
_MIN_PACING_TURNS = 16
_FIELD = struct.Struct("<3Q")
_TALLY = struct.Struct("<Q")
_TILES = struct.Struct("<3Q")
_BANDS = struct.Struct("<8q")
_STAGE, _STAGE_THREADS_AT = struct.Struct("<7Q3qQ"), 24
_SHIFT = struct.Struct("<4Q")
_WRAP = 1 << 64


class CpuReplay(Replay):
    def __init__(
        self, pool: Pool, commands: Sequence[Command], program_for: Callable[[Dispatch], CpuProgram]
    ) -> None:
        self._pool, self.commands, self._program_for = pool, commands, program_for
        # All that the steps point to lies in one image, whose address is known only once it is complete.
        self._image = bytearray(_PROGRESS.size + _PACE_BYTES)
        self._pacing_body = _pacing_body(commands)
        self._blocks: dict[Dispatch, tuple[int, int]] = {}
        self._patterns: dict[bytes, int] = {}
        self._variables: dict[Hashable, list[int]] = defaultdict(list)
        self._counters: dict[Hashable, list[tuple[int, int, int]]] = defaultdict(list)
        for command, _ in walk(commands):
            self._lay_out(command)
        self._tallies = {
            key: self._place(bytes(_TALLY.size + _FIELD.size * len(fields)))
            for key, fields in self._counters.items()
        }

        self._memory = HostMemory(len(self._image), zeroed=False)
        self._bytes = self._memory.bytes.data
        self._bytes[:] = self._image
        for key, fields in self._counters.items():
            for i, (offset, size, ahead) in enumerate(fields):
                at = self._tallies[key] + _TALLY.size + i * _FIELD.size
                _FIELD.pack_into(self._bytes, at, self._memory.address + offset, size, ahead)
        self._tables: list[HostMemory] = []
        self._last_variables: Mapping[Hashable, bytes] = {}
        steps = self._steps(commands)
        self._first_step, self._step_count = self._table(steps), len(steps)

    def _table(self, rows: Sequence[bytes]) -> int:
        data = b"".join(rows)
        self._tables.append(HostMemory(len(data), zeroed=False))
        self._tables[-1].bytes.data[:] = data
        return self._tables[-1].address

    def _place(self, data: bytes | bytearray, alignment: int = 8) -> int:
        offset = align_up(len(self._image), alignment)
        self._image += bytes(offset - len(self._image)) + data
        return offset

    def _lay_out(self, command: Command) -> None:
        if isinstance(command, Dispatch) and command not in self._blocks:
            program = self._program_for(command)
            layout = program.layout
            # A line of its own, since the caller writes the cost while the workers read the block.
            block = self._place(layout.pack(command)[0], max(layout.alignment, 64))
            self._blocks[command] = block, self._place(bytes(COST_BYTES), 64)
            for offset, patch in _patches(program, command):
                if patch.is_counter:
                    self._counters[patch.key].append((block + offset, patch.size, patch.ahead % _WRAP))
                else:
                    self._variables[patch.key].append(block + offset)
        elif isinstance(command, Fill) and command.pattern not in self._patterns:
            self._patterns[command.pattern] = self._place(command.pattern)
        elif isinstance(command, Advance):
            self._counters.setdefault(command.counter, [])

    def _steps(self, commands: Sequence[Command]) -> list[bytes]:
        base, steps = self._memory.address, []
        for command in commands:
            match command:
                case Dispatch():
                    steps += self._dispatch_steps(command)
                case Tiled() | Wavefront():
                    steps += self._merged_steps(command)
                case Fill(Region(nbytes=0)) | Loop(count=0):
                    pass
                case Fill(target, pattern):
                    source = base + self._patterns[pattern]
                    steps.append(STEP.pack(Kind.FILL, target.address, source, target.nbytes, len(pattern), 0))
                case Copy(target, origin):
                    steps.append(STEP.pack(Kind.COPY, target.address, origin.address, target.nbytes, 0, 0))
                case Advance(key, amount):
                    tally, count = base + self._tallies[key], len(self._counters[key])
                    steps.append(STEP.pack(Kind.ADVANCE, tally, tally + _TALLY.size, count, amount, 0))
                case Loop(body, count):
                    inner = self._steps(body)
                    steps += [STEP.pack(Kind.BEGIN_LOOP, 0, 0, count, 0, 0), *inner]
                    steps.append(STEP.pack(Kind.END_LOOP, 0, 0, body is self._pacing_body, len(inner), 0))
                case When(flag, body):
                    inner = self._steps(body)
                    steps += [
                        STEP.pack(Kind.SKIP_UNLESS, 0, flag.address, flag.nbytes, len(inner), 0),
                        *inner,
                    ]
                case Stop(flag):
                    steps.append(STEP.pack(Kind.STOP_IF, 0, flag.address, flag.nbytes, 0, 0))
                case _:
                    unknown(command)
        return steps

    def _dispatch_steps(self, dispatch: Dispatch) -> list[bytes]:
        base, program, (block, cost) = (
            self._memory.address,
            self._program_for(dispatch),
            self._blocks[dispatch],
        )
        steps = [
            STEP.pack(
                Kind.DISPATCH, program.address, base + block, *program.items(dispatch.grid), base + cost
            )
        ]
        if dispatch.grid.counts:
            steps.insert(0, self._counting(dispatch, prod(dispatch.grid.group) if program.by_group else 1))
        start = THREADGROUP_CAPACITY
        for buffer in dispatch.privatized:
            total, kind = dispatch.bindings[buffer.parameter], Kind.ADD_INTEGER_COPIES + buffer.is_float
            assert isinstance(total, Region)
            steps.insert(0, STEP.pack(Kind.CLEAR_COPIES, 0, start, buffer.nbytes, 0, 0))
            steps.append(STEP.pack(kind, total.address, start, buffer.nbytes, 0, 0))
            start += buffer.nbytes
        return steps

    def _counting(self, dispatch: Dispatch, item_threads: int, stage_threads: int = 0) -> bytes:
        block, counts = self._memory.address + self._blocks[dispatch][0], dispatch.grid.counts
        assert counts
        return STEP.pack(Kind.COUNT_GROUPS, block, counts.address, counts.nbytes, item_threads, stage_threads)

    def _merged_steps(self, merged: Tiled | Wavefront) -> list[bytes]:
        per_pass, ahead = advances_of(merged.body), Counter[Hashable]()
        stages: list[bytes] = []
        shifts: list[bytes] = []
        at_once = most_threads = 1
        for command in merged.body:
            if isinstance(command, Advance):
                ahead[command.counter] += command.amount
                continue
            program, first_shift = self._program_for(command), len(shifts)
            if len(merged.body) == 1 and isinstance(merged, Tiled) and not merged.barriers:
                program, at_once = program.repeating(command.entry, merged.count)
            for offset, patch in _patches(program, command):
                if patch.key in per_pass:
                    amounts = ahead[patch.key] % _WRAP, per_pass[patch.key] % _WRAP
                    shifts.append(_SHIFT.pack(offset, patch.size, *amounts))
            unit = prod(command.grid.group) if program.by_group else 1
            threads = unit * program.items(command.grid)[0]
            place = merged.places[len(stages)] if isinstance(merged, Wavefront) else Slabs(0, 1, 0)
            block = self._memory.address + self._blocks[command][0], program.layout.size
            range_offset = 0 if place.threads else program.layout.slots[0].offset
            stages.append(
                _STAGE.pack(
                    program.address,
                    *block,
                    threads,
                    unit,
                    first_shift,
                    len(shifts) - first_shift,
                    *place,
                    range_offset,
                )
            )
            most_threads = max(most_threads, threads)

        def launch(run: int, head: bytes, items: int) -> bytes:
            return STEP.pack(
                Kind.DISPATCH,
                run,
                self._table([head, *stages, *shifts]),
                items,
                1,
                self._table([bytes(COST_BYTES)]),
            )

        if isinstance(merged, Tiled):
            head = _TILES.pack(merged.tile, merged.count // at_once, len(stages))
            launches = [launch(self._pool.run_tiles, head, ceil_div(most_threads, merged.tile))]
            first = STEP.unpack(launches[0])[2] + _TILES.size + _STAGE_THREADS_AT
            launches[:0] = (
                self._counting(stage, merged.tile * (number == len(stages) - 1), first + number * _STAGE.size)
                for number, stage in enumerate(merged.stages)
                if stage.grid.counts
            )
        else:
            sizes = (
                merged.slabs,
                merged.bands,
                merged.stride,
                merged.lag,
                merged.count,
                len(stages),
                merged.is_ring,
            )
            launches = [
                launch(self._pool.run_bands, _BANDS.pack(*sizes, are_gaps), merged.bands)
                for are_gaps in (0, 1)
            ]
        return [
            *launches,
            *self._steps([Advance(key, amount * merged.count) for key, amount in per_pass.items()]),
        ]

    def run(
        self, repeat: int, variables: Mapping[Hashable, bytes], counters: MutableMapping[Hashable, int]
    ) -> None:
        pool, image = self._pool, self._bytes
        if not self._step_count:
            return
        with pool.lock:
            for key, offsets in self._variables.items():
                data = variables[key]
                for offset in offsets:
                    image[offset : offset + len(data)] = data
            for key, fields in self._counters.items():
                for offset, size, ahead in [(self._tallies[key], _TALLY.size, 0), *fields]:
                    image[offset : offset + size] = _TALLY.pack((counters[key] + ahead) % _WRAP)[:size]
            _PROGRESS.pack_into(
                image, 0, 0, 0, repeat, variables != self._last_variables, not self._pacing_body, 0
            )
            self._last_variables = variables
            try:
                while repeat:
                    self._resume()
                    _, _, repeat, _, _, refused = _PROGRESS.unpack_from(image)
                    if repeat:
                        pool.raise_fault()
                        # After a failed assert, the flag may never be set.
                        if pool.assertions.failed and isinstance(self.commands[0], Stop):
                            pool.wait()
                    if refused:
                        raise self._refusal(refused)
            finally:
                for key, offset in self._tallies.items():
                    change = (_TALLY.unpack_from(image, offset)[0] - counters[key]) % _WRAP
                    counters[key] += change - _WRAP if change >= _WRAP // 2 else change

    def _refusal(self, step: int) -> Exception:
        block = STEP.unpack(ctypes.string_at(step, STEP.size))[1] - self._memory.address
        dispatch = next(each for each, (at, _) in self._blocks.items() if at == block)
        assert dispatch.grid.counts
        return too_many_groups(
            dispatch.entry.signature.name, dispatch.grid.group, bytes_of(dispatch.grid.counts).tobytes()
        )

    def _resume(self) -> None:
        self._pool.replay(self._pool.address, self._first_step, self._step_count, self._memory.address)


def _pacing_body(commands: Sequence[Command], turns: int = 1) -> Sequence[Command] | None:
    """The innermost loop that turns often and makes most of the launches. See pace.h."""

    def launches(part: Sequence[Command]) -> int:
        return sum(times for _, times in launches_in(part))

    loop = max(
        (each for each in commands if isinstance(each, Loop)), key=lambda each: launches([each]), default=None
    )
    if loop is None or launches([loop]) < 0.9 * launches(commands):
        return None
    turns *= loop.count
    return _pacing_body(loop.body, turns) or (loop.body if turns >= _MIN_PACING_TURNS else None)


def _patches(program: CpuProgram, dispatch: Dispatch) -> Iterator[tuple[int, Patch]]:
    """Each with its offset in the argument block."""
    for slot, binding in zip(program.layout.slots, dispatch.bindings, strict=True):
        for patch in binding.patches if isinstance(binding, Value) else ():
            yield slot.offset + patch.offset, patch
