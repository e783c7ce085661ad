"""`mt.profile()` and the `Profile` that it gives, which opens a ledger for the block and then reports on it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from metalloid._arguments.wording import counted, describe
from metalloid._errors import ArgumentError

if TYPE_CHECKING:
    from .ledger import Ledger
    from .results import Compile, Submission, Usage
    from .summary import Summary


def profile() -> Profile:
    """`with mt.profile() as p:` times the calls, replays, copies and compiles of every thread and device."""
    return Profile()


class Profile:
    """Where the time of a block went. Its figures are ready when the block has ended, which waits for its work."""

    __module__ = "metalloid"

    def __init__(self) -> None:
        self._ledger: Ledger | None = None

    def __enter__(self) -> Profile:
        from . import recorder
        from .ledger import Ledger

        if self._ledger is not None:
            raise ArgumentError(
                "profile(): this profile has been used. Make a new one for each `with` block."
            )
        self._ledger = Ledger()
        recorder.start(self._ledger)
        return self

    def __exit__(self, *_: object) -> None:
        from . import recorder

        assert self._ledger
        recorder.stop(self._ledger)
        self._ledger.close()

    @property
    def seconds(self) -> float:
        """From the start of the block until it and its work had ended."""
        return self._summary.seconds

    @property
    def submissions(self) -> Sequence[Submission]:
        """The direct calls, runs of graphs and copies, in order."""
        return self._summary.ledger.submissions

    @property
    def kernels(self) -> Mapping[str, Usage]:
        """By name, over direct calls and replays, with the longest total first."""
        return self._summary.kernels

    @property
    def copies(self) -> Mapping[str, Usage]:
        """As `kernels`, for "write", "read", "copy" and "fill"."""
        return self._summary.copies

    @property
    def compiles(self) -> Sequence[Compile]:
        return self._summary.compiles

    @property
    def omitted(self) -> int:
        """The events of a very long profile that count in every total but are not listed one by one."""
        return self._summary.ledger.omitted

    @property
    def clock_error(self) -> float:
        """The most seconds by which a device's timestamps may be off the host's clock."""
        return self._summary.clock_error

    @property
    def bound_by(self) -> str | None:
        """One of "dispatch", "waiting", "copies", "compiling", "kernel" and "python"; None if nothing ran."""
        return self._summary.verdict.cause

    @property
    def verdict(self) -> str:
        """What took the most time, and what to do next."""
        return str(self._summary.verdict)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a trace for Perfetto to a .json file, or a page that needs nothing else to an .html file."""
        from .page import page
        from .trace import trace

        render = trace if file_type(path, "save()") == ".json" else page
        Path(path).write_text(render(self._summary), "utf-8", "backslashreplace")

    def __str__(self) -> str:
        from .table import table

        return table(self._summary) if self._is_ready else repr(self)

    def __repr__(self) -> str:
        if not self._is_ready:
            return f"<Profile, {'still open' if self._ledger else 'not started'}>"
        return f"<Profile of {counted(self._summary.submission_count, 'submission')}>"

    def _repr_html_(self) -> str | None:
        from .page import fragment

        return fragment(self._summary) if self._is_ready else None

    @property
    def _is_ready(self) -> bool:
        return self._ledger is not None and self._ledger.is_closed

    @cached_property
    def _summary(self) -> Summary:
        from .summary import Summary

        if self._ledger is None or not self._is_ready:
            problem = "is still open" if self._ledger else "was never started"
            raise ArgumentError(f"The profile {problem}. Read it after a `with mt.profile() as p:` block.")
        return Summary(self._ledger)


def file_type(path: object, caller: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"{caller}: the path is {describe(path)}. Pass the name of a file.")
    suffix = Path(path).suffix.lower()
    if suffix not in (".json", ".html", ".htm"):
        raise ArgumentError(
            f"{caller}: {os.fspath(path)!r} does not say what to write.\n"
            "End the name with .json for a trace that Perfetto opens, or with .html for a report."
        )
    return suffix
