"""Warns of a dispatch that is valid, but is unlikely to do what was meant. It judges the counts of habits.h."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

import numpy as np

from metalloid._backends.commands import Region
from metalloid._findings import Checking, Finding
from metalloid._util import ceil_div

from .memory import WatchedMemory
from .objects import Subject
from .records import Kind, Mistake
from .runner import Run
from .wording import Wording, extent, length_of, name_of, plural

_IDLE_SHARE = 3 / 4  # is suspect whatever the arrays' sizes. The guards of a sort idle somewhat over half
_COVERED_SHARE = 1 / 4
_LEAST_UNWRITTEN = 48  # elements
LOOP_WRITES = 4  # a thread that repeats more than this has run a loop
# Atomics at an address that is the same for all threads pile up by design, so there it takes more.
_LEAST_HITS, _LEAST_UNIFORM_HITS = 256, 4096
_MAX_HOT_ELEMENTS = 8
_HOT_SHARE = 0.9
_BAR_WIDTH = 24
_LEAST_UPDATED_STATE, _LEAST_READ_STATE = 64, 256  # bytes of state whose bits are not seen to be mixed


@dataclass
class Coverage:
    """The bytes of an allocation that kernels have written since the host last wrote it all."""

    low: int
    high: int
    finding: Finding | None = None  # that they are too few
    count: int = 0


def advise(run: Run, checking: Checking) -> None:
    advice, signature = _Advice(run, checking), run.dispatch.entry.signature
    is_draw = " " in signature.name or signature.file == "<draw>"  # whose grid is not the user's choice
    for subject in run.subjects:
        if subject.region and subject.record.high:
            advice.coverage(subject, subject.region, is_excused=is_draw)
        if subject.record.hottest >= _LEAST_HITS:
            advice.contention(subject)
        if subject.record.readers:
            advice.unseeded_state(subject)
    if not is_draw:
        advice.unread_rows()
        advice.idle_threads()
        advice.redundant_threads()


def repeats_whole_loop(run: Run) -> bool:
    """Whether every thread after the first only wrote again the many values that were there."""
    redundant = run.totals.redundant_threads
    return bool(
        redundant + 1 == run.dispatch.grid.thread_count and run.totals.repeats > LOOP_WRITES * redundant
    )


def note_filled(region: Region, checking: Checking) -> bool:
    """Withdraws the warning that a buffer is mostly unwritten, once more of it is. Tells if nothing is new."""
    coverage = region.memory.coverage if isinstance(region.memory, WatchedMemory) else None
    end = region.offset + region.nbytes
    if coverage is None or (coverage.low, coverage.high) == (region.offset, end):
        return True
    if coverage.finding and not coverage.low <= region.offset <= end <= coverage.high:
        checking.withdraw(coverage.finding, coverage.count)
        coverage.finding, coverage.count = None, 0
    coverage.low, coverage.high = min(coverage.low, region.offset), max(coverage.high, end)
    return False


class _Advice(Wording):
    def idle_threads(self) -> None:
        totals, groups = self.run.totals, prod(self.grid.groups)
        idle, is_any_busy = groups - 1 - totals.busy_groups, totals.writing_groups or totals.busy_groups
        if not is_any_busy or totals.last_busy_group == groups - 1 or 2 * idle <= groups:
            return
        overruns = (event for event in self.run.events if event.mistake == Mistake.OUT_OF_BOUNDS)
        if any(event.kind == Kind.WRITE for event in overruns):
            return  # they do write, and that finding tells of the grid
        size, threads = prod(self.grid.group), self.grid.thread_count
        outputs = [subject for subject in self.run.subjects if subject.record.high or subject.record.updates]
        if idle < _IDLE_SHARE * groups and not any(2 * length_of(each) < threads for each in outputs):
            return
        written = [name_of(subject) for subject in outputs]
        where = (
            f" Only {plural(totals.writing_groups, 'group')} wrote to {', '.join(written)}."
            if written
            else ""
        )
        count, fix = extent(self.grid.groups, self.axes), "Make"
        if self.grid.is_counted_in_groups:
            fix = f"If {count} is a count of threads, pass threads={count} in place of groups={count}. Otherwise make"
        self.report(
            "idle-threads",
            0,
            f"{idle / groups:.1%} of the {threads:,} threads write nothing: {idle:,} of the {groups:,} "
            f"groups of {size} are idle.{where}\n"
            f"{fix} the grid only as large as the work.",
        )

    def redundant_threads(self) -> None:
        redundant, threads = self.run.totals.redundant_threads, self.grid.thread_count
        # A flag that many threads raise is no mistake, so one write each counts only if nearly all make it.
        share = 0.5 if self.run.totals.repeats > redundant else 0.95
        events = [event for event in self.run.events if event.mistake == Mistake.REPEATED_WRITE]
        if not redundant or not events or redundant + 1 < share * threads:
            return
        event = max(events, key=lambda event: event.count)
        subject = self.run.subjects[event.object]
        self.report(
            "redundant-threads",
            event.place,
            f"{redundant:,} of the {threads:,} threads write the same values to the same places as an "
            f"earlier thread: {self.thread(event.other_group, event.other_thread)} and "
            f"{self.thread(event.group, event.thread)} both write {self.element(subject, event.offset)}.\n"
            "Each thread runs the whole kernel: replace the loop over the elements with an index from "
            "[[thread_position_in_grid]], or dispatch one thread.",
        )

    def coverage(self, subject: Subject, region: Region, *, is_excused: bool) -> None:
        """A first small dispatch cannot be told from the first of many chunks, so the warning may be withdrawn."""
        record, memory, threads = subject.record, region.memory, self.grid.thread_count
        span = Region(memory, region.offset + record.low, record.high - record.low)
        if not note_filled(span, self.checking) or not isinstance(memory, WatchedMemory):
            return
        coverage = memory.coverage = memory.coverage or Coverage(span.offset, span.offset + span.nbytes)
        length, reached = length_of(subject), ceil_div(record.high, record.element)
        is_small = reached <= _COVERED_SHARE * length and length - reached >= _LEAST_UNWRITTEN
        by_all = 2 * record.writers >= threads and not self.run.totals.updates
        is_start = is_small and by_all and record.low <= span.nbytes
        is_narrow = self._is_narrow_for(subject, record.bytes_written) or self._has_a_row_for_each_thread(
            subject
        )
        if is_excused or not (is_start or is_narrow):
            return
        grid, noun = extent(self.grid.threads, self.axes), "texel" if subject.image else "element"
        fix = (
            f"threads= counts threads, not groups: pass one thread for each {noun}, or groups={grid} with a "
            "group_size"
        )
        if self.grid.is_counted_in_groups:
            fix = f"Pass enough groups for all of it, or threads= with one thread for each {noun}"
        message = (
            f"The grid of {grid} threads writes nothing past {self.element(subject, record.high - 1)}, "
            f"which has {length} {noun}s: most of it is left unwritten.\n"
            f"{fix}. To write only a part, pass a slice."
        )
        if is_narrow:
            message = self._meant_as_groups(subject, "writes", record.bytes_written)
        finding = self.report("partial-coverage", record.write_place, message, subject.root.name)
        coverage.count = coverage.count + 1 if coverage.finding is finding else 1
        coverage.finding = finding

    def _is_narrow_for(self, subject: Subject, nbytes: int) -> bool:
        """Whether the grid is narrower than its group, and would reach about all of the buffer as groups.

        One with a single side is left out, since that is how a row or a column at an edge is set.
        """
        grid, size = self.grid, subject.record.size
        narrow = [side for side, asked in zip(grid.threads, grid.group, strict=True) if side < asked]
        if not narrow or self.axes == 1 or nbytes > _COVERED_SHARE * size or subject.record.updates:
            return False
        as_groups = nbytes * prod(grid.group)
        return size <= as_groups and (as_groups < 2 * size or (narrow == [1] and self._knows_its_group()))

    def _has_a_row_for_each_thread(self, output: Subject) -> bool:
        """Whether each group wrote one row, though there are as many rows as threads."""
        record, threads, groups = output.record, self.grid.thread_count, prod(self.grid.groups)
        if self.grid.is_counted_in_groups or not self._knows_its_group() or length_of(output) % threads:
            return False
        largest = max((each.record for each in self.run.subjects if each.region), key=lambda each: each.size)
        if groups > _COVERED_SHARE * threads or largest.bytes_read >= largest.size or record.updates:
            return False
        rows, span = groups * record.size // threads, record.high - record.low
        is_narrow = threads < prod(self.grid.group)
        return not record.low and (span == rows or (is_narrow and span < rows and record.writers == threads))

    def _knows_its_group(self) -> bool:
        builtins = self.run.dispatch.entry.signature.builtins
        return any(each.attribute == "threadgroup_position_in_grid" for each in builtins)

    def unread_rows(self) -> None:
        """With one thread in place of one group for each row, all the sums are written, and are wrong."""
        inputs = [each for each in self.run.subjects if each.region and each.record.bytes_read]
        largest = max(inputs, key=lambda each: each.record.size, default=None)
        if largest is None or largest.record.high or not self._knows_its_group():
            return
        outputs = (each.record for each in self.run.subjects if each.record.high)
        is_all_written = all(each.bytes_written > _COVERED_SHARE * each.size for each in outputs)
        if is_all_written and self._is_narrow_for(largest, largest.record.bytes_read):
            message = self._meant_as_groups(largest, "reads", largest.record.bytes_read)
            self.report("partial-coverage", 0, message, largest.root.name)

    def _meant_as_groups(self, subject: Subject, verb: str, nbytes: int) -> str:
        axes = max(self.axes, *(axis + 1 for axis, side in enumerate(self.grid.group) if side > 1), 1)
        grid, group = extent(self.grid.threads, axes), extent(self.grid.group, axes)
        is_narrow = any(side < asked for side, asked in zip(self.grid.threads, self.grid.group, strict=True))
        shape = (
            f"narrower than its group of {group}" if is_narrow else f"only {prod(self.grid.groups)} groups"
        )
        return (
            f"The grid of {grid} threads is {shape}, and {verb} only {ceil_div(nbytes, subject.record.element):,} of "
            f"the {plural(length_of(subject), 'texel' if subject.image else 'element')} of {name_of(subject)}.\n"
            f"threads= counts threads, not groups: if {grid} is a count of groups, pass groups={grid}. To work on "
            "only a part, pass a slice."
        )

    def contention(self, subject: Subject) -> None:
        record, length = subject.record, length_of(subject)
        if subject.hits is None or ("scattered" not in subject.uses and record.hottest < _LEAST_UNIFORM_HITS):
            return
        most = min(_MAX_HOT_ELEMENTS, length // 8)
        if length < 16 or most * record.hottest < _HOT_SHARE * record.updates:
            return
        words = np.flatnonzero(subject.hits)
        words = words[np.argsort(-subject.hits[words].astype(np.int64), kind="stable")[:most]]
        hits = subject.hits[words].tolist()
        few = next((n for n in range(1, len(hits) + 1) if sum(hits[:n]) >= _HOT_SHARE * record.updates), 0)
        if not few:
            return
        rows = [
            (f"{subject.root.name}[{4 * word // record.element}]", hit)
            for word, hit in zip(words, hits, strict=True)
        ]
        rows.append(("all others", record.updates - sum(hits)))
        width = max(len(label) for label, _ in rows)
        histogram = "".join(
            f"  {label:<{width}} {hit:>11,} {'#' * round(_BAR_WIDTH * hit / hits[0])}".rstrip() + "\n"
            for label, hit in rows
        )
        self.report(
            "atomic-contention",
            record.update_place,
            f"{sum(hits[:few]) / record.updates:.0%} of the {record.updates:,} atomic updates that "
            f"{self.grid.thread_count:,} threads make to {name_of(subject)} go to {few} of its {length} "
            "elements, where a GPU makes them one at a time:\n"
            f"{histogram}If they should be spread out, check the data that gives the index. If not, add up "
            "within each SIMD group or threadgroup first.",
            subject.root.name,
        )

    def unseeded_state(self, state: Subject) -> None:
        record = state.record
        if record.is_shared or record.outputs_differ or record.readers < max(8, self.grid.thread_count // 2):
            return
        outputs = [
            each
            for each in self.run.subjects
            if each is not state and 2 * each.record.writers >= record.readers
        ]
        equal = [each for each in outputs if not each.record.outputs_differ]
        size = record.stride if 0 < record.stride * (record.readers - 1) <= record.size else record.element
        is_large = size >= _LEAST_UPDATED_STATE if record.writers else record.element >= _LEAST_READ_STATE
        if "stirred" not in state.uses and not (is_large and equal):
            return
        if (outputs and not equal) or (not record.writers and (equal != outputs or not outputs)):
            return
        self.report(
            "unseeded-state",
            record.read_place,
            f"Each of {record.readers:,} threads reads its own {size} bytes of {name_of(state)} as all "
            f"zeros, and all write the same to {', '.join(map(name_of, equal or [state]))}. If that is a "
            "random generator's state, it was never seeded.\n"
            "Seed each thread's state differently, or keep none: #include <metalloid/random.h> and call "
            "metalloid::uniform(seed, index).",
            state.root.name,
        )
