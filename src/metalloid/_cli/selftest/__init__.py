"""`metalloid selftest`: runs small jobs on a device, compares them with NumPy, and prints a report fit to send us.

`cases.py`, `plans.py`, `steering.py` and `tools.py` have the jobs, and `speed.py` the timings. To add one, write a
function under its decorator.
"""

import argparse
import re
import textwrap
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeAlias

import numpy as np

import metalloid as mt
from metalloid._cli import info, options
from metalloid._msl.toolchain import jit
from metalloid._profiling.units import duration

from . import plans, steering, tools  # noqa: F401, since importing them adds their cases
from .cases import CASES, Case, Result, Unavailable
from .speed import TIMINGS, Timing

_Loader: TypeAlias = Callable[[str], mt.Library]
_SECONDS = 0.3  # for each timing
_FELL_BACK = re.compile(r"Not merged, since (the device refused|planning failed)|does not compile")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_device(parser)
    parser.add_argument(
        "--speed", action="store_true", help="also time calls, round trips and each way of replaying"
    )


def run(arguments: argparse.Namespace) -> int:
    info.print_versions()
    dev = mt.device(arguments.device)
    info.print_device(dev)
    load = cache(lambda source: dev.load(Path(__file__).with_name(source)))
    print("\nChecks against NumPy")
    cases = [case for case in CASES if case.only_on in (None, dev.name)]
    verdicts, timed = [_check(dev, load, case) for case in cases if not case.after_timings], []
    if arguments.speed and dev.name == "check":
        print("\nThe checker's times would say nothing of any real device.")
    elif arguments.speed:
        print("\nTimes for each dispatch: the median, and the width of the middle half")
        timed = [_time(dev, load, timing) for timing in TIMINGS]
        print("\nChecks that would have disturbed the times")
    verdicts += [_check(dev, load, case) for case in cases if case.after_timings]
    print(f"\n{verdicts.count('ok')} of {len(verdicts)} checks passed on {dev.name}.")
    return 1 if "FAILED" in (*verdicts, *timed) else 0


def _check(dev: mt.Device, load: _Loader, case: Case) -> str:
    print(f"  {case.name:<28}", end="", flush=True)  # first, so that a crash shows where it happened
    try:
        result = case.run(dev, load(case.source))
        problem = _difference(result)
        if not problem and _FELL_BACK.search(result.note):
            if jit.failure():
                raise Unavailable("The result is right unmerged. Merging needs the JIT.")
            problem = "The result is right, but only because the graph ran unmerged."
        verdict, details = "FAILED" if problem else "ok", f"{problem}\n{result.note}".strip()
    except Unavailable as reason:
        verdict, details = "skipped", str(reason)
    except Exception as error:  # one that is not ours belongs in the report all the more
        verdict, details = "FAILED", f"{type(error).__name__}: {error}"
    print(f"{verdict}\n{textwrap.indent(details, ' ' * 6)}".rstrip())
    return verdict


def _difference(result: Result) -> str:
    got = np.atleast_1d(result.got)
    expected = np.broadcast_to(result.expected, got.shape)
    wrong = ~(np.abs(got.astype(np.float64) - expected) <= result.tolerance)
    if not wrong.any():
        return ""
    first = tuple(map(int, np.argwhere(wrong)[0]))
    return (
        f"{wrong.sum()} of {wrong.size} values differ. At {first} it is {got[first]}, not {expected[first]}."
    )


def _time(dev: mt.Device, load: _Loader, timing: Timing) -> str:
    print(f"  {timing.name}", flush=True)
    try:
        race = timing.prepare(dev, load(timing.source))
        times = mt.compare(race.ways, seconds=_SECONDS)
    except Exception as error:
        print(textwrap.indent(f"FAILED: {type(error).__name__}: {error}", " " * 4))
        return "FAILED"
    for way, (median, spread, _) in times.items():
        print(
            f"    {way:<26}{duration(median / race.dispatches):>10}{duration(spread / race.dispatches):>10}"
        )
        if way in race.notes:
            print(textwrap.indent(race.notes[way], " " * 6))
    return "ok"
