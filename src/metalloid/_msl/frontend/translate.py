"""Translates preprocessed MSL to unoptimised LLVM IR with debug info. Only a cache miss loads and runs driver.py."""

from typing import TYPE_CHECKING

from metalloid._msl.source import Options, Source
from metalloid._msl.toolchain import cache

if TYPE_CHECKING:
    from .driver import FrontEnd


class Translator:
    """One file. The disk cache keeps what it gives."""

    def __init__(self, preprocessed: str, source: Source, options: Options) -> None:
        self.preprocessed, self._source, self._options = preprocessed, source, options
        self._front_end: FrontEnd | None = None

    def ir(self, kernel: str | None = None) -> str:
        """Of the whole file less its template kernels, or else of one kernel and what it may call."""
        parts = [self.preprocessed, self._options.math, repr(kernel)]
        return cache.cached("ir", parts, lambda: self._compile(kernel).encode()).decode()

    def with_appendix(self, text: str) -> "Translator":
        return Translator(f'{self.preprocessed}\n# 1 "<generated>"\n{text}\n', self._source, self._options)

    def _compile(self, kernel: str | None) -> str:
        from .driver import FrontEnd  # a cache hit needs none of it

        front_end = self._front_end or FrontEnd(self.preprocessed, self._source, self._options)
        if front_end.has_instances:  # so it will be asked again
            self._front_end = front_end
        return front_end.compile(kernel)
