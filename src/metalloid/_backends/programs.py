"""Chooses the variants of each kernel that a back end builds, and keeps them."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Generic, TypeVar

from metalloid._msl.compiler import Entry
from metalloid._observers import compiling

from .block import Layout, Variant, are_apart, general_variant
from .commands import Dispatch, Grid

Built = TypeVar("Built")

# Each costs a compilation, so a program that records ever new sizes falls back on the general variant.
_MAX_SPECIALISED = 8
_MAX_CASE_VARIANTS = 4
_MAX_OWN_GRIDS = 4
_MIN_OWN_THREADS = 4096


def specialised(general: Variant, dispatches: Sequence[Dispatch]) -> Variant:
    """With all that the dispatches have in common."""
    known = Layout(dispatches[0].entry, general.inline).known_bytes(dispatches)
    return replace(
        general, known=known, is_specialised=True, are_buffers_apart=all(map(are_apart, dispatches))
    )


class Programs(Generic[Built]):
    """What is built must not refer to its entry, or neither would ever be freed."""

    def __init__(
        self,
        build: Callable[[Entry, Variant], Built],
        general: Callable[[Dispatch], Variant] = general_variant,
    ) -> None:
        self._build, self.general = build, general
        self._built: weakref.WeakKeyDictionary[Entry, dict[Variant, Built]] = weakref.WeakKeyDictionary()
        self._cases: weakref.WeakKeyDictionary[Entry, set[Variant]] = weakref.WeakKeyDictionary()

    def get(self, entry: Entry, variant: Variant) -> Built:
        variants = self._built.get(entry) or self._built.setdefault(entry, {})
        if variant not in variants:
            with compiling(f"kernel {entry.signature.name}"):
                variants.setdefault(variant, self._build(entry, variant))
        return variants[variant]

    def has(self, entry: Entry, variant: Variant) -> bool:
        return variant in self._built.get(entry, {})

    def may_specialise(self, entry: Entry, variant: Variant) -> bool:
        built = list(self._built.get(entry, {}))
        cases = self._cases.get(entry, ())
        return (
            variant in built
            or sum(each.is_specialised and each not in cases for each in built) < _MAX_SPECIALISED
        )

    def _admits_cases(self, entry: Entry, variants: set[Variant]) -> bool:
        """They have a limit of their own, since the integers may be seeds or step numbers that never come again."""
        cases = self._cases.setdefault(entry, set())
        if has_room := len(cases | variants) <= _MAX_CASE_VARIANTS:
            cases |= variants
        return has_room

    def for_dispatch(self, dispatch: Dispatch) -> Built:
        return self.get(dispatch.entry, self.general(dispatch))

    def for_graph(
        self,
        dispatches: Iterable[Dispatch],
        specialise: Callable[[Variant, Sequence[Dispatch]], Variant] | None,
        max_cases: int = 1,
    ) -> Callable[[Dispatch], Built]:
        """A kernel gets a program for each of its few largest grids, and one for the rest of these dispatches.

        If its dispatches on the largest have up to `max_cases` sets of integers, as a filter has one for each
        direction, then each set gets its own.
        """
        general = self.general
        uses: dict[tuple[Entry, Variant], dict[Grid, list[Dispatch]]] = defaultdict(lambda: defaultdict(list))
        for dispatch in dict.fromkeys(each for each in dispatches if each.forbids != "optimize"):
            uses[dispatch.entry, general(dispatch)][dispatch.grid].append(dispatch)

        by_case: dict[Dispatch, Built] = {}
        chosen: dict[tuple[Entry, Variant, Grid], Built] = {}
        for (entry, base), by_grid in uses.items():
            grids = sorted(by_grid, key=lambda grid: -grid.thread_count)
            own = [grid for grid in grids[:_MAX_OWN_GRIDS] if grid.thread_count >= _MIN_OWN_THREADS]
            if own and specialise:
                cases = {specialise(base, case): case for case in _cases(by_grid[own[0]], base, max_cases)}
                if cases and self._admits_cases(entry, set(cases)):
                    by_case |= {
                        each: self.get(entry, variant) for variant in cases for each in cases[variant]
                    }
                    grids.remove(own.pop(0))
            own += [grid for grid in grids if grid.counts and grid not in own]
            for sharing in filter(
                None, [*([grid] for grid in own), [grid for grid in grids if grid not in own]]
            ):
                variant = (
                    specialise(base, [each for grid in sharing for each in by_grid[grid]])
                    if specialise
                    else base
                )
                program = self.get(entry, variant if self.may_specialise(entry, variant) else base)
                chosen |= {(entry, base, grid): program for grid in sharing}

        @cache
        def program_for(dispatch: Dispatch) -> Built:
            key = dispatch.entry, general(dispatch), dispatch.grid
            found = by_case.get(dispatch) or chosen.get(key)
            return found if found and dispatch.forbids != "optimize" else self.get(*key[:2])

        return program_for


def _cases(dispatches: Sequence[Dispatch], general: Variant, most: int) -> list[list[Dispatch]]:
    """The dispatches by their integers. Empty unless that makes from 2 to `most` sets."""
    layout, cases = Layout(dispatches[0].entry, general.inline), defaultdict(list)
    for dispatch in dispatches if most > 1 else ():
        cases[layout.known_bytes([dispatch])].append(dispatch)
        if len(cases) > most:
            return []
    return list(cases.values()) if len(cases) > 1 else []
