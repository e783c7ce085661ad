"""Keeps the variants that a back end has built of each kernel."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Generic, TypeVar

from metalloid._msl.compiler import Entry
from metalloid._observers import compiling

from .block import Layout, Variant, general_variant
from .commands import Dispatch

Built = TypeVar("Built")

# Each costs a compilation, so a program that records ever new sizes falls back on the general variant.
_MAX_SPECIALISED = 8


class Programs(Generic[Built]):
    """What is built must not refer to its entry, or neither would ever be freed."""

    def __init__(self, build: Callable[[Entry, Variant], Built]) -> None:
        self._build = build
        self._built: weakref.WeakKeyDictionary[Entry, dict[Variant, Built]] = weakref.WeakKeyDictionary()

    def get(self, entry: Entry, variant: Variant) -> Built:
        variants = self._built.get(entry) or self._built.setdefault(entry, {})
        if variant not in variants:
            with compiling(f"kernel {entry.signature.name}"):
                variants.setdefault(variant, self._build(entry, variant))
        return variants[variant]

    def for_dispatch(self, dispatch: Dispatch) -> Built:
        return self.get(dispatch.entry, general_variant(dispatch))

    def for_graph(self, dispatches: Iterable[Dispatch], *, specialise: bool) -> Callable[[Dispatch], Built]:
        """Builds one program for all the uses of a kernel, with the integers that they share as constants."""
        uses = defaultdict(list)
        for dispatch in dispatches:
            uses[dispatch.entry, general_variant(dispatch)].append(dispatch)
        chosen = {}
        for (entry, general), group in uses.items():
            variant, inline = general, general.inline
            if specialise:
                variant = replace(
                    general, known=Layout(entry, inline).known_bytes(group), is_specialised=True
                )
            built = self._built.get(entry, {})
            if (
                variant not in built
                and sum(other.is_specialised for other in list(built)) >= _MAX_SPECIALISED
            ):
                variant = general
            chosen[entry, general] = self.get(entry, variant)
        return lambda dispatch: chosen[dispatch.entry, general_variant(dispatch)]
