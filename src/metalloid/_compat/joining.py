"""Lets the recorded calls of different `metal_kernel`s merge on Metal.

A merged kernel in Metal source can call only the kernels of one file, and each body is compiled alone. So bodies that
a graph calls one after another are compiled again together.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

from metalloid._backends.commands import Advance, Command, Dispatch, Fill, Loop, When, mapped
from metalloid._errors import CompileError

from .bodies import FORMS, Form, library_of

if TYPE_CHECKING:
    from metalloid._backends.base import MergeLimits
    from metalloid._device import Device
    from metalloid._msl.compiler import Entry

_MAX_JOINED = 32
_REACHES_PAST_BODY = re.compile(r"#\s*(?:define|undef|include|import|pragma\s+METAL)\b")


def joined(commands: tuple[Command, ...], device: Device, merging: MergeLimits | None) -> tuple[Command, ...]:
    """Commands with the same results."""
    if not (FORMS and merging and merging.form == "source"):
        return commands
    entries: dict[Entry, Entry] = {}
    for group in _groups(commands):
        names = _host_names([FORMS[entry] for entry in group])
        with suppress(CompileError):  # then they stay apart, and graph.explain() says so
            library = library_of(
                device, {name: FORMS[entry] for name, entry in zip(names, group, strict=True)}
            )
            entries |= {entry: library[name]._entry for name, entry in zip(names, group, strict=True)}
    return _replaced(commands, entries) if entries else commands


def _calls(commands: Sequence[Command]) -> Iterator[Entry | None]:
    """The bodies in order, and None for whatever else lies between them."""
    for command in commands:
        if isinstance(command, Loop | When):
            yield from _calls(command.body)
        elif isinstance(command, Dispatch) and command.entry in FORMS:
            yield None if _REACHES_PAST_BODY.search(FORMS[command.entry].body.source) else command.entry
        elif not isinstance(command, Advance | Fill):
            yield None


def _groups(commands: Sequence[Command]) -> Iterator[list[Entry]]:
    """Neighbours that can share a file in which none sees a name that it did not see before."""
    groups: dict[Entry, list[Entry]] = {}
    for first, second in pairwise(_calls(commands)):
        if first and second and second not in groups.get(first, [first]):
            group = groups.get(first, [first]) + groups.get(second, [second])
            bodies = [FORMS[entry].body for entry in group]
            is_alike = (
                len({each.header for each in bodies} - {""}) < 2 and len({each.math for each in bodies}) < 2
            )
            if is_alike and len(group) <= _MAX_JOINED:
                groups |= dict.fromkeys(group, group)
    return iter({id(group): group for group in groups.values()}.values())


def _host_names(forms: Sequence[Form]) -> list[str]:
    seen: dict[str, int] = defaultdict(int)
    names = []
    for form in forms:
        seen[form.host_name] += 1
        names.append(
            form.host_name if seen[form.host_name] == 1 else f"{form.host_name}_{seen[form.host_name]}"
        )
    return names


def _replaced(commands: Sequence[Command], entries: dict[Entry, Entry]) -> tuple[Command, ...]:
    def replaced(command: Command) -> Command:
        if isinstance(command, Dispatch) and command.entry in entries:
            return replace(command, entry=entries[command.entry])
        return command

    return mapped(commands, replaced)
