"""Turns the run time's events into findings, each with the likely cause and the fix."""

from __future__ import annotations

import struct
from itertools import product
from math import prod

from metalloid._findings import Checking
from metalloid._util import align_up

from .objects import Subject
from .promises import BrokenPromises
from .racing import Races
from .records import Event, Mistake, Space
from .runner import Run
from .tables import FAST_FUNCTIONS
from .values import WrongValues
from .wording import VERBS, Wording, extent, length_of, name_of, plural

_INACTIVE_LANES = (  # by the event's detail
    (
        "the group has no such thread",
        "Make each group a multiple of 32 threads, the spare ones with a neutral value",
    ),
    ("that thread has returned", "Let all 32 lanes run the shuffle, the spare ones with a neutral value"),
    ("that thread is in another branch", "Shuffle before the branch and guard only the use of the value"),
)
_FAST_FAILURES = {
    "tanh": "Apple's fast tanh divides two values of exp(2x), which overflow above 44, and gives NaN",
    "pow": "Apple's fast pow is exp2(y * log2(x)), which is NaN for a negative base",
    "powr": "Apple's fast powr is exp2(y * log2(x)), which is NaN for a negative base",
    "atan2": "Apple's fast atan2 is undefined where either argument is 0",
}


def diagnose(run: Run, checking: Checking) -> None:
    if run.events:
        WrongValues(run, checking).report_all()  # first, since they may be the cause of the others
        _Diagnoses(run, checking).report_all()
        BrokenPromises(run, checking).report_all()


