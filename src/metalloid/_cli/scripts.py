"""Runs a user's script, unchanged, as `python script.py` would, but with MLX's kernels and metalcompute answered."""

import argparse
import contextlib
import os
import runpy
import sys
import traceback
from collections.abc import Iterator

from metalloid._compat.install import compat_installed
from metalloid._errors import ArgumentError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", help="a Python file")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="what to pass to it")


def run_script(arguments: argparse.Namespace) -> int:
    """Gives its exit status. An exception that it lets out is printed, so that the caller can still report."""
    path = arguments.script
    if not os.path.isfile(path):
        raise ArgumentError(f"there is no file {path}.\nPass the path of a Python script.")
    path = os.path.abspath(path)  # as Python makes __file__, whose folder scripts ask for
    saved = sys.argv, sys.path[:]
    sys.argv = [path, *arguments.arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        with compat_installed():
            runpy.run_path(path, run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("metalloid: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    finally:
        sys.argv, sys.path[:] = saved
    return 0


@contextlib.contextmanager
def output_to_stderr() -> Iterator[None]:
    """Keeps standard output for a report that a program will read, also from the script's child processes."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)
