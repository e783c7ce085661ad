"""Puts our answers in place of MLX's `metal_kernel` and of `metalcompute`, and takes them out again.

MLX is patched when the program imports it, so a program that does not use it never loads it.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MLX = "mlx.core"
_undo = ExitStack()
_users = 0


def install_compat() -> None:
    """From now on, `mx.fast.metal_kernel` and `import metalcompute` are answered by Metalloid."""
    global _users
    _users += 1
    if _users > 1:
        return
    _undo.callback(_restore_module, "metalcompute", sys.modules.get("metalcompute"))
    sys.modules["metalcompute"] = import_module("metalloid._compat.metalcompute")
    if sys.modules.get(_MLX):
        _patch(sys.modules[_MLX])
    else:
        sys.meta_path.insert(0, watcher := _Watcher())
        _undo.callback(sys.meta_path.remove, watcher)


@contextmanager
def compat_installed() -> Iterator[None]:
    """Afterwards all is as it was, unless the program has called `install_compat` itself."""
    global _users
    install_compat()
    try:
        yield
    finally:
        _users -= 1
        if not _users:
            _undo.close()


def _restore_module(name: str, module: ModuleType | None) -> None:
    sys.modules.pop(name, None)
    if module:
        sys.modules[name] = module


def _patch(module: ModuleType) -> None:
    from .mlx import patch

    patch(module, _undo)


class _Watcher:
    """A finder that lets the others find MLX, and patches it once it is loaded."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _MLX:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            loader: Any = spec.loader  # which serves this module alone
            load = loader.exec_module

            def load_and_patch(module: ModuleType) -> None:
                load(module)
                _patch(module)

            loader.exec_module = load_and_patch
        return spec
