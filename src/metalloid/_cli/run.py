"""`metalloid run`: runs one kernel on .npy and image files, for those who would rather write no Python."""

from __future__ import annotations

import argparse
import contextlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from time import perf_counter

import numpy as np

import metalloid as mt
from metalloid._arguments.wording import counted
from metalloid._profiling.units import duration

from . import datafiles, options
from .assignments import Assignments
from .check import count_errors, print_findings
from .options import UsageError
from .progress import Progress

_ASSIGNMENT = re.compile(r"(\w+(?:\.\w+)*)=(.*)", re.DOTALL)
_BATCH_SECONDS = 0.1  # between updates of the progress line
_TO_SCREEN = Path("-")
_EPILOG = """\
values:
  gain=0.5  size=3,4  flip=true    a number, a vector or a list, a bool
  p.gain=2  'p={gain:2,bias:0}'    a struct, by field or whole
  src=@in.npy  src=@in.png         an array or a texture from a file
  out=zeros:480,640  out=zeros:src zeros: of a shape in NumPy's order, or like another argument
  s=linear                         a sampler

An output that only --save names starts as zeros, one element for each thread.

example:
  metalloid run filters.metal blur --threads src src=@in.png radius=2 --save dst=out.png
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s FILE... KERNEL (--threads SIZE | --groups SIZE --group-size SIZE) [NAME=VALUE...] [options]"
    )
    parser.epilog, parser.formatter_class = _EPILOG, argparse.RawDescriptionHelpFormatter
    parser.add_argument(
        "words", nargs="+", metavar="FILE... KERNEL", help="Metal source, and the kernel's name"
    )
    grid = parser.add_mutually_exclusive_group(required=True)
    grid.add_argument(
        "--threads", metavar="SIZE", help="N or X,Y or X,Y,Z; or an argument's name, for its size"
    )
    grid.add_argument("--groups", metavar="SIZE", help="a number of threadgroups; needs --group-size")
    parser.add_argument("--group-size", metavar="SIZE", help="the threads in one threadgroup")
    parser.add_argument(
        "--save",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="write an argument to a .npy or an image file afterwards, or print it with NAME=-; may be repeated",
    )
    parser.add_argument(
        "--repeat",
        type=options.whole_number(1, 2**63 - 1),
        default=1,
        metavar="N",
        help="dispatch it N times, each on the results of the last",
    )
    options.add_device(parser)
    parser.add_argument(
        "--check", action="store_true", help="run on the checker, and save nothing after an error"
    )
    parser.add_argument("--profile", action="store_true", help="print where the time went")
    options.add_compile_options(parser)


def run(arguments: argparse.Namespace) -> int:
    files, name, texts = _split(arguments.words)
    saves = _saves(arguments.save)
    extents = {key: text for key in ("threads", "groups", "group_size") if (text := getattr(arguments, key))}
    if "threads" not in extents and len(extents) < 2:
        raise UsageError("pass --threads SIZE, or both --groups SIZE and --group-size SIZE")
    if arguments.check and arguments.device not in (None, "check"):
        raise UsageError(f"--check runs on the checker, not on {arguments.device}: leave out one of the two")
    dev = mt.device("check" if arguments.check else arguments.device)

    with Progress(f"Compiling {name}"):
        kernel = _load(dev, files, name, arguments)
    only_images = {
        saved: all(datafiles.is_image_path(p) for n, p in saves if n == saved) for saved, _ in saves
    }
    assignments = Assignments(dev, kernel, texts, only_images, extents)
    values, grid = assignments.arguments(), assignments.grid()
    for saved, path in saves:
        resource = assignments.resource(saved)
        if datafiles.is_image_path(path):
            resource.check_is_picture(saved)

    findings = dev.findings if dev.name == "check" else None
    if findings:
        findings.clear()
    # Recording builds the kernel, so neither the time nor the profile includes that.
    with Progress(f"Compiling {name}"), dev.record(optimize=arguments.repeat > 1) as graph:
        kernel(*values, **grid)
    dev.wait()
    profiling = mt.profile() if arguments.profile else contextlib.nullcontext()
    with profiling as profile:
        seconds = _replay(dev, name, graph, arguments.repeat)
    print(
        f"Ran {name} {counted(arguments.repeat, 'time')} on {dev.name} in {duration(seconds)}",
        file=sys.stderr,
    )
    if profile is not None:
        print(profile)
    if findings is not None:
        print_findings(findings)
        if count_errors(findings):
            if saves:
                print("Nothing was saved.", file=sys.stderr)
            return 1
    _deliver(assignments, saves)
    return 0


def _split(words: list[str]) -> tuple[list[str], str, dict[str, str]]:
    """The files, the kernel, and the text of each argument."""
    names, texts = words[:1], {}
    for word in words[1:]:
        if not (assignment := _ASSIGNMENT.fullmatch(word)):
            names.append(word)
        elif assignment[1] in texts:
            raise UsageError(f"'{assignment[1]}' is given twice. A struct's braces need quotes in a shell")
        else:
            texts[assignment[1]] = assignment[2]
    if len(names) < 2:
        raise UsageError("name the kernel after the file; 'metalloid inspect FILE' lists them")
    if len(names) > 2 and not all(Path(file).suffix or Path(file).is_file() for file in names[1:-1]):
        raise UsageError(
            f"{names[-1]!r} is not NAME=VALUE. Write sizes and values without spaces, as in --threads 640,480"
        )
    return names[:-1], names[-1], texts


def _saves(words: Iterable[str]) -> list[tuple[str, Path]]:
    saves: list[tuple[str, Path]] = []
    for word in words:
        if not (assignment := _ASSIGNMENT.fullmatch(word)):
            raise UsageError(f"--save {word}: write NAME=FILE, as in --save out=result.npy")
        path = Path(assignment[2].removeprefix("@")).expanduser()
        if path != _TO_SCREEN:
            datafiles.check_target(path)
            if any(path.resolve() == other.resolve() for _, other in saves):
                raise UsageError(f"--save names {path} twice, so one result would be lost")
        saves.append((assignment[1], path))
    return saves


def _load(dev: mt.Device, files: list[str], name: str, arguments: argparse.Namespace) -> mt.Kernel:
    kernel = dev.load(
        *files,
        defines=dict(arguments.defines),
        include_dirs=arguments.include_dirs,
        constants=dict(arguments.constant),
        math=arguments.math,
    )[name]
    if not isinstance(kernel, mt.Kernel):
        raise mt.ArgumentError(f"{name} is a {kernel.stage} function. Only a kernel can run on its own.")
    kernel._entry.require_constants()  # which may decide what the parameters are
    return kernel


def _replay(dev: mt.Device, name: str, graph: mt.Graph, repeat: int) -> float:
    """Gives the seconds that it took."""
    start, batch = perf_counter(), 1
    with Progress(f"Running {name}", repeat) as progress:
        while count := min(batch, repeat - progress.done):
            began = perf_counter()
            graph.run(repeat=count)
            dev.wait()
            progress.done += count
            if dev.name == "check" and any(finding.kind == "timeout" for finding in dev.findings):
                break
            if perf_counter() - began < _BATCH_SECONDS:
                batch *= 4
        return perf_counter() - start


def _deliver(assignments: Assignments, saves: list[tuple[str, Path]]) -> None:
    results = [
        (name, path, assignments.resource(name).result(as_image=datafiles.is_image_path(path)))
        for name, path in saves
    ]
    datafiles.save_all([(path, data) for _, path, data in results if path != _TO_SCREEN])
    for name, path, data in results:
        if path == _TO_SCREEN:
            print(f"{name} = {np.array2string(data, separator=', ', prefix=f'{name} = ')}")
        else:
            dtype = "structs" if data.dtype.names else data.dtype.name
            print(f"Saved {path} from '{name}': {dtype} of shape {data.shape}", file=sys.stderr)
