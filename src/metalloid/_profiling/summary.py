"""Sorts and words the figures of a finished profile once, for the table, the HTML page and `Profile` to share."""

from __future__ import annotations

from functools import cached_property

from metalloid._arguments.wording import counted

from .ledger import MAX_EVENTS, Ledger
from .results import Compile, Usage
from .sample import median_and_spread
from .units import duration, printable, rate
from .verdict import Verdict, judge

STAGES = ("encode", "submit", "queue", "gpu", "wake")
_COPIES = ("write", "read", "copy", "fill")
_NOTED_KERNELS = 8  # those of the table, since counting bytes takes time


class Summary:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.seconds = ledger.ended - ledger.began
        self.submission_count = sum(ledger.counts[kind] for kind in ("call", "replay", *_COPIES))
        self.clock_error = ledger.clock_error
        self.compiles = [Compile(span.name, span.end - span.start) for span in ledger.compiles]
        self.kernels, self.copies = self._usages(kernels=True), self._usages(kernels=False)

    def _usages(self, *, kernels: bool) -> dict[str, Usage]:
        """A name that ran on several devices is plain only for the first, since their times do not add up."""
        found: dict[str, Usage] = {}
        for (device, _, name), tally in self.ledger.tallies.items():
            if tally.is_kernel == kernels:
                name = f"{name} on {device}" if name in found else name
                found[name] = Usage(name, tally)
        return dict(sorted(found.items(), key=lambda item: -item[1]._tally.seconds))

    @cached_property
    def verdict(self) -> Verdict:
        return judge(self)

    @cached_property
    def causes(self) -> dict[str, float]:
        """The seconds that each held the work up for."""
        blamed, tallies = self.ledger.causes, self.ledger.tallies.values()
        in_kernels = sum(tally.replayed_seconds for tally in tallies if tally.is_kernel)
        in_copies = sum(tally.replayed_seconds for tally in tallies if not tally.is_kernel)
        return {
            "kernel": blamed["kernels"] + blamed["unsplit replays"] + in_kernels,
            "dispatch": blamed["dispatch"] + blamed["replay dispatch"],
            "waiting": blamed["waiting"],
            "copies": blamed["copies"] + in_copies,
            "compiling": self.ledger.stages.get("compile", 0.0),
        }

    def breakdown(self) -> dict[str, float]:
        """The causes, and what is left of the block. With threads or several devices they may overlap."""
        named = {"kernels" if cause == "kernel" else cause: seconds for cause, seconds in self.causes.items()}
        return {**named, "other Python and profiling": self.other_seconds}

    @property
    def other_seconds(self) -> float:
        return max(self.seconds - sum(self.causes.values()), 0.0)

    def heading(self) -> str:
        counts = self.ledger.counts
        copies = sum(usage.count for usage in self.copies.values())  # those of replays too
        parts = [
            counted(counts["call"], "call"),
            counted(counts["replay"], "replay"),
            "1 copy" if copies == 1 else f"{copies:,} copies",
            counted(counts["wait"], "wait"),
            counted(counts["compile"], "compile step"),
        ]
        where = f" on {', '.join(self.ledger.stopwatches)}" if self.ledger.stopwatches else ""
        return f"{duration(self.seconds)}{where}: {', '.join(parts)}"

    @cached_property
    def usages(self) -> list[Usage]:
        """Kernels and copies together, with the longest total first."""
        return sorted([*self.kernels.values(), *self.copies.values()], key=lambda each: -each._tally.seconds)

    def usage_rows(self, most: int) -> list[list[str]]:
        """With a heading; empty if nothing ran."""
        usages = self.usages
        rows = [["kernel or [copy]", "count", "gpu total", "median", "spread", "rate", "copy rate"]]
        for usage in usages[:most]:
            name = printable(usage.name) if usage._tally.is_kernel else f"[{usage.name}]"
            times = map(duration, (usage.gpu, usage.median, usage.spread))
            moved = usage.bytes_per_second
            rates = map(rate, (moved, usage.copy_rate if moved else None))
            rows.append([name, f"{usage.count:,}", *times, *rates])
        if len(usages) > most:
            rest = usages[most:]
            total = None if any(each.gpu is None for each in rest) else sum(each.gpu or 0 for each in rest)
            count = sum(each.count for each in rest)
            rows.append([f"{len(rest):,} more", f"{count:,}", duration(total), "", "", "", ""])
        return rows if usages else []

    def stage_rows(self) -> list[list[str]]:
        """Queue times overlap, so their total would mean nothing."""
        rows = [["median of each", *STAGES]]
        groups = {"call": ("call",), "replay": ("replay",), "copy": _COPIES}
        for device in self.ledger.stopwatches:
            for label, kinds in groups.items():
                found = [
                    each for each in self.ledger.submissions if each.kind in kinds and each.device == device
                ]
                figures = (
                    [s for each in found if (s := getattr(each, stage)) is not None] for stage in STAGES
                )
                medians = [duration(median_and_spread(values)[0] if values else None) for values in figures]
                if found:
                    rows.append([f"{label} on {device}", *medians])
        return rows if len(rows) > 1 else []

    def notes(self) -> list[str]:
        notes = []
        if self.ledger.stopwatches:
            floor = max(each.floor for each in self.ledger.stopwatches.values())
            empty = f"; an empty kernel shows as {duration(floor)}" if floor else ""
            notes.append(
                f"Clocks agree within {duration(self.clock_error)}{empty}; "
                f"profiling took at least {duration(self.ledger.overhead)} of the host's time."
            )
        if any(each.backend.checking for each in self.ledger.stopwatches.values()):
            notes.append("The checker's times are mostly those of checking. Profile on another device.")
        if any(_beats_a_copy(usage) for usage in list(self.kernels.values())[:_NOTED_KERNELS]):
            notes.append(
                "The copy rate is of one large copy. Data in a cache, or more CPU cores, can beat it."
            )
        if self.ledger.omitted:
            notes.append(
                f"Totals cover everything. Single events are kept up to {MAX_EVENTS:,} of a sort, "
                f"which leaves out {self.ledger.omitted:,}."
            )
        return notes


def _beats_a_copy(usage: Usage) -> bool:
    moved = usage.bytes_per_second
    return bool(moved and usage.copy_rate and moved > usage.copy_rate)
