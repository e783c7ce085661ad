"""Words a race, and picks the fix that removes every occurrence of it."""

from __future__ import annotations

from metalloid._msl.passes.symbols import BARRIER

from .advice import LOOP_WRITES, repeats_whole_loop
from .objects import Subject
from .records import Cause, Event, Kind, Mistake
from .wording import VERBS, Wording, extent, length_of, name_of

_FLAGS = ("mem_device", "mem_threadgroup", "mem_texture")  # by Space


class Races(Wording):
    def report_race(self, event: Event) -> None:
        """At the later of its two lines, whichever thread happened to run first."""
        subject, places = self.run.subjects[event.object], self.run.program.facts.tables.places
        if subject.region is None or not repeats_whole_loop(self.run):
            first, last = sorted((event.place, event.other_place), key=places.__getitem__)
            message = f"{self._accesses(event, subject)}\n{self._fix(event, subject)}"
            self.report("race", last, message, (self._aliases(subject), places[first]), event.count)

    def _aliases(self, subject: Subject) -> tuple[str, ...]:
        """The names of all the arguments that overlap it, its own included."""
        start, end = subject.record.base, subject.record.base + subject.record.size
        others = (other for other in self.run.subjects if other is subject or other.region)
        return tuple(
            name_of(o) for o in others if o.record.base < end and start < o.record.base + o.record.size
        )

    def _accesses(self, event: Event, subject: Subject) -> str:
        groups = [f" of {self.group(number)}" for number in (event.group, event.other_group)]
        own, other = groups if event.group != event.other_group else ("", " of the same group")
        aliases = self._aliases(subject)
        shared = f" {' and '.join(aliases)} are the same memory." if len(aliases) > 1 else ""
        are_atomic = min(event.kind, event.other_kind) >= Kind.ATOMIC_READ
        other_act = "gives it its first value" if are_atomic else f"{VERBS[event.other_kind]} it"
        return (
            f"{self.thread(event.group, event.thread).capitalize()}{own} {VERBS[event.kind]} "
            f"{self.element(subject, event.offset)} at {self.line(event.place)}, and "
            f"{self.thread(event.other_group, event.other_thread)}{other} "
            f"{other_act} at {self.line(event.other_place)}, in no fixed order.{shared}"
        )

    def _fix(self, event: Event, subject: Subject) -> str:
        flag = f"mem_flags::{_FLAGS[subject.record.space]}"
        if event.detail == Cause.WRONG_FLAGS:
            return f"The barrier between them has the wrong memory flag: add {flag}."
        if event.detail == Cause.SIMD_BARRIER_ONLY:
            return f"A simdgroup_barrier orders only one SIMD group: use threadgroup_barrier({flag})."
        is_plain, overwrites = max(event.kind, event.other_kind) <= Kind.WRITE, self._overwrites(event)
        if overwrites and subject.region and (fix := self._indexing_fix(event, subject, overwrites)):
            return fix
        combine = "a reduction" if subject.image else "atomics"
        second = f"write to a second {'texture' if subject.image else 'array'}"
        has_barriers = BARRIER in self.run.program.facts.sync_kinds
        adding = f" If the threads add to one element, use {combine} instead." if overwrites else ""
        if event.detail == Cause.NO_FENCE:
            return (
                "An atomic hands data to another group only if that was written first, and then a fence or a "
                f"threadgroup_barrier({flag}) passed. Add one before the atomic, or use two dispatches.{adding}"
            )
        if event.detail == Cause.OTHER_GROUP and has_barriers:
            old_values = f" If the old values are wanted, {second}." if is_plain else ""
            return "A barrier orders only its own threadgroup, and none spans groups: use two dispatches." + (
                adding or old_values
            )
        if event.detail == Cause.OTHER_GROUP and not is_plain:
            return "Nothing orders the groups of a dispatch: set it, or read the total, in another dispatch."
        if has_barriers or not subject.region or not is_plain:
            return (
                f"Put threadgroup_barrier({flag}) between the two. {self._where_barrier_goes(event)}{adding}"
            )
        if overwrites:
            return (
                f"Give each thread elements of its own, or combine their values with {combine}. Steps that "
                "must follow one another need a dispatch each."
            )
        return (
            f"{name_of(subject)} is updated in place while other threads read it: {second}. If the new "
            "values are wanted, read them in a later dispatch."
        )

    def _overwrites(self, event: Event) -> int:
        """How often a write at either of its lines raced with another write."""
        return sum(
            other.overwrites
            for other in self.run.events
            if (other.mistake, other.object) == (Mistake.RACE, event.object)
            and {other.place, other.other_place} <= {event.place, event.other_place}
        )

    def _indexing_fix(self, event: Event, subject: Subject, overwrites: int) -> str | None:
        written = (subject.record.high - subject.record.low) // subject.record.element
        if written > LOOP_WRITES and overwrites >= (self.grid.thread_count - 1) * written:
            return (
                "Every thread writes every element, as when each runs the whole loop: replace the loop over "
                "the elements with an index from [[thread_position_in_grid]], or dispatch one thread."
            )
        width = self._row_width(event, subject)
        if not width:
            return None
        if self.grid.threads[:2] == (length_of(subject) // width, width):
            return self.swapped_fix()
        return (
            f"The rows are {width} wide, but the grid is {extent(self.grid.threads, self.axes)}, so threads "
            "past the end of a row write into the next: return early from them, or pass the exact size "
            "as threads=."
        )

    def _row_width(self, event: Event, subject: Subject) -> int:
        """Where the element is `y * width + x` for both threads, though they are in different rows. Else 0."""
        positions = (
            self.position(event.group, event.thread),
            self.position(event.other_group, event.other_thread),
        )
        (y, x), (next_y, next_x) = sorted((y, x) for x, y, _ in positions)
        if subject.image or y == next_y or x <= next_x:
            return 0
        width, rest = divmod(x - next_x, next_y - y)
        index = event.offset // subject.record.element
        return width if not rest and any(index // each == y * width + x for each in range(1, 5)) else 0

    def _where_barrier_goes(self, event: Event) -> str:
        places = self.run.program.facts.tables.places
        first, last = sorted((places[event.place], places[event.other_place]))
        if event.last_barrier and places[0] <= first < places[event.last_barrier] < last:
            return (
                f"Both come after the barrier at {self.line(event.last_barrier)}, so they meet from one turn "
                "of a loop to the next: it belongs at the end of the loop's body."
            )
        return "One is needed after writes that other threads read, and another before that memory is reused."
