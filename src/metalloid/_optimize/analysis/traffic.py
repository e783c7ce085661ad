"""The bytes that a dispatch moves, where its addresses follow from the grid and from integer arguments alone."""

import ctypes
from pathlib import Path

import numpy as np

from metalloid._backends.commands import Dispatch, Value
from metalloid._msl.toolchain import cache
from metalloid._msl.toolchain.jit import LoadedCode, this_processor

from .stages import Stage, Stages
from .tracers import Tracer, build_trace

_GLUE = Path(__file__).with_name("traffic.cpp")
_COUNT = "__mt_count"
_MAX_WORK = 1 << 31  # instructions to walk through: a second or two


class Traffic:
    """Counts for as long as its budget lasts."""

    def __init__(self) -> None:
        self._work_left = _MAX_WORK
        self._code: dict[Tracer, LoadedCode] = {}
        self._counted: dict[tuple[Tracer, bytes], int | None] = {}

    def bytes_of(self, dispatch: Dispatch) -> int | None:
        """The distinct bytes read plus the distinct bytes written; None unless every access is certain."""
        stages = Stages([dispatch])
        (stage,) = stages.in_order
        if not isinstance(stage, Stage):
            return None
        key = stage.tracer, stage.block
        if key not in self._counted:
            self._counted[key] = self._count(stage, stages)
        return self._counted[key]

    def _count(self, stage: Stage, stages: Stages) -> int | None:
        bits = [np.zeros((2, (window.end - window.start) // 64 + 1), np.uint64) for window in stages.windows]
        marks = np.array(
            [
                (pair[0].ctypes.data, pair[1].ctypes.data, window.start, window.end)
                for pair, window in zip(bits, stages.windows, strict=True)
            ],
            np.int64,
        )
        walk = (ctypes.c_uint64 * 5)(marks.ctypes.data, len(marks), self._work_left)
        self._loaded(stage).function(_COUNT, None, ctypes.c_char_p, ctypes.c_void_p)(stage.block, walk)
        _, _, self._work_left, nbytes, is_unknown = walk
        return None if is_unknown else int(nbytes)

    def _loaded(self, stage: Stage) -> LoadedCode:
        if stage.tracer not in self._code:
            entry, layout = stage.dispatch.entry, stage.tracer.layout
            inline = [isinstance(binding, Value) for binding in stage.dispatch.bindings]
            built = cache.cached(
                "traffic",
                [entry.key, repr(inline), repr(this_processor())],
                lambda: build_trace(entry, layout, _GLUE, [_COUNT], exact=True),
            )
            self._code[stage.tracer] = LoadedCode(built.partition(b"\n")[2], [_COUNT])
        return self._code[stage.tracer]
