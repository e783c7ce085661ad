"""`graph.export`: a recording as source for an app. `export` lists the steps, and each module does one of them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from metalloid._arguments.wording import counted, describe
from metalloid._backends.commands import Forbidden
from metalloid._backends.metal.device import MERGING
from metalloid._compat.joining import joined
from metalloid._control.recorded import count_dispatches, has_flags
from metalloid._control.stretches import Cutter, Stretch, stretches_in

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
    recording: Recording, folder: object, name: str, named: Mapping[str, object], *, forbidden: Forbidden
) -> list[Path]:
    if not isinstance(folder, str | os.PathLike):
        raise refusal(f"the folder is {describe(folder)}", "Pass its path.")
    check_names(name, named)
    paths = [Path(folder) / f"{name}{suffix}" for suffix in (".metal", ".h", ".m")]
    files.check_replaceable(paths)

    stretch, optimize = _as_stretch(recording), not forbidden
    paper, values = Paper(), Values(recording, stretch, named)
    resources = Resources(paper, recording.device, named, values, stretch.commands)
    commands = joined(resources.commands, recording.device, MERGING) if optimize else resources.commands
    schedules = plan_schedules(paper, commands, resources.first_texels, optimize=optimize)
    metal = MetalFile(schedules.entries)
    summary = f"{counted(count_dispatches(recording.commands), 'dispatch')} in each pass"
    host = host_files(name, summary, paper, resources.supplied, values, schedules, metal)
    files.write(dict(zip(paths, (metal.text, *host), strict=True)))
    return paths


def _as_stretch(recording: Recording) -> Stretch:
    """The app only encodes, so it cannot follow a flag, or work out where a Counter is."""
    parts = Cutter(recording.device._backend, has_conditions=False, lowers_views=True).parts(
        recording.commands
    )
    match parts:
        case []:
            return Stretch()
        case [Stretch(is_direct=False) as stretch]:
            return stretch
    if any(each.is_direct for each, _ in stretches_in(parts)):
        what, fix = (
            "a view by a Counter that may overlap another argument",
            "Pass the whole array and the Counter.",
        )
    elif has_flags(recording.commands):
        what, fix = (
            "dev.when() or until=",
            "Export the block as a graph of its own, and let the app test the flag.",
        )
    else:
        what, fix = "a Counter that it sets after using it", "Set the Counter first, or use another."
    raise refusal(f"the graph has {what}, which cannot be exported", fix)
