"""`metalloid demo`: runs the programs of _demos/, and reports their times and whether their results are right."""

from __future__ import annotations

import argparse
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

import metalloid as mt
from metalloid._demos import DEMOS, mistakes
from metalloid._demos.common import Outcome
from metalloid._profiling.units import duration

from . import options

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LINE = "{:<11}{:<32}{:>10}{:>11}{:>10}  {}"
_CHECK_LEGEND = "Each job is checked as direct calls and as a replay. Nothing is timed on the checker."
_UNCLEAR = "? No clear difference: the two are about equal, or the machine is too busy to tell."
_LEGEND = (
    "Each job runs as direct calls from Python, and as the replay of a recording. Times are medians.\n"
    "The first run also compiles the kernels, which is not in these times."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_device(parser)
    parser.set_defaults(plot=None, image=None)
    subparsers = parser.add_subparsers(title="demos (default: all)", dest="name", metavar="NAME")
    for demo in DEMOS.values():
        subparser = subparsers.add_parser(demo.name, help=demo.summary, description=demo.summary)
        # Suppressed, or this default would replace a --device given before the demo's name.
        options.add_device(subparser, default=argparse.SUPPRESS)
        for size in demo.sizes:
            default = f"{size.cpu}" if size.cpu == size.gpu else f"{size.cpu} on a CPU, {size.gpu} on a GPU"
            subparser.add_argument(
                f"--{size.name}",
                type=options.whole_number(size.least, size.most),
                default=argparse.SUPPRESS,
                metavar="N",
                help=f"{size.meaning} (default: {default})",
            )
        if demo.takes_image:
            subparser.add_argument("--image", type=Path, metavar="FILE", help="use this picture instead")
        if demo.draws:
            subparser.add_argument("--plot", type=Path, metavar="FILE", help="save a picture of the result")
    subparsers.add_parser("mistakes", help=f"{mistakes.SUMMARY} (only by name)", description=mistakes.SUMMARY)


def run(arguments: argparse.Namespace) -> int:
    if arguments.name == "mistakes":
        return _show_mistakes()
    figure = _figure_for(arguments.plot) if arguments.plot else None
    dev = mt.device(arguments.device)
    print(f"Device: {dev.name} ({dev.description})\n{_CHECK_LEGEND if dev.name == 'check' else _LEGEND}\n")
    print(_LINE.format("demo", "job", "direct", "replayed", "speed-up", "result"), flush=True)
    all_correct, any_unclear = True, False
    for demo in [DEMOS[arguments.name]] if arguments.name else DEMOS.values():
        sizes = {name: getattr(arguments, name, value) for name, value in demo.default_sizes(dev).items()}
        files = {"image": arguments.image} if arguments.image else {}
        outcome = demo.run(dev, **sizes, **files)
        _report(demo.name, outcome)
        all_correct &= outcome.correct
        any_unclear |= outcome.times is not None and outcome.times.fastest is None
        if figure and outcome.draw:
            outcome.draw(figure)
            figure.savefig(arguments.plot)
            print(f"Saved {arguments.plot}")
    if any_unclear:
        print(f"\n{_UNCLEAR}")
    for finding in getattr(dev, "findings", ()):
        print(finding)
    return 0 if all_correct else 1


def _show_mistakes() -> int:
    """Succeeds if the checker finds just what was put there."""
    status = 0
    for number, (mistake, findings) in enumerate(mistakes.diagnose(), 1):
        print(f"{number}. {mistake.story}.\n")
        for finding in findings:
            print(textwrap.indent(f"{finding}\n", "   "), flush=True)
        if tuple(finding.kind for finding in findings) != mistake.kinds:
            print(f"   WRONG: the diagnosis should be {' and '.join(mistake.kinds)}.\n")
            status = 1
    return status


def _report(name: str, outcome: Outcome) -> None:
    figures = ["-"] * 3
    if times := outcome.times:
        direct, replayed = times["direct"].median, times["replayed"].median
        speed_up = f"{direct / replayed:.1f}x{'' if times.fastest else '?'}"
        figures = [duration(direct), duration(replayed), speed_up]
    print(_LINE.format(name, outcome.job, *figures, "right" if outcome.correct else "WRONG"))
    for note in (outcome.evidence, *outcome.notes):
        print(textwrap.indent(note, " " * 13), flush=True)


def _figure_for(path: Path) -> Figure:
    """Called first, so that a plot which cannot be saved does not waste the run."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise mt.Error("--plot needs matplotlib: install it with 'pip install matplotlib'.") from None
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise mt.ArgumentError(f"--plot {path}: end the name with an image type such as .png, .svg or .pdf.")
    if not path.parent.is_dir():
        raise mt.ArgumentError(f"--plot {path}: there is no folder {path.parent}.")
    return figure
