"""Times Metalloid against its peers. Exits with 1 if a benchmark fails, gives a wrong result or misses its target.

The gpu set needs CuPy, and PyTorch for torch.sort. The cpu set needs PoCL and `pip install metalloid[peers]`.
"""

import argparse
import dataclasses
import importlib
import json
import pkgutil
import sys
import traceback
from pathlib import Path

import cases
from harness import BENCHMARKS, Row, Settings

import metalloid as mt

# Startup comes first, while no peer's threads or memory are in this process.
GROUPS = ("startup", "gpu", "cpu")
LINE = "{:<7}{:<30}{:>11}{:>11}  {:<25}{:>6}{:>7}  {:<7}{}"


def quantity(value: float | None, unit: str) -> str:
    if value is None or not unit:
        return ""
    if unit == "bytes":
        return f"{value / 2**20:.1f} MiB"
    return f"{value * 1e6:.2f} us" if value < 1e-3 else f"{value * 1e3:.2f} ms"


def format_row(device: str, row: Row) -> str:
    ratio = "" if row.ratio is None else f"{row.ratio:.2f}"
    target = verdict = ""
    if row.target is not None:
        target = f"{row.target:.2f}"
        verdict = "MISSED" if row.misses_target else "ok"
    ours, theirs = quantity(row.ours, row.unit), quantity(row.theirs, row.unit)
    others = "; ".join(f"{name} {quantity(value, row.unit)}" for name, value in row.others.items())
    return LINE.format(device, row.name, ours, theirs, row.peer, ratio, target, verdict, others).rstrip()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="gpu|cpu|startup", help="default: all that can run here")
    parser.add_argument("--only", action="append", metavar="NAME", help="benchmarks whose name contains NAME")
    parser.add_argument("--device", action="append", help="devices of the startup set (default: all)")
    parser.add_argument("--unmerged", action="store_true", help="also time dev.record(optimize=False)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the rows here too")
    arguments = parser.parse_args()
    if not set(arguments.groups) <= set(GROUPS):
        parser.error(f"choose sets from {', '.join(GROUPS)}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    for module in pkgutil.iter_modules(cases.__path__):
        importlib.import_module(f"cases.{module.name}")
    devices = {
        "gpu": ["cuda"],
        "cpu": ["cpu"],
        "startup": arguments.device or [n for n in mt.devices() if n != "check"],
    }
    groups = arguments.groups or [group for group in GROUPS if group != "gpu" or "cuda" in mt.devices()]
    chosen = [
        (device, benchmark)
        for group in GROUPS
        if group in groups
        for device in devices[group]
        for benchmark in BENCHMARKS
        if benchmark.group == group and any(part in benchmark.name for part in arguments.only or [""])
    ]
    if not chosen:
        names = ", ".join(benchmark.name for benchmark in BENCHMARKS if benchmark.group in groups)
        sys.exit(f"No benchmark matches. There are: {names}")

    print(LINE.format("device", "job", "metalloid", "peer", "", "ratio", "target", "", "slower peers"))
    records, failed, missed = [], [], []
    for device, benchmark in chosen:
        try:
            for row in benchmark.measure(Settings(device, arguments.unmerged)):
                print(format_row(device, row), flush=True)
                records.append({"device": device, **dataclasses.asdict(row), "ratio": row.ratio})
                if row.misses_target:
                    missed.append(f"{row.name} on {device}")
        except Exception:
            traceback.print_exc()
            failed.append(f"{benchmark.name} on {device}")
        if arguments.json:  # after each one, so that a run cut short keeps what it measured
            arguments.json.write_text(json.dumps({"rows": records, "failed": failed}, indent=2) + "\n")
    if failed:
        print(f"FAILED: {', '.join(failed)}")
    if missed:
        print(f"MISSED: {', '.join(missed)}")
    return 1 if failed or missed else 0


if __name__ == "__main__":
    sys.exit(main())
