"""How a device without a rasteriser runs a draw."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import TYPE_CHECKING

from metalloid._util import ceil_div

from .commands import Dispatch, Draw, Grid, Primitive, Region, Sampling, Value, resources_of

if TYPE_CHECKING:
    from .base import Memory

_PASS = struct.Struct("<5I")  # and then the interpolations: struct Pass in _msl/draw/setup.metal
_ROWS_PER_THREAD = 8


def count_triangles(vertices: int, primitive: Primitive) -> int:
    return max(vertices - 2, 0) if primitive == "triangle_strip" else vertices // 3


def as_dispatches(draw: Draw, allocate: Callable[[int], Memory]) -> tuple[Dispatch, Dispatch, Dispatch]:
    """They hand on the tables of _msl/draw/tables.metal in new memory, so no two draws share any."""
    pipeline, triangles = draw.pipeline, count_triangles(draw.vertices, draw.primitive)
    given = (each for binding in draw.fragment_bindings for each in resources_of(binding))
    if any(isinstance(each, Sampling) and each.min_filter != each.mag_filter for each in given):
        pipeline = pipeline.with_two_filters
    width, height, _ = draw.target.size
    plane_bytes = max(triangles, 2) * pipeline.slot_count * 16  # see FirstPlanes in pixels.metal
    span_bytes = (height + 1) * triangles * 8
    corner_bytes = draw.vertices * pipeline.slot_count * 4
    memory = allocate(plane_bytes + span_bytes + corner_bytes)
    planes = Region(memory, 0, plane_bytes)
    spans = Region(memory, plane_bytes, span_bytes)
    corners = Region(memory, plane_bytes + span_bytes, corner_bytes)

    vertex_grid = Grid((draw.vertices, 1, 1), (min(draw.vertices, 256), 1, 1))
    row_threads = height // _ROWS_PER_THREAD + 1
    setup_grid = Grid((row_threads, triangles, 1), (min(row_threads, 64), 1, 1))
    pass_ = _PASS.pack(width, height, triangles, draw.primitive == "triangle_strip", pipeline.slot_count)
    pixel_threads = (
        (4 * ceil_div(width, 2), ceil_div(height, 2), 1) if pipeline.in_quads else (width, height, 1)
    )
    pixel_bindings = (
        *draw.fragment_bindings,
        draw.target,
        planes,
        spans,
        Value(triangles.to_bytes(4, "little")),
    )
    return (
        Dispatch(pipeline.vertex_kernel, vertex_grid, (*draw.vertex_bindings, corners)),
        Dispatch(
            pipeline.setup_kernel,
            setup_grid,
            (corners, planes, spans, Value(pass_ + pipeline.interpolations)),
        ),
        Dispatch(pipeline.pixel_kernel(triangles), Grid(pixel_threads, (32, 8, 1)), pixel_bindings),
    )
