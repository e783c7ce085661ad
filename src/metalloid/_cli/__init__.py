"""The `metalloid` command. Each subcommand is a module with `add_arguments(parser)` and `run(arguments)`.

The exit status is 0 for success, 1 for a failure or a wrong result, and 2 for a mistake in the command line.
"""

import argparse
import os
import sys
from collections.abc import Sequence

from metalloid._errors import Error
from metalloid._version import __version__

from . import check, demo, exec, info, inspect, profile, run, selftest
from .options import UsageError

COMMANDS = {
    "check": (check, "run a Python script on the checker, and list the mistakes in its kernels"),
    "demo": (demo, "run the worked examples, directly and replayed, and check their results"),
    "exec": (exec, "run a Python script whose kernels were written for MLX or for metalcompute"),
    "info": (info, "show devices, limits and versions"),
    "inspect": (inspect, "show the kernels, arguments and struct layouts of Metal source"),
    "profile": (profile, "run a Python script, and show where its time went"),
    "run": (run, "run one kernel on .npy and image files, with no Python"),
    "selftest": (selftest, "check and time a device, and print a report for a bug report"),
}


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="metalloid", description="Run Metal Shading Language kernels.")
    parser.add_argument("--version", action="version", version=f"metalloid {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _make_parser()
    arguments, rest = parser.parse_known_args(argv)
    # argparse takes a list of words only up to the first option.
    unknown = [word for word in rest if word.startswith("-") or "words" not in arguments]
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if rest:
        arguments.words += rest
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parse(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except UsageError as error:
        return _fail(f"{error}.", 2)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except MemoryError as error:
        return _fail(f"out of memory. {error}")
    except (Error, OSError) as error:
        return _fail(str(error))
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        return _fail(
            f"internal error: {type(error).__name__}: {error}\n"
            "This is a bug in Metalloid. For a traceback to report, run it as 'python -X dev -m metalloid'."
        )


def _fail(message: str, status: int = 1) -> int:
    print(f"metalloid: {message}", file=sys.stderr)
    return status
