"""`Library`: compiled source. It makes each kernel when it is first looked up, so that a large file loads quickly."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ._arguments.dtypes import dtype_of
from ._arguments.wording import describe, quoted, suggestion
from ._constants import pack_constants
from ._errors import ArgumentError
from ._function import Function
from ._kernel import make_kernel
from ._msl.source import Options, Source
from ._observers import compiling

if TYPE_CHECKING:
    from ._device import Device

PathName: TypeAlias = str | os.PathLike[str]
Defines: TypeAlias = Mapping[str, bool | int | float | str | None]

_MAX_LISTED = 30


class UnknownNameError(ArgumentError, AttributeError, KeyError):
    """Also what `hasattr` and the users of mappings expect."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it


class Library:
    """Made by `dev.compile` or `dev.load`. `lib.name` and `lib["name"]` are its kernels."""

    __module__ = "metalloid"

    def __init__(
        self, device: Device, sources: Sequence[Source], options: Options, constants: Mapping[Any, Any] | None
    ) -> None:
        self._device = device
        self._origin = ", ".join(source.name for source in sources)
        self._kernels: dict[str, Any] = {}
        options = replace(options, language_version=device._backend.language_version)
        with compiling(self._origin):
            from ._msl.compiler import Compilation

            self._compilation = compilation = Compilation(sources, options)
        if constants is not None:
            compilation.constants = pack_constants(compilation.declared_constants, constants)

    @property
    def kernels(self) -> tuple[str, ...]:
        """The names of the kernels."""
        return self._compilation.kernels

    def dtype(self, name: str) -> np.dtype[Any]:
        """The NumPy dtype that has a struct's exact layout."""
        structs = self._compilation.structs
        if name not in structs:
            raise self._unknown("struct", name, list(structs))
        return dtype_of(structs[name])

    def __getitem__(self, name: str) -> Any:
        """A Kernel, or a Function for `dev.draw`."""
        if name in self._compilation.stage_functions and name not in self._kernels:
            self._kernels.setdefault(name, Function(self._device, self._compilation.stage_functions[name]))
        if name not in self._kernels:
            if name not in self.kernels and name not in self._compilation.refused:
                raise self._unknown("kernel", name, self.kernels)
            with compiling(f"kernel {name}"):
                self._kernels.setdefault(name, make_kernel(self._device, self._compilation.entry(name)))
        return self._kernels[name]

    def __getattr__(self, name: str) -> Any:
        if "_compilation" not in self.__dict__:
            raise AttributeError(name)
        kernel = self[name]
        setattr(self, name, kernel)  # so that the next look-up does not come here
        return kernel

    def __iter__(self) -> Iterator[str]:
        return iter(self.kernels)

    def __dir__(self) -> Iterable[str]:
        return {*super().__dir__(), *filter(str.isidentifier, self.kernels)}

    def __repr__(self) -> str:
        count = len(self.kernels)
        listing = ", ".join(self.kernels) if 0 < count <= _MAX_LISTED else f"{count or 'no'} kernels"
        return f"<Library {self._origin} on {self._device.name}: {listing}>"

    def _unknown(self, kind: str, name: str, known: Sequence[str]) -> UnknownNameError:
        listing = f"Its {kind}s are {quoted(known)}." if known else f"It has no {kind}s."
        if len(known) > _MAX_LISTED:
            listing = f"Its {len(known)} {kind}s start with {quoted(known[:_MAX_LISTED])}."
        return UnknownNameError(f"{self._origin} has no {kind} {name!r}. {suggestion(name, known)}{listing}")


def make_options(defines: Defines | None, include_dirs: PathName | Iterable[PathName], math: str) -> Options:
    if math not in ("safe", "fast"):
        raise ArgumentError(f'math={math!r} is not a mode. Pass "safe" or "fast".')
    if defines is not None and not isinstance(defines, Mapping):
        raise ArgumentError(f'defines= is {describe(defines)}. Pass a dict, such as {{"TILE": 16}}.')
    if isinstance(include_dirs, str | os.PathLike):
        include_dirs = [include_dirs]
    directories = tuple(Path(directory).absolute() for directory in include_dirs or ())
    macros = tuple((name, _macro_text(name, value)) for name, value in (defines or {}).items())
    return Options(macros, directories, "fast" if math == "fast" else "safe")


def _macro_text(name: object, value: object) -> str:
    if not isinstance(name, str) or not name.partition("(")[0].isidentifier():
        raise ArgumentError(f"defines= has the key {name!r}, which is not a macro's name.")
    if value is None:
        return "1"  # as -DNAME does
    if isinstance(value, int | np.integer | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.floating):
        if math.isfinite(value):
            return f"{float(value)!r}f"
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    if isinstance(value, str) and "\n" not in value:
        return value
    raise ArgumentError(
        f"defines= gives '{name}' {describe(value)}. Pass a bool, an int, a float, one line of text, or None."
    )
