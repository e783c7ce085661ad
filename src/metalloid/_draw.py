"""Checks a call of `dev.draw`, and submits or records it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from ._arguments.binding import Call
from ._arguments.wording import describe, suggestion
from ._backends.commands import Binding, Draw, Image, Primitive, resources_of
from ._backends.draws import count_triangles
from ._errors import ArgumentError
from ._function import Function
from ._kernel import Kernel
from ._recording import recording_on
from ._texture import Texture

if TYPE_CHECKING:
    from ._device import Device
    from ._msl.draw.interface import Stage

# Without a rasteriser, each pixel is tested against each triangle.
MAX_TRIANGLES = 256

_KEYWORDS = ("target", "vertices", "primitive", "vertex_args", "fragment_args")
_SCOPE = "A draw is an image pass: a few triangles, one sample in each pixel, one colour target."
# By a part of the keyword with which someone might ask for it.
_FEATURES = {
    "blend": "blending",
    "depth": "depth buffers",
    "stencil": "stencil buffers",
    "sample": "multisampling",
    "msaa": "multisampling",
    "mesh": "meshes",
    "index": "indexed meshes",
    "indices": "indexed meshes",
    "instance": "instancing",
    "descriptor": "vertex descriptors",
    "cull": "culling",
    "viewport": "viewports",
    "scissor": "scissor rectangles",
    "targets": "several colour targets",
    "clear": "clearing the target",
}
_COLOURS = {"float": "float or half", "unsigned": "uint or ushort", "signed": "int or short"}


def draw(
    device: Device,
    vertex: Function,
    fragment: Function,
    target: object,
    vertices: object,
    primitive: Primitive,
    vertex_args: object,
    fragment_args: object,
    unsupported: Mapping[str, Any],
) -> None:
    for keyword in unsupported:
        raise _unknown_keyword(keyword)
    _check_function(device, vertex, "vertex")
    _check_function(device, fragment, "fragment")
    count = _checked_vertices(vertices, primitive)
    pipeline = fragment._pipeline_after(vertex)
    image = _checked_target(device, target, pipeline.fragment)

    recording = recording_on(device)
    call = Call(recording is not None)
    vertex_bindings = vertex._bind(vertex_args, call)
    fragment_bindings = fragment._bind(fragment_args, call)
    _check_apart(image, pipeline.vertex, vertex_bindings)
    _check_apart(image, pipeline.fragment, fragment_bindings)
    if count == 0:
        return

    backend = device._backend
    operations = backend.lowered(Draw(pipeline, vertex_bindings, fragment_bindings, image, count, primitive))
    if recording is not None:
        call.note_live_arguments(recording)
        recording.commands += operations
        return
    for operation in operations:
        backend.queue.submit(operation)
    if call.staging is not None:
        call.staging.copy_back()


def _unknown_keyword(keyword: str) -> ArgumentError:
    for part, feature in _FEATURES.items():
        if part in keyword:
            return ArgumentError(f"draw(): {keyword}= asks for {feature}, which is not supported.\n{_SCOPE}")
    return ArgumentError(
        f"draw(): there is no option {keyword}=. {suggestion(keyword, _KEYWORDS)}"
        "The functions' own arguments go in vertex_args= and fragment_args=."
    )


def _check_function(device: Device, function: object, stage: str) -> None:
    if not isinstance(function, Function) or function.stage != stage:
        if isinstance(function, Function):
            given = f"the {function.stage} function '{function.name}'"
        else:
            given = f"the kernel '{function.name}'" if isinstance(function, Kernel) else describe(function)
        raise ArgumentError(
            f"draw(): {given} is given as the {stage} function.\n"
            "Pass a library's vertex function and then its fragment function, each as lib.name."
        )
    if function._device is not device:
        raise ArgumentError(
            f"draw(): '{function.name}' was compiled for the device '{function._device.name}', but the draw "
            f"runs on '{device.name}'.\nLoad its source on that device too."
        )


def _checked_vertices(vertices: object, primitive: Primitive) -> int:
    if not isinstance(primitive, str) or primitive not in get_args(Primitive):
        raise ArgumentError(
            f'draw(): primitive={describe(primitive)} is not supported. Pass "triangle" or "triangle_strip".'
        )
    if isinstance(vertices, bool) or not isinstance(vertices, int | np.integer) or vertices < 0:
        raise ArgumentError(
            f"draw(): vertices= is {describe(vertices)}. Pass their number. Their data goes in vertex_args=, as "
            "a buffer that the vertex function indexes with [[vertex_id]]."
        )
    count = int(vertices)
    triangles = count_triangles(count, primitive)
    if triangles > MAX_TRIANGLES:
        raise ArgumentError(
            f"draw(): vertices={count} makes {triangles} triangles, but meshes are not supported: the limit is "
            f"{MAX_TRIANGLES}.\n{_SCOPE}"
        )
    if count and (count < 3 or (primitive == "triangle" and count % 3)):
        raise ArgumentError(
            f'draw(): vertices={count} leaves a triangle unfinished with primitive="{primitive}".\n'
            'A "triangle" takes three vertices each, and a "triangle_strip" of four makes a rectangle.'
        )
    return count


def _checked_target(device: Device, target: object, fragment: Stage) -> Image:
    if isinstance(target, tuple | list) and len(target) > 1 and isinstance(target[0], Texture):
        raise ArgumentError(f"draw(): several colour targets are not supported.\n{_SCOPE}")
    if not isinstance(target, Texture) or target.kind != "2d":
        given = f"a {target.kind} texture" if isinstance(target, Texture) else describe(target)
        raise ArgumentError(f"draw(): target= is {given}. Pass a 2d texture from dev.texture().")
    if target.device is not device:
        raise ArgumentError(
            f"draw(): the target is on the device '{target.device.name}', but the draw runs on "
            f"'{device.name}'.\nMake it with that device's dev.texture()."
        )
    format_, colour = target._image.format, fragment.result
    if colour.scalar.kind != format_.reads_as or colour.length < format_.channels:
        channels = "1 component" if format_.channels == 1 else f"{format_.channels} components"
        raise ArgumentError(
            f"draw(): the target is {format_.name}, but '{fragment.function.name}' at {fragment.where} returns "
            f"'{colour.type}'.\nThat format needs {_COLOURS[format_.reads_as]}, with at least {channels}."
        )
    return target._image


def _check_apart(target: Image, stage: Stage, bindings: Iterable[Binding]) -> None:
    for parameter, binding in zip(stage.signature.parameters, bindings, strict=True):
        for each in resources_of(binding):
            if isinstance(each, Image) and each.memory is target.memory:
                raise ArgumentError(
                    f"draw(): the target is also given to '{stage.function.name}' as '{parameter.name}', but a "
                    "draw cannot use the texture that it draws to.\nDraw to a second texture, or update this "
                    "one in place with a kernel and access::read_write."
                )
