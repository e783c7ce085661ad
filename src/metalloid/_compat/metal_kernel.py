"""`mt.metal_kernel`: a kernel from its body alone, with the signature and the meaning of `mx.fast.metal_kernel`."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from metalloid._arguments.dtypes import DType
from metalloid._arguments.wording import describe, quoted
from metalloid._backends.base import Limits
from metalloid._errors import ArgumentError, CompileError

from .arrays import ELEMENTS, Exchange, Input, InvalidCall, as_dtype
from .bodies import Body, Form, InputType, kernel_for, source_of
from .origins import callers

_LEAST_DEVICE_SIZE = 8  # MLX puts an input with fewer elements in the constant address space
# "relaxed" allows rewriting and demands none, so safe math fulfils it.
_MATH_MODES: dict[str, Literal["safe", "fast"]] = {"safe": "safe", "relaxed": "safe", "fast": "fast"}
_NAME = re.compile(r"(?!\d)\w+")


class BodyError(CompileError, RuntimeError):
    """Also what a program that was written for MLX expects."""


def metal_kernel(
    name: str,
    input_names: Sequence[str],
    output_names: Sequence[str],
    source: str,
    header: str = "",
    ensure_row_contiguous: bool = True,
    atomic_outputs: bool = False,
    compile_options: Mapping[str, str] | None = None,
) -> MetalKernel:
    """A kernel whose body is `source`. Its signature is written, and it is compiled, when it is called."""
    for what, text in (("name", name), ("source", source), ("header", header)):
        if not isinstance(text, str):
            raise InvalidCall(f"metal_kernel(): {what} is {describe(text)}. Pass a string.")
    if not re.fullmatch(r"\w+", name):
        raise InvalidCall(
            f"metal_kernel(): the name is {describe(name)}. Use only letters, digits and underscores."
        )
    inputs, outputs = _names(input_names, "input_names"), _names(output_names, "output_names")
    if not outputs:
        raise InvalidCall("metal_kernel(): output_names is empty. A kernel needs at least one output.")
    if twice := sorted({each for each in inputs + outputs if (inputs + outputs).count(each) > 1}):
        raise InvalidCall(f"metal_kernel(): {quoted(twice)} names two arrays. Give each a name of its own.")
    running = callers()
    mode = _math_mode(compile_options)
    body = Body(name, inputs, outputs, source, header, bool(atomic_outputs), mode, running[0], running)
    return MetalKernel(body, bool(ensure_row_contiguous))


class MetalKernel:
    """Made by `mt.metal_kernel`."""

    def __init__(self, body: Body, row_contiguous: bool) -> None:
        self._body, self._row_contiguous, self._caller = body, row_contiguous, f"{body.name}()"

    def __call__(
        self,
        *,
        inputs: Sequence[Any],
        output_shapes: Sequence[Sequence[int]],
        output_dtypes: Sequence[Any],
        grid: Sequence[int],
        threadgroup: Sequence[int],
        template: Sequence[tuple[str, Any]] | None = None,
        init_value: float | None = None,
        verbose: bool = False,
        stream: object = None,
    ) -> list[Any]:
        """Runs it on `grid` threads, and gives new arrays of the inputs' library. `stream` has no effect."""
        body, caller = self._body, self._caller
        inputs = self._one_each(inputs, "inputs", body.inputs)
        shapes = [
            self._counts(each, "a shape in output_shapes")
            for each in self._one_each(output_shapes, "output_shapes", body.outputs)
        ]
        output_dtypes = self._one_each(output_dtypes, "output_dtypes", body.outputs)
        dtypes = [as_dtype(each, f"{caller}: a dtype in output_dtypes") for each in output_dtypes]
        threads, group = self._grid(grid, threadgroup)

        exchange = Exchange(caller, inputs, output_dtypes)
        taken = [
            exchange.take(value, name, row_contiguous=self._row_contiguous)
            for value, name in zip(inputs, body.inputs, strict=True)
        ]
        form = Form(
            body,
            tuple(map(_input_type, taken, body.layouts)),
            tuple(ELEMENTS[dtype.name] for dtype in dtypes),
            tuple(map(self._template_argument, _items(template))),
        )
        if verbose:
            text = source_of({form.host_name: form}, is_placed=False)
            print(f"Generated source code for `{body.name}`:\n```\n{text}```")
        try:
            kernel = kernel_for(exchange.device, form)
        except CompileError as error:
            raise BodyError(str(error)) from None

        outputs = [exchange.device.empty(shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
        if init_value is not None:
            for output in outputs:
                output.fill(self._initial(init_value, output.dtype))
        arguments = [each for pair in zip(taken, body.layouts, strict=True) for each in _arguments(*pair)]
        try:
            kernel(*arguments, *outputs, threads=threads, group_size=group)
        except ArgumentError as error:
            raise InvalidCall(str(error).replace("group_size=", "threadgroup=")) from None
        return exchange.give(outputs)

    def __repr__(self) -> str:
        body = self._body
        return f"<metal_kernel {body.name}({', '.join(body.inputs)}) -> {', '.join(body.outputs)}>"

    def _one_each(self, values: object, keyword: str, names: Sequence[str]) -> Sequence[Any]:
        if not isinstance(values, list | tuple) or len(values) != len(names):
            found = (
                f"has {len(values)} items" if isinstance(values, list | tuple) else f"is {describe(values)}"
            )
            raise InvalidCall(
                f"{self._caller}: {keyword}= {found}. Pass a list with one for each of {list(names)}."
            )
        return values

    def _counts(self, given: Any, subject: str) -> tuple[int, ...]:
        try:
            # An MLX array of one integer has no __index__.
            counts = tuple(operator.index(each.item() if hasattr(each, "item") else each) for each in given)
            if min(counts, default=0) >= 0:
                return counts
        except (TypeError, ValueError):
            pass
        raise InvalidCall(
            f"{self._caller}: {subject} is {describe(given)}. Pass a tuple of integers, none negative."
        )

    def _grid(self, grid: object, threadgroup: object) -> tuple[tuple[int, ...], tuple[int, ...]]:
        threads, group = self._counts(grid, "grid="), self._counts(threadgroup, "threadgroup=")
        for keyword, sides in (("grid", threads), ("threadgroup", group)):
            if len(sides) != 3:
                raise InvalidCall(
                    f"{self._caller}: {keyword}= is {sides}. Pass three counts of threads: (x, y, z)."
                )
        if 0 in threads:
            return threads, (1, 1, 1)
        if math.prod(group) > Limits.max_group_size:
            return threads, group  # for the kernel to refuse, as MLX does before it trims the group
        return threads, tuple(map(min, threads, group))

    def _template_argument(self, pair: Any) -> tuple[str, str, str]:
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not _is_name(pair[0]):
            raise InvalidCall(
                f"{self._caller}: template= has {describe(pair)}. Pass pairs of a name and a value."
            )
        name, value = pair
        if isinstance(value, bool | np.bool_):
            return "bool", name, str(bool(value)).lower()
        subject = f"{self._caller}: the template argument '{name}'"
        if isinstance(value, int | np.integer) and -(2**31) <= value < 2**31:
            return "int", name, str(value)
        if isinstance(value, int | float | np.generic):
            raise InvalidCall(
                f"{subject} is {describe(value)}. Pass a dtype, a bool or an int of 32 bits. Any other number can "
                "be an input."
            )
        return "typename", name, ELEMENTS[as_dtype(value, subject).name]

    def _initial(self, value: Any, dtype: DType) -> object:
        """The value as a Mac converts it: an integer type takes the nearest that it has towards zero."""
        try:
            number = value if isinstance(value, int) else float(value + 0)
        except (TypeError, ValueError):
            raise InvalidCall(f"{self._caller}: init_value= is {describe(value)}. Pass a number.") from None
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            number = int(min(max(number, limits.min), limits.max)) if number == number else 0
        with np.errstate(over="ignore"):
            return np.array(number).astype(dtype)


def _is_name(name: object) -> bool:
    return isinstance(name, str) and bool(_NAME.fullmatch(name))


def _names(names: object, keyword: str) -> tuple[str, ...]:
    if not isinstance(names, list | tuple) or not all(map(_is_name, names)):
        raise InvalidCall(
            f"metal_kernel(): {keyword} is {describe(names)}. Pass a list of names for parameters."
        )
    return tuple(names)


def _math_mode(options: object) -> Literal["safe", "fast"]:
    options = {} if options is None else options
    if not isinstance(options, Mapping) or options.keys() - {"math_mode"}:
        raise InvalidCall(
            f"metal_kernel(): compile_options is {describe(options)}. Pass a dict, whose only key is 'math_mode'."
        )
    mode = options.get("math_mode", "safe")
    if not isinstance(mode, str) or mode not in _MATH_MODES:
        raise InvalidCall(
            f"metal_kernel(): math_mode is {describe(mode)}. Pass one of {quoted(_MATH_MODES)}."
        )
    return _MATH_MODES[mode]


def _items(template: Any) -> Iterable[object]:
    return () if template is None else template if isinstance(template, list | tuple) else [template]


def _input_type(given: Input, layout: Sequence[str]) -> InputType:
    element, ndim = ELEMENTS[given.dtype.name], len(given.shape)
    if not ndim:
        return InputType(element, "value", 0)
    is_small = math.prod(given.shape) < _LEAST_DEVICE_SIZE
    return InputType(element, "constant" if is_small else "device", ndim if set(layout) - {"ndim"} else 0)


def _arguments(given: Input, layout: Sequence[str]) -> list[object]:
    parts = {"shape": (given.shape,), "strides": (given.strides,), "ndim": len(given.shape)}
    return [given.argument, *(parts[part] for part in layout if given.shape)]
