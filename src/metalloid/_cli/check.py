"""`metalloid check`: runs a script with the checker in place of every device, and prints the findings."""

import argparse
import contextlib
import json

from metalloid._arguments.wording import counted
from metalloid._device import imposing
from metalloid._findings import Finding

from . import scripts

_FIELDS = ("kind", "severity", "kernel", "file", "line", "message", "count")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", help="print JSON, and send the script's output to stderr"
    )
    parser.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="stop a dispatch in which no thread ends for this long",
    )
    scripts.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    with imposing("check") as dev:
        if arguments.timeout is not None:
            dev.timeout = arguments.timeout
        with scripts.output_to_stderr() if arguments.json else contextlib.nullcontext():
            status = scripts.run_script(arguments)
    if arguments.json:
        print(json.dumps([_as_json(finding) for finding in dev.findings], indent=2))
    else:
        print_findings(dev.findings)
    return 1 if count_errors(dev.findings) else status


def count_errors(findings: list[Finding]) -> int:
    return sum(finding.severity == "error" for finding in findings)


def print_findings(findings: list[Finding]) -> None:
    for finding in findings:
        print(f"{finding}\n")
    errors = count_errors(findings)
    print(f"{counted(errors, 'error')}, {counted(len(findings) - errors, 'warning')}")


def _as_json(finding: Finding) -> dict[str, object]:
    return {**{name: getattr(finding, name) for name in _FIELDS}, "source": finding._source}
