"""Writes the whole kernel around a body, as MLX does, and compiles each form of it once."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple
from weakref import WeakKeyDictionary

from metalloid._library import Library
from metalloid._msl.source import Options, Source
from metalloid._util import BoundedDict

from .origins import Place, placed

if TYPE_CHECKING:
    from metalloid._device import Device
    from metalloid._kernel import Kernel
    from metalloid._msl.compiler import Entry

_MAX_KERNELS = 1024
_VECTOR_BUILTINS = (
    *("thread_position_in_grid", "thread_position_in_threadgroup", "threadgroup_position_in_grid"),
    *("threads_per_grid", "threads_per_threadgroup", "threadgroups_per_grid"),
    *("dispatch_threads_per_threadgroup", "grid_origin", "grid_size"),
)
_SCALAR_BUILTINS = (
    *("thread_index_in_threadgroup", "thread_index_in_simdgroup", "thread_index_in_quadgroup"),
    *("simdgroup_index_in_threadgroup", "simdgroups_per_threadgroup", "dispatch_simdgroups_per_threadgroup"),
    *("quadgroup_index_in_threadgroup", "quadgroups_per_threadgroup", "dispatch_quadgroups_per_threadgroup"),
    *("threads_per_simdgroup", "thread_execution_width"),
)
_BUILTINS = dict.fromkeys(_VECTOR_BUILTINS, "uint3") | dict.fromkeys(_SCALAR_BUILTINS, "uint")
_LAYOUTS = {"shape": "int", "strides": "int64_t"}
# Parsing is most of a small compile, so each of the larger helpers is included only if the source may use it.
_HELPERS = {
    "indexing": re.compile(""),
    "bfloat": re.compile("bfloat"),
    "math": re.compile("log1p|simd_shuffle"),
    "complex": re.compile(r"complex\d*_t"),
}


@dataclass(frozen=True)
class Body:
    """What `metal_kernel` was given."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    source: str
    header: str
    is_atomic: bool
    math: Literal["safe", "fast"]
    made_at: Place
    running: tuple[Place, ...] = field(compare=False)

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", self.source))

    @cached_property
    def layouts(self) -> tuple[tuple[str, ...], ...]:
        """For each input, which of "shape", "strides" and "ndim" the body names."""
        return tuple(
            tuple(part for part in (*_LAYOUTS, "ndim") if f"{name}_{part}" in self.words)
            for name in self.inputs
        )

    @cached_property
    def placed_source(self) -> str:
        return placed(self.source, f"source of {self.name}", self.running)

    @cached_property
    def placed_header(self) -> str:
        return placed(self.header, f"header of {self.name}", self.running) if self.header else ""


class InputType(NamedTuple):
    element: str
    passing: Literal["device", "constant", "value"]
    ndim: int  # 0 unless the body asks for its shape or its strides


class Form(NamedTuple):
    """A body with the types of one call."""

    body: Body
    inputs: tuple[InputType, ...]
    outputs: tuple[str, ...]
    template: tuple[tuple[str, str, str], ...]  # each parameter's kind, name and value

    @property
    def host_name(self) -> str:
        name = self.body.name
        return name if name.isidentifier() else f"custom_kernel_{name}"


FORMS: WeakKeyDictionary[Entry, Form] = WeakKeyDictionary()  # of each kernel that was made here
_KERNELS = BoundedDict[tuple["Device", Form], "Kernel"](_MAX_KERNELS)


def kernel_for(device: Device, form: Form) -> Kernel:
    if (kernel := _KERNELS.get((device, form))) is None:
        kernel = _KERNELS[device, form] = library_of(device, {form.host_name: form})[form.host_name]
        FORMS[kernel._entry] = form
    return kernel


def library_of(device: Device, forms: dict[str, Form]) -> Library:
    """The forms have one mode of math, and one header or none. Each becomes the kernel that its key names."""
    first = next(iter(forms.values())).body
    source = Source(f"<metal_kernel {first.name}>", source_of(forms, is_placed=True))
    return Library(device, [source], Options(math=first.math), None)


def source_of(forms: dict[str, Form], *, is_placed: bool) -> str:
    """With `is_placed`, #line directives give each line its place in the user's Python."""
    parts, has_header = [], False
    for name, form in sorted(forms.items(), key=lambda item: bool(item[1].body.header)):
        body = form.body
        if body.header and not has_header:
            parts.append(body.placed_header if is_placed else body.header)
            has_header = True
        opening, instantiation = _frame(name, form)
        if is_placed:
            here = f"\n{body.made_at.directive}"  # after a blank line, which ends a last backslash
            parts += [here, " ".join(opening), body.placed_source, "}", here, *instantiation]
        else:
            parts += [*opening, body.source, "}", *instantiation]
    text = "\n".join(parts)
    spelled = re.sub(r"(?m)^#line .*", "", text)
    helpers = (f"#include <metalloid/mlx/{name}.h>" for name, use in _HELPERS.items() if use.search(spelled))
    return "\n".join([*helpers, text, ""])


def _frame(name: str, form: Form) -> tuple[list[str], list[str]]:
    """The lines before the body, and the one that follows a template."""
    function, named = f"custom_kernel_{name}", f'[[host_name("{name}")]] '
    buffers, pointers = _buffers(form)
    parameters = [f"    {each} [[buffer({index})]]," for index, each in enumerate(buffers)]
    parameters += (f"    {type_} {each} [[{each}]]," for each, type_ in _builtins(form))
    parameters[-1] = f"{parameters[-1].removesuffix(',')}) {{"
    if not form.template:
        return [f"{named}[[kernel]] void {function}(", *parameters, *pointers], []
    declared = ", ".join(f"{kind} {parameter}" for kind, parameter, _ in form.template)
    instance = f"{function}<{', '.join(value for _, _, value in form.template)}>"
    return (
        [f"template <{declared}>", f"[[kernel]] void {function}(", *parameters, *pointers],
        [f"template {named}[[kernel]] decltype({instance}) {instance};"],
    )


def _buffers(form: Form) -> tuple[list[str], list[str]]:
    """The parameters, and the lines that make pointers of those that hold shapes and strides.

    These are passed by value, which needs no allocation and lets the planner know the addresses that they give.
    """
    body, buffers, pointers = form.body, [], []
    for name, (element, passing, ndim), layout in zip(body.inputs, form.inputs, body.layouts, strict=True):
        if passing == "value":
            buffers.append(f"const constant {element}& {name}")
            continue
        buffers.append(f"const {passing} {element}* {name}")
        for part in layout:
            if part == "ndim":
                buffers.append(f"const constant int& {name}_ndim")
                continue
            buffers.append(f"const constant metalloid::Axes<{_LAYOUTS[part]}, {ndim}>& _{name}_{part}")
            pointers.append(f"    const constant {_LAYOUTS[part]}* {name}_{part} = _{name}_{part}.axes;")
    for name, element in zip(body.outputs, form.outputs, strict=True):
        buffers.append(f"device {f'atomic<{element}>' if body.is_atomic else element}* {name}")
    return buffers, pointers


def _builtins(form: Form) -> Iterator[tuple[str, str]]:
    body = form.body
    taken: Sequence[str] = (*body.inputs, *body.outputs, *(name for _, name, _ in form.template))
    return ((name, type_) for name, type_ in _BUILTINS.items() if name in body.words and name not in taken)
