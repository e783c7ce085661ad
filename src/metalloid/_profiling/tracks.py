"""Draws the timeline of a profile's page, so that it can be read without zooming.

Each of the slowest kernels has a row of its own, named in the margin. Long pauses, such as those for compiling, are
shortened. Events that are too narrow to see share a bar, whose height is the part of its time that they took.
"""

import html
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from .timeline import Event, Track
from .units import duration, printable

_MAX_BARS = 4000  # of the zoomed views, on all the rows of a track; beyond that, neighbours share one
_OVERVIEW_BARS = 160
_CHARACTERS = 100  # that fit across the timeline at 1×, in a narrow window
_MAX_PAUSES = 12
_LONG_PAUSE, _SHORTENED = 0.15, 0.04  # as parts of the time that is left
_ZOOMS = (1, 10, 100)


def escaped(text: str) -> str:
    return html.escape(printable(text))


class Drawing:
    """`colours` has the class of each kernel that gets a row."""

    def __init__(
        self, tracks: Mapping[Track, list[Event]], seconds: float, colours: Mapping[str, str]
    ) -> None:
        self._tracks, self._colours = tracks, colours
        self.pauses = _long_pauses([event for events in tracks.values() for event in events], seconds)
        self._busy = max(seconds - sum(end - start for start, end in self.pauses), 1e-9)
        self._times = [0.0, *(time for pause in self.pauses for time in pause), max(seconds, 1e-9)]
        widths = np.diff(self._times)
        widths[1::2] = _SHORTENED * self._busy
        self._places = np.cumsum([0, *widths]) / widths.sum()

    def _place(self, time: float) -> float:
        return float(np.interp(time, self._times, self._places))

    def rows(self) -> Iterator[tuple[str, str]]:
        """Each one's label and bars."""
        for track, events in self._tracks.items():
            by_kernel: dict[str, list[Event]] = defaultdict(list)
            for event in events:
                by_kernel[
                    event.name if event.category == "kernel" and event.name in self._colours else ""
                ].append(event)
            rest = "copies" if all(event.category == "copy" for event in by_kernel[""]) else "other work"
            for name in (name for name in (*self._colours, "") if by_kernel[name]):
                own, label = by_kernel[name], name or (rest if track.name == "work" else track.name)
                most = _MAX_BARS * len(own) // len(events) + 1
                finest = 0.0 if len(events) <= _MAX_BARS else 2 / most
                bars = (
                    *self._bars(own, 1 / _OVERVIEW_BARS, _ZOOMS[:1]),
                    *self._bars(own, finest, _ZOOMS[1:]),
                )
                yield escaped(f"{track.owner}: {label}"), "".join(bars)

    def _bars(self, events: Sequence[Event], finest: float, zooms: Sequence[int]) -> Iterator[str]:
        lefts, rights = (
            np.interp(times, self._times, self._places).tolist()
            for times in zip(*((event.start, event.end) for event in events), strict=True)
        )
        yield f'<div class="{"only1" if 1 in zooms else "from10"}">'
        first = 0
        for index in range(1, len(events) + 1):
            if index == len(events) or rights[index] - lefts[first] >= finest:
                yield self._bar(events[first:index], lefts[first], rights[index - 1] - lefts[first], zooms)
                first = index
        yield "</div>"

    def _bar(self, group: Sequence[Event], left: float, width: float, zooms: Sequence[int]) -> str:
        spent: Counter[tuple[str, str]] = Counter()
        for event in group:
            spent[event.category, event.name] += round((event.end - event.start) * 1e9)
        (category, name), seconds = spent.most_common(1)[0][0], spent.total() * 1e-9
        label = name if len(group) == 1 else f"{len(group):,} events, mostly {name}"
        style = f"left:{left:.4%};width:{width:.4%}"
        if len(group) > 1:
            style += f";height:{min(1, max(0.15, seconds / (group[-1].end - group[0].start or 1))):.0%}"
        # A label is shown whole or not at all.
        zoom = next(
            (each for each in zooms if len(group) == 1 and len(label) < each * width * _CHARACTERS), None
        )
        text = f'<b class="from{zoom}">{escaped(label)}</b>' if zoom else ""
        colour = self._colours.get(name, category) if category == "kernel" else category
        return f'<span class="{colour}" style="{style}" title="{escaped(label)}: {duration(seconds)}">{text}</span>'

    def axis(self) -> Iterator[str]:
        """Round times, each shown from the zoom at which there is room for it, and the pauses."""
        power = 10 ** math.floor(math.log10(self._busy / 6))
        step = next(power * factor for factor in (1, 2, 5, 10) if self._busy / (power * factor) <= 6) / 100
        last = self._times[-1]
        unit, name = (1.0, "s") if step >= 2e-3 else (1e-3, "ms") if last >= 2e-3 else (1e-6, "us")
        for number, (start, end) in enumerate(pairwise(self._times)):
            if number % 2:
                left, right = self._place(start), self._place(end)
                style = f"left:{left:.4%};width:{right - left:.4%}"
                yield f'<span class="pause" style="{style}" title="a pause of {duration(end - start)}"></span>'
                continue
            for tick in range(math.ceil(start / step), math.ceil(end / step)):
                zoom, left = 100 if tick % 10 else 10 if tick % 100 else 1, self._place(tick * step)
                label = f"{tick * step / unit:.10g} {name}"
                while zoom in _ZOOMS and len(label) > zoom * (self._place(end) - left) * _CHARACTERS:
                    zoom *= 10
                if zoom in _ZOOMS:
                    yield f'<span class="from{zoom}" style="left:{left:.4%}">{label}</span>'


def _long_pauses(events: Sequence[Event], seconds: float) -> list[tuple[float, float]]:
    """In order. In a pause nothing is submitted, run or waited for."""
    gaps, reached = [], 0.0
    for event in sorted(event[:2] for event in events if event.category != "compile"):
        gaps.append((reached, max(reached, event[0])))
        reached = max(reached, event[1])
    longest = sorted(
        [*gaps, (reached, max(seconds, reached))] if gaps else [], key=lambda gap: gap[0] - gap[1]
    )
    pauses = []
    for start, end in longest[:_MAX_PAUSES]:
        if end - start > _LONG_PAUSE * seconds > 0 and end - start < seconds:
            pauses.append((start, end))
            seconds -= end - start
    return sorted(pauses)
