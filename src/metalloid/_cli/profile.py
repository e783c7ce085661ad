"""`metalloid profile`: runs a script under a profile, then prints the report and, if asked, saves it."""

import argparse
import sys
from contextlib import nullcontext
from pathlib import Path

from metalloid._device import imposing
from metalloid._errors import ArgumentError
from metalloid._profiling.profile import file_type, profile

from . import options, scripts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--save",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="also write a trace for Perfetto (.json) or a report (.html); may be repeated",
    )
    options.add_device(parser)
    scripts.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    # Checked first, so that a file which cannot be saved does not waste the run. The script may change folder.
    paths = [_checked(path) for path in arguments.save]
    with imposing(arguments.device) if arguments.device else nullcontext(), profile() as recorded:
        status = scripts.run_script(arguments)
    print(f"\n{recorded}", flush=True)  # first, so that it is not lost if saving fails
    for path in paths:
        recorded.save(path)
        print(f"Saved {path}", file=sys.stderr)
    return status


def _checked(path: Path) -> Path:
    file_type(path, "--save")
    if not path.parent.is_dir():
        raise ArgumentError(f"--save {path}: there is no folder {path.parent}.")
    if path.is_dir():
        raise ArgumentError(f"--save {path}: it is a folder. Pass the name of a file.")
    return path.absolute()
