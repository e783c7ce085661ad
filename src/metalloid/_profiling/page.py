"""Renders a profile as HTML. It has no script, which notebooks would strip, and every name in it is escaped."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from string import Template

from metalloid._arguments.wording import counted
from metalloid._errors import Error

from .ledger import MAX_GRAPHS
from .summary import Summary
from .timeline import timeline
from .tracks import Drawing, escaped
from .units import duration

_MAX_ROWS = 24
_MAX_LISTINGS = 3
_COLOURS = 10  # as in page.css
_LEGEND = {"pause": "pause, shortened"}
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
    tracks = timeline(summary.ledger)
    slowest = list(dict.fromkeys(usage._tally.name for usage in summary.kernels.values()))[:_COLOURS]
    colours = {name: f"kernel{number}" for number, name in enumerate(slowest)}
    drawing = Drawing(tracks, summary.seconds, colours)
    rows = list(drawing.rows())
    events = (event for events in tracks.values() for event in events)
    categories = dict.fromkeys(each.category for each in events if each.category != "kernel")
    categories |= {"pause": None} if drawing.pauses else {}
    compiles = sorted(summary.compiles, key=lambda each: -each.seconds)[:_MAX_ROWS]
    compile_rows = [["what", "time"], *([each.name, duration(each.seconds)] for each in compiles)]
    sections = (
        *_slowest_lines(summary),
        *_graphs(summary),
        _table("Each submission", summary.stage_rows()),
        _table("Compiling", compile_rows if compiles else []),
    )
    return Template(_resource("page.html")).substitute(
        style=_resource("page.css"),
        heading=escaped(summary.heading()),
        finding=escaped(summary.verdict.finding),
        next_step=escaped(summary.verdict.next_step),
        breakdown="".join(_breakdown(summary)),
        usages=_table("On the device", summary.usage_rows(_MAX_ROWS), _usage_bars(summary, colours)),
        legend=" ".join(f'<b><i class="{each}"></i>{_LEGEND.get(each, each)}</b>' for each in categories),
        track_names="".join(f'<div title="{label}">{label}</div>' for label, _ in rows),
        axis="".join(drawing.axis()),
        tracks="\n".join(f"<div>{bars}</div>" for _, bars in rows),
        sections="\n".join(sections),
        notes="<br>".join(map(escaped, summary.notes())),
    )


def _resource(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _bar(colour: str, share: float) -> str:
    return f'<div class="bar {colour}" style="width:{share:.2%}"></div>' if share else ""


def _breakdown(summary: Summary) -> Iterator[str]:
    causes = summary.breakdown()
    longest = max(causes.values()) or 1.0
    for label, seconds in causes.items():
        bar = _bar(label.split()[0], seconds / longest)
        yield f"<tr><td>{label}</td><td>{duration(seconds)}</td><td>{bar}</td></tr>"


def _usage_bars(summary: Summary, colours: Mapping[str, str]) -> list[str]:
    tallies = [usage._tally for usage in summary.usages[:_MAX_ROWS]]
    longest = max((tally.seconds for tally in tallies), default=0.0) or 1.0
    return [
        _bar(colours.get(each.name, "kernel") if each.is_kernel else "copy", each.seconds / longest)
        for each in tallies
    ]


def _table(title: str, rows: Sequence[Sequence[str]], bars: Sequence[str] = ()) -> str:
    """The first row is the heading. Any bars come after the names."""
    lines = []
    for number, row in enumerate(rows):
        tag = "td" if number else "th"
        cells = [f"<{tag}>{escaped(cell)}</{tag}>" for cell in row]
        if bars:
            cells.insert(
                1, f'<{tag} class="bars">{"".join(bars[number - 1 : number]) if number else ""}</{tag}>'
            )
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return f'<h2>{title}</h2><div class="wide"><table>{"".join(lines)}</table></div>' if rows else ""


def _slowest_lines(summary: Summary) -> Iterator[str]:
    """Of each of its kernels, if the slowest launch is a merged one."""
    from metalloid._backends.line_costs import line_costs

    slowest = next((usage for usage in summary.kernels.values() if usage._tally.entries), None)
    for entry in slowest._tally.entries[:_MAX_LISTINGS] if slowest else ():
        assert slowest
        yield f"<h2>Instructions by line: {escaped(entry.signature.name)}</h2>"
        try:
            costs = line_costs(entry, slowest.device)
        except Error as error:  # a native Metal kernel may use what our compiler lacks
            yield f'<p class="notes">They cannot be counted: {escaped(str(error).splitlines()[0])}</p>'
            continue
        others = "".join(f" {count:,} are {what}." for count, what in costs.elsewhere())
        total = (
            f"{costs.total:,} instructions {escaped(costs.target)}, each counted once however often it runs."
        )
        yield f'<p class="notes">{total}{others}</p>'
        files = list(costs.files())
        most = max((row.instructions for _, rows in files for row in rows), default=0) or 1
        for file, rows in files:
            cells = (
                f"<tr><td>{_bar('kernel0', count / most)}</td><td>{count or ''}</td><td>{number or ''}</td>"
                f"<td>{escaped(text)}</td></tr>"
                for number, count, text in rows
            )
            heading = f"<tr><th></th><th>count</th><th>line</th><th>{escaped(file)}</th></tr>"
            yield f'<div class="source"><table>{heading}{"".join(cells)}</table></div>'


def _graphs(summary: Summary) -> Iterator[str]:
    graphs = summary.ledger.graphs
    if graphs:
        yield "<h2>Graphs</h2>"
    for number, (text, runs) in enumerate(graphs.items(), 1):
        lines = (text or f"Only the first {MAX_GRAPHS} graphs are explained.").split("\n")
        title, shown = f"Graph {number}" if text else "The others", "\n".join(map(escaped, lines))
        yield (
            f"<details{' open' * (len(lines) <= _MAX_ROWS)}><summary>{title}: {counted(runs, 'run')}</summary>"
            f"<pre>{shown}</pre></details>"
        )
