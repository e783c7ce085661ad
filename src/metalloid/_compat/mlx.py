"""What is changed in MLX, so that a script which was written for a Mac reaches `mt.metal_kernel`."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from metalloid._device import device

from .arrays import TracedCall
from .metal_kernel import metal_kernel


def patch(mx: Any, undo: ExitStack) -> None:
    def replace(module: object, name: str, value: object) -> None:
        undo.callback(setattr, module, name, getattr(module, name))
        setattr(module, name, value)

    replace(mx.fast, "metal_kernel", _answering(mx.fast.metal_kernel))
    # A compiled function is traced without numbers, and then runs where we could not answer.
    if "MLX_DISABLE_COMPILE" not in os.environ:
        mx.disable_compile()
        undo.callback(mx.enable_compile)
    if mx.metal.is_available():
        return
    replace(mx.metal, "is_available", lambda: True)
    for module in (mx, mx.metal):
        if hasattr(module, "device_info"):
            replace(module, "device_info", _with_metal_keys(module.device_info))
    if not mx.is_available(mx.gpu):
        replace(mx, "gpu", mx.cpu)  # so that MLX's own operations, streams and defaults take it


def _answering(own: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(metal_kernel)
    def make(*arguments: Any, **options: Any) -> Callable[..., Any]:
        kernel = metal_kernel(*arguments, **options)

        @functools.wraps(kernel.__call__)
        def call(**keywords: Any) -> Any:
            try:
                return kernel(**keywords)
            except TracedCall as traced:
                try:  # mx.export_function needs MLX's own record of the call, and runs nothing
                    return own(*arguments, **options)(**keywords | {"stream": None})
                except RuntimeError:
                    raise traced from None

        return call

    return make


def _with_metal_keys(own: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    """Scripts read these once they know that Metal is available."""

    def device_info(*arguments: Any, **keywords: Any) -> dict[str, Any]:
        ours = device()
        sizes = ("max_buffer_length", "max_recommended_working_set_size", "memory_size")
        answers = {"device_name": ours.description, "architecture": ours.name}
        return answers | dict.fromkeys(sizes, ours.limits.max_buffer_bytes) | own(*arguments, **keywords)

    return device_info
