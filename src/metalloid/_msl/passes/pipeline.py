"""Runs a pipeline: a list of named passes that each edit a `Build`.

Every target writes its pipeline as one list, so that the order can be read in one place. No pass calls another.
With METALLOID_DUMP_IR=FOLDER the IR is written out and verified after each.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, TypeVar

from metalloid._errors import CompileError
from metalloid._msl.ir.module import Module
from metalloid._msl.toolchain.cache import DUMP_VARIABLE


@dataclass(kw_only=True)
class Build:
    """A kernel on its way through a pipeline. A target's subclass adds what its passes tell each other."""

    name: str
    module: Module


@dataclass(kw_only=True)
class KernelBuild(Build):
    """Before any target's passes."""

    where: str  # the kernel's file and line
    shared: Collection[str]  # the threadgroup variables
    loop_ends: Mapping[str, Mapping[str, str]]  # as an Extract's


SomeBuild = TypeVar("SomeBuild", bound=Build)
Pass: TypeAlias = Callable[[SomeBuild], None]


def run_pipeline(title: str, passes: Iterable[Pass[SomeBuild]], build: SomeBuild) -> SomeBuild:
    folder = _dump_folder(f"{build.name}.{title}")
    for number, run in enumerate(passes, 1):
        run(build)
        if folder:
            _dump(folder / f"{number:02}-{run.__name__}.ll", build.module)
    return build


def _dump_folder(name: str) -> Path | None:
    """A new one for each build, since a kernel may have several."""
    if not (root := os.environ.get(DUMP_VARIABLE)):
        return None
    stem = re.sub(r"[^\w.-]", "_", name[-200:])
    folders = (Path(root).expanduser() / f"{stem}.{number}" for number in itertools.count(1))
    while True:
        try:
            (folder := next(folders)).mkdir(parents=True)
            return folder
        except OSError as error:
            if not (isinstance(error, FileExistsError) and folder.exists()):
                raise CompileError(
                    f"{DUMP_VARIABLE}={root!r} cannot be written to: {error.strerror}.\n"
                    "Name a folder that can, or unset the variable."
                ) from None


def _dump(path: Path, module: Module) -> None:
    from metalloid._msl.toolchain import llvm

    text = str(module)
    path.write_text(text, "utf-8")
    try:
        llvm.verify(text)
    except RuntimeError as error:
        raise RuntimeError(f"the pass that wrote {path} left invalid IR: {error}") from None
