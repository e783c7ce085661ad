"""What the checker's passes tell each other, and in the end tell its run time."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from metalloid._backends.check.tables import CheckTables
from metalloid._msl.passes.thread import ThreadBuild

from .provenance import Provenance


@dataclass
class Guarded:
    """What instrument.py found out about a function."""

    provenance: Provenance
    locals: dict[int, str]  # each one's address, by its root
    escaped: set[int]
    # For each address that a hook gives, the one that it was given.
    addresses: dict[str, str] = field(default_factory=dict)
    alignments: dict[str, int] = field(default_factory=dict)  # that the kernel stated for them


@dataclass(kw_only=True)
class CheckBuild(ThreadBuild):
    check_tables: CheckTables
    hidden_constants: set[str] = field(default_factory=set)
    local_names: list[str] = field(default_factory=list)  # of arrays, by the number that `KEEP` is given
    function_names: list[str] = field(default_factory=list)  # the library's, by the number in `RESULT`
    guarded: dict[str, Guarded] = field(default_factory=dict)  # by the function's name
    numbers: Iterator[int] = field(default_factory=itertools.count)  # for new values