class _Diagnoses(Wording):
    def report_all(self) -> None:
        races = [event for event in self.run.events if event.mistake == Mistake.RACE]
        raced = {(event.object, place) for event in races for place in (event.place, event.other_place)}
        overrun = {event.place for event in self.run.events if event.mistake == Mistake.OUT_OF_BOUNDS}
        wordings = {
            Mistake.OUT_OF_BOUNDS: ("out-of-bounds", self._out_of_bounds),
            Mistake.PAST_MEMBER: ("out-of-bounds", self._past_member),
            Mistake.BAD_CALL: ("out-of-bounds", self._bad_call),
            Mistake.MISALIGNED: ("misaligned", self._misaligned),
            Mistake.UNINITIALISED: ("uninitialized", self._uninitialised),
            Mistake.ENDLESS_LOOP: ("timeout", self._timeout),
            Mistake.DEEP_RECURSION: ("timeout", self._timeout),
            Mistake.SKIPPED_BARRIER: ("barrier-divergence", self._skipped_barrier),
            Mistake.FAST_MATH: ("fast-math", self._fast_math),
        }
        for event in self.run.events:
            # A read that only came too early for its write is a race, and no more.
            is_early = event.mistake == Mistake.UNINITIALISED and (event.object, event.place) in raced
            is_told = event.mistake == Mistake.PAST_MEMBER and event.place in overrun
            if event.mistake == Mistake.RACE:
                Races(self.run, self.checking).report_race(event)
            elif event.mistake in wordings and not is_early and not is_told:
                kind, word = wordings[event.mistake]
                name = self._subject(event).root.name if event.object >= 0 else ""
                self.report(kind, event.place, word(event), (name, event.other_place), event.count)
        self._report_inactive_lanes()

    def _subject(self, event: Event) -> Subject:
        subject: Subject = self.run.subjects[event.object]
        return subject

    def _act(self, event: Event) -> str:
        return f"{self.who(event)} {VERBS[event.kind]} {self.element(self._subject(event), event.offset)}"

    def _out_of_bounds(self, event: Event) -> str:
        if event.object < 0 or self._is_null(event):
            address = (event.offset + (self._subject(event).record.base if event.object >= 0 else 0)) % 2**64
            target = "through a null pointer" if address < 4096 else f"at address {address:#x}"
            return (
                f"{self.who(event)} {VERBS[event.kind]} {target}, which is in none of the kernel's "
                "arguments or variables.\n"
                "Set the pointer before it is used, and check what is added to it."
            )
        subject = self._subject(event)
        if not event.detail:
            return f"{self._act(event)}, which is constant.\nCopy it to a variable, or pass a device buffer."
        length = length_of(subject)
        if length == 1 and (inside := self._inside_one_element(event, subject)):
            return f"{self.who(event)} {VERBS[event.kind]} {inside}.\nGuard or clamp the index."
        is_partly = 0 <= event.offset < length * subject.record.element
        reach = f" and on for {event.size} bytes" if is_partly else ""
        return f"{self._act(event)}{reach}, but there {_are(length)}.\n{self._bounds_fix(event, subject, length)}"

    def _inside_one_element(self, event: Event, subject: Subject) -> str | None:
        """For a single struct or vector, where the index at fault is that of a member or a component."""
        for other in self.run.events:
            if other.mistake == Mistake.PAST_MEMBER and other.place == event.place:
                return (
                    f"element {other.offset} of an array in {name_of(subject)}, but there {_are(other.size)}"
                )
        if subject.root.kind == "local" and not subject.root.name:
            return f"byte {event.offset} of {name_of(subject)}, which has only {subject.root.size} bytes"
        return None

    def _past_member(self, event: Event) -> str:
        return (
            f"{self.who(event)} uses element {event.offset} of an array in a struct, but there "
            f"{_are(event.size)}: it lands in what lies beside the array.\n"
            "Guard or clamp the index, or make the array longer."
        )

    def _is_null(self, event: Event) -> bool:
        record = self._subject(event).record
        return bool(record.space != Space.LOCAL and 0 <= event.offset + record.base < 4096)

    def _bounds_fix(self, event: Event, subject: Subject, length: int) -> str:
        name, threads, kind = name_of(subject), self.grid.thread_count, subject.root.kind
        index = event.offset // subject.record.element
        wraps = (each for each in self.run.events if each.mistake == Mistake.WRAPPED_INTEGER)
        if wrap := next(
            (each for each in wraps if (each.place, each.object) == (event.place, event.object)), None
        ):
            at = self.line(self.run.program.facts.tables.operations[wrap.other_place - 1].place)
            return f"The index overflowed at {at}: compute it in a wider type. A guard or a clamp would hide that."
        if index < 0 or 2**32 - 2**20 <= index < 2**32:
            return "The index has gone below 0: guard the first elements, or clamp it."
        if kind == "value":
            return f"{name} was given a single value: pass an array, or guard the index."
        if kind == "scratch":
            return (
                f"Pass a larger count for {name}, or use a smaller group_size than {prod(self.grid.group)}."
            )
        if kind == "threadgroup":
            return (
                f"Make it longer, guard the index, or use a smaller group_size than {prod(self.grid.group)}."
            )
        if kind != "buffer":
            return "Guard or clamp the index, or make the array longer."
        grid = extent(self.grid.threads, self.axes)
        if self._looks_swapped(event, subject, length):
            return self.swapped_fix()
        stride = event.farthest // threads + 1  # bytes for each thread, had they all fitted
        if threads > 4 and 3 * align_up(stride, 4) * threads == 4 * subject.record.size and stride > 4:
            return (
                "The kernel steps through 4 numbers for each 3 that the array has. A float3 takes the room of "
                "a float4: for 3 numbers a row, use a packed type such as packed_float3."
            )
        if self._looks_rounded_up(event, length):
            return (
                f"The grid was rounded up to whole groups, {grid} threads in all: pass the exact count as "
                "threads=, or return early from the threads past the end."
            )
        if threads > length:
            count = "pass the count of threads as threads=, not groups="
            return (
                f"The grid has {threads:,} threads, more than that: "
                f"{count if self.grid.is_counted_in_groups else 'make it smaller'}, return early from the "
                "threads past the end, or pass a longer array."
            )
        return "Guard or clamp the index, or pass a longer array."

    def _looks_swapped(self, event: Event, subject: Subject, length: int) -> bool:
        """Then the longer side has been multiplied by itself. Either may have been rounded up."""
        short, long = sorted(self.grid.threads[:2])
        farthest, slack = event.farthest // subject.record.element, max(self.grid.group)
        if short == 1:
            return False
        # `each` is the number of elements for a thread.
        for side, each in product(range(max(long - slack, 1), long + 1), range(1, 5)):
            other, rest = divmod(length, side * each)
            if not rest and other < side and farthest // each == (side - 1) * side + other - 1:
                return True
        # A stencil reaches a little further, and so does a grid without a guard.
        each = max(1, round(length / self.grid.thread_count))
        is_near_square = (long - slack) ** 2 <= farthest // each <= long * (long + 2)
        is_past_grid = farthest // each > self.grid.thread_count + 2 * long
        return bool(is_near_square and is_past_grid)

    def _looks_rounded_up(self, event: Event, length: int) -> bool:
        if not self.grid.is_counted_in_groups or event.inner_groups or length % self.grid.thread_count == 0:
            return False
        inside = self.position(event.group, event.thread)[0]
        is_just_over = 0 < self.grid.thread_count - length < self.grid.group[0]
        return self.axes > 1 or is_just_over or bool(event.thread and length % inside == 0)

    def _misaligned(self, event: Event) -> str:
        subject = self._subject(event)
        start = subject.region.offset if subject.region else 0
        view = f", a view that starts at byte {start} of its array" if start % event.detail else ""
        return (
            f"{self._act(event)} as a type that needs an alignment of {event.detail} bytes, but it is at "
            f"byte {event.offset} of {name_of(subject)}{view}.\n"
            "Use a packed type such as packed_float3, which needs only the alignment of its scalars, or "
            "pad the data."
        )

    def _uninitialised(self, event: Event) -> str:
        if self._subject(event).record.space == Space.THREADGROUP:
            return (
                f"{self._act(event)}, which no thread of its group has written.\n"
                "Threadgroup memory starts with any contents: write every element that is read, also in a "
                "partial group, and then pass a barrier."
            )
        return (
            f"{self._act(event)}, which nothing has written.\n"
            "dev.empty leaves any contents: make the array with dev.zeros, or write all of it first."
        )

    def _timeout(self, event: Event) -> str:
        if event.mistake == Mistake.DEEP_RECURSION:
            return (
                f"{self.who(event)} recursed until its stack was full, and the dispatch was stopped.\n"
                "Give the recursion a base case that it reaches, or write it as a loop."
            )
        return (
            f"{self.who(event)} was still here after {self.run.timeout:g} s in which no thread ended, and "
            "the dispatch was stopped.\n"
            "Check the loop's condition: an unsigned counter is never below 0, and a thread must not wait "
            "for another, which may not be running. If the kernel is only slow, raise dev.timeout."
        )

    def _bad_call(self, event: Event) -> str:
        return (
            f"{self.who(event)} jumps to no code of the kernel, and the dispatch was stopped.\n"
            "Set each function pointer before it is called."
        )

    def _skipped_barrier(self, event: Event) -> str:
        instead = f"waits at {self.line(event.detail - 1)}" if event.detail else "has returned"
        return (
            f"{event.size} of the {event.offset} threads of {self.group(event.group)} skip this barrier: "
            f"{self.thread(event.group, event.thread)} waits here, but "
            f"{self.thread(event.group, event.other_thread)} {instead}. Some GPUs then hang.\n"
            "Let every thread reach the barrier, and guard only the work around it."
        )

    def _report_inactive_lanes(self) -> None:
        """The shuffles of an unrolled scan or reduction are one mistake."""
        shuffles = [event for event in self.run.events if event.mistake == Mistake.INACTIVE_LANE]
        if not shuffles:
            return
        first, *others = sorted(shuffles, key=lambda event: self.run.program.facts.tables.places[event.place])
        why, fix = _INACTIVE_LANES[first.detail]
        lines = ", ".join(self.line(event.place) for event in others[:3])
        more = f" and {plural(len(others) - 3, 'more line')}" if len(others) > 3 else ""
        also = f" The same happens at {lines}{more}." if others else ""
        message = (
            f"{self.who(first)}, in lane {first.thread % 32}, shuffles from lane {first.other_thread % 32}, "
            f"which is not active: {why}. The value is undefined.{also}\n"
            f"{fix}, or use a function such as simd_sum, which leaves inactive lanes out."
        )
        self.report("inactive-lane", first.place, message, count=sum(event.count for event in shuffles))

    def _fast_math(self, event: Event) -> str:
        name = FAST_FUNCTIONS[event.other_place]
        arguments = struct.unpack("<2f", struct.pack("<q", event.detail))[
            : 2 if name in ("pow", "powr", "atan2") else 1
        ]
        failure = _FAST_FAILURES.get(name, f"Apple's fast {name} is accurate only near [-pi, pi]")
        return (
            f"{self.who(event)} calls {name}({', '.join(f'{each:g}' for each in arguments)}) with fast "
            f"math. {failure}.\n"
            f'Call precise::{name}, keep the argument in range, or compile with math="safe".'
        )


def _are(length: int) -> str:
    return f"{'is' if length == 1 else 'are'} only {plural(length, 'element')}".replace(",", "")
