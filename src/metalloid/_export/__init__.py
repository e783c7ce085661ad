"""`graph.export`: a recording as source for an app. `export` lists the steps, and each module does one of them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from metalloid._arguments.wording import counted, describe
from metalloid._backends.metal.device import MERGING
from metalloid._compat.joining import joined
from metalloid._listing import count_dispatches

from . import files
from .host import host_files
from .kernels import MetalFile
from .names import check_names, refusal
from .paper import Paper
from .resources import Resources
from .schedules import plan_schedules
from .values import Values

if TYPE_CHECKING:
    from metalloid._recording import Recording


def export(
    recording: Recording, folder: object, name: str, named: Mapping[str, object], *, optimize: bool
) -> list[Path]:
    if not isinstance(folder, str | os.PathLike):
        raise refusal(f"the folder is {describe(folder)}", "Pass its path.")
    check_names(name, named)
    paths = [Path(folder) / f"{name}{suffix}" for suffix in (".metal", ".h", ".m")]
    files.check_replaceable(paths)

    recorded = tuple(recording.commands)
    paper, values = Paper(), Values(recording, named)
    resources = Resources(paper, recording.device, named, values, recorded)
    commands = joined(resources.commands, recording.device, MERGING) if optimize else resources.commands
    schedules = plan_schedules(paper, commands, resources.first_texels, optimize=optimize)
    metal = MetalFile(schedules.entries)
    summary = f"{counted(count_dispatches(recorded), 'dispatch')} in each pass"
    host = host_files(name, summary, paper, resources.supplied, values, schedules, metal)
    files.write(dict(zip(paths, (metal.text, *host), strict=True)))
    return paths
