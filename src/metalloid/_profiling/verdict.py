"""Gives a profile's verdict: what took the most time, and what to try next."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from metalloid._arguments.wording import counted

from .units import duration, printable, rate

if TYPE_CHECKING:
    from .results import Usage
    from .summary import Summary

_NEAR_COPY_RATE = 0.6
_SHORT_LAUNCH_SECONDS = 4e-6
# The time outside Metalloid must be far more than profiling itself, or a busy machine, would explain.
_PYTHON_SHARE, _PYTHON_SECONDS, _PYTHON_SECONDS_PER_EVENT = 0.9, 0.05, 2e-4


class Verdict(NamedTuple):
    cause: str | None
    finding: str
    next_step: str

    def __str__(self) -> str:
        return f"{self.finding}\nNext: {self.next_step}"


def judge(summary: Summary) -> Verdict:
    cause, seconds = max(summary.causes.items(), key=lambda item: item[1])
    if not seconds:
        return Verdict(None, "Nothing ran.", "call a kernel or run a graph inside the block.")
    if _is_mostly_python(summary):
        return Verdict(
            "python",
            f"Bound by other Python: {duration(summary.other_seconds)} went by "
            "outside kernels, calls, copies and compiles.",
            "find the slow part with cProfile, or put mt.profile() around the device's work alone.",
        )
    judges = {
        "dispatch": _dispatch,
        "waiting": _waiting,
        "copies": _copies,
        "compiling": _compiling,
        "kernel": _kernel,
    }
    return Verdict(cause, *judges[cause](summary, duration(seconds)))


def _is_mostly_python(summary: Summary) -> bool:
    events = summary.submission_count + summary.ledger.counts["wait"]
    least = max(_PYTHON_SHARE * summary.seconds, _PYTHON_SECONDS + events * _PYTHON_SECONDS_PER_EVENT)
    return summary.other_seconds - summary.ledger.overhead > least


def _dispatch(summary: Summary, spent: str) -> tuple[str, str]:
    ledger = summary.ledger
    if ledger.causes["replay dispatch"] > ledger.causes["dispatch"]:
        return (
            f"Bound by dispatch: {spent} went to starting {counted(ledger.counts['replay'], 'replay')}.",
            "record more in one graph, and call graph.run(repeat=n) once in place of a loop.",
        )
    count = sum(ledger.counts[kind] for kind in ("call", "fill", "copy"))
    return (
        f"Bound by dispatch: {spent} went to the fixed cost of {counted(count, 'small call')}.",
        "record them once with `with dev.record() as graph:`, and replay them with graph.run(repeat=n).",
    )


def _waiting(summary: Summary, spent: str) -> tuple[str, str]:
    return (
        f"Bound by waiting: {spent} went to the round trips of {counted(summary.ledger.counts['wait'], 'wait')}.",
        "submit more work for each wait. dev.wait(), .numpy() and a NumPy argument that is written all wait.",
    )


def _copies(summary: Summary, spent: str) -> tuple[str, str]:
    longest = next(iter(summary.copies.values()))
    moved = sum(usage.bytes or 0 for usage in summary.copies.values())
    finding = f"Bound by copies: {spent} went to moving {moved:,} bytes, led by [{longest.name}]."
    if longest.name.startswith(("write", "read")):
        return (
            finding,
            "keep the data on the device: make arrays once with dev.array(), and read them at the end.",
        )
    return finding, "swap arrays instead of copying them, and let the kernel that first uses one fill it."


def _compiling(summary: Summary, spent: str) -> tuple[str, str]:
    longest = max(summary.compiles, key=lambda each: each.seconds)
    finding = (
        f"Bound by compiling: {spent}, of which {duration(longest.seconds)} for {printable(longest.name)}."
    )
    # A whole script always compiles or loads, so what comes second may be what its author came for.
    others = {cause: seconds for cause, seconds in summary.causes.items() if cause != "compiling" and seconds}
    if others:
        second = max(others, key=others.__getitem__)
        finding += f" Second: {'kernels' if second == 'kernel' else second}, {duration(others[second])}."
    return (
        finding,
        "make libraries and graphs once and keep them. To time the work itself, run it once before the profile.",
    )


def _kernel(summary: Summary, spent: str) -> tuple[str, str]:
    usage = next(iter(summary.kernels.values()), None)
    unsplit = summary.ledger.causes["unsplit replays"]
    if usage is None or unsplit > usage._tally.seconds:
        if len(summary.kernels) == 1 and usage:
            finding = f"Bound by one kernel: replays of {printable(usage.name)} took {duration(unsplit)}."
        else:
            finding = (
                f"Bound by the kernels in replays: {duration(unsplit)}, which this device does not split up."
            )
        return finding, "profile the same calls without recording them, to see each kernel's own time."
    seconds = usage._tally.seconds
    share = seconds / (unsplit + sum(tally.seconds for tally in summary.ledger.tallies.values()))
    name = printable(usage.name)
    subject = f"one kernel: {name}" if share >= 0.5 else f"kernels: the longest, {name},"
    return f"Bound by {subject} took {duration(seconds)}, {share:.0%} of the device's time.", _advice_for(
        usage
    )


def _advice_for(usage: Usage) -> str:
    if usage._tally.replayed_seconds and (usage.median or 0) < _SHORT_LAUNCH_SECONDS:
        return "its launches are short, so give each more work. graph.explain() says what keeps them from merging."
    moved = usage.bytes_per_second
    if moved and (copied := usage.copy_rate) and moved > _NEAR_COPY_RATE * copied:
        return (
            f"it moves {rate(moved)} where a copy moves {rate(copied)}, so move fewer bytes: "
            "use narrower types, or fuse it with the next kernel."
        )
    return "run `metalloid check` for idle threads and contended atomics, then try changes with mt.compare()."
