"""Renders a profile as the text that `print(profile)` shows."""

from .summary import Summary
from .units import columns, duration

_MAX_ROWS = 8
_LONGEST_NAME = 44


def table(summary: Summary) -> str:
    usages = [[_shortened(name), *cells] for name, *cells in summary.usage_rows(_MAX_ROWS)]
    blocks = [[f"Profile of {summary.heading()}"]]
    blocks += [columns(rows) for rows in (usages, summary.stage_rows()) if rows]
    causes = [f"{label} {duration(seconds)}" for label, seconds in summary.breakdown().items() if seconds]
    blocks.append([f"Time went to: {', '.join(causes)}.", *summary.notes()])
    blocks.append([str(summary.verdict)])
    return "\n\n".join("\n".join(lines) for lines in blocks)


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."
