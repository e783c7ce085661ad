"""Renders a profile as HTML. It has no script, which notebooks would strip, and every name in it is escaped."""

import html
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import Template

from .summary import Summary
from .timeline import Event, timeline
from .units import duration, printable

_MAX_ROWS = 24
_MAX_BARS = 4000  # on one track; beyond that, neighbours share one
_PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Metalloid profile</title>
<style>@media (prefers-color-scheme: dark) { body { background: #14181d; } }</style>
"""


def page(summary: Summary) -> str:
    return f"{_PAGE}{fragment(summary)}</html>\n"


def fragment(summary: Summary) -> str:
    tracks, seconds = timeline(summary.ledger), summary.seconds
    categories = dict.fromkeys(event.category for events in tracks.values() for event in events)
    compiles = sorted(summary.compiles, key=lambda each: -each.seconds)[:_MAX_ROWS]
    compile_rows = [["what", "time"], *([each.name, duration(each.seconds)] for each in compiles)]
    tables = {
        "On the device": summary.usage_rows(_MAX_ROWS),
        "Each submission": summary.stage_rows(),
        "Compiling": compile_rows if compiles else [],
    }
    return Template(_resource("page.html")).substitute(
        style=_resource("page.css"),
        heading=_text(summary.heading()),
        finding=_text(summary.verdict.finding),
        next_step=_text(summary.verdict.next_step),
        breakdown="".join(_breakdown(summary)),
        legend=" ".join(f'<b><i class="{category}"></i>{category}</b>' for category in categories),
        track_names="".join(f"<div>{_text(f'{track.owner}: {track.name}')}</div>" for track in tracks),
        axis="".join(_ticks(seconds)),
        tracks="\n".join(f"<div>{''.join(_bars(events, seconds))}</div>" for events in tracks.values()),
        tables="\n".join(_table(title, rows) for title, rows in tables.items() if rows),
        notes="<br>".join(map(_text, summary.notes())),
    )


def _resource(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _text(text: str) -> str:
    return html.escape(printable(text))


def _breakdown(summary: Summary) -> Iterator[str]:
    causes = summary.breakdown()
    longest = max(causes.values()) or 1.0
    for label, seconds in causes.items():
        bar = (
            f'<div class="{label.split()[0]}" style="width:{seconds / longest:.2%}"></div>' if seconds else ""
        )
        yield f"<tr><td>{label}</td><td>{duration(seconds)}</td><td>{bar}</td></tr>"


def _table(title: str, rows: Sequence[Sequence[str]]) -> str:
    lines = (
        "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in row)
        for row, tag in zip(rows, ["th", *["td"] * len(rows)], strict=False)
    )
    return f'<h2>{title}</h2><div class="wide"><table><tr>{"</tr><tr>".join(lines)}</tr></table></div>'


def _ticks(seconds: float) -> Iterator[str]:
    """Round times, each shown from the zoom at which there is room for it."""
    if seconds <= 0:
        return
    power = 10 ** math.floor(math.log10(seconds / 8))
    step = next(power * factor for factor in (1, 2, 5, 10) if seconds / (power * factor) <= 8) / 100
    unit, name = (1.0, "s") if seconds >= 2 else (1e-3, "ms") if seconds >= 2e-3 else (1e-6, "us")
    for number in range(math.ceil(seconds / step)):
        zoom = 100 if number % 10 else 10 if number % 100 else 1
        left = number * step / seconds
        yield f'<span class="from{zoom}" style="left:{left:.4%}">{number * step / unit:g} {name}</span>'


def _bars(events: Sequence[Event], seconds: float) -> Iterator[str]:
    finest = 0.0 if len(events) <= _MAX_BARS else 2 * (events[-1].end - events[0].start) / _MAX_BARS
    group: list[Event] = []
    for event in events:
        if group and event.end - group[0].start >= finest:
            yield _bar(group, seconds)
            group = []
        group.append(event)
    if group:
        yield _bar(group, seconds)


def _bar(group: Sequence[Event], seconds: float) -> str:
    spent: Counter[tuple[str, str]] = Counter()
    for event in group:
        spent[event.category, event.name] += round((event.end - event.start) * 1e9)
    category, name = spent.most_common(1)[0][0]
    label = _text(name if len(group) == 1 else f"{len(group):,} events, mostly {name}")
    left, width = group[0].start / seconds, (group[-1].end - group[0].start) / seconds
    return (
        f'<span class="{category}" style="left:{left:.4%};width:{width:.4%}" '
        f'title="{label}: {duration(spent.total() * 1e-9)}">{label if width > 2e-4 else ""}</span>'
    )
