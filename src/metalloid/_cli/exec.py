"""`metalloid exec`: runs a script that was written for MLX or for metalcompute, with its kernels on our device."""

import argparse
from contextlib import nullcontext

from metalloid._device import imposing

from . import options, scripts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_device(parser)
    scripts.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    with imposing(arguments.device) if arguments.device else nullcontext():
        return scripts.run_script(arguments)
