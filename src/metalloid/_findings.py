"""The checker's findings, and the list that holds them. They lie here because a device and its back end share them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal

_ERRORS = ("out-of-bounds", "misaligned", "uninitialized", "race", "timeout")
_DEFAULT_TIMEOUT = 10.0


@dataclass
class Finding:
    """A mistake that the checker saw, however often. The message tells of one occurrence, and gives the fix."""

    __module__ = "metalloid"

    kind: str
    severity: Literal["error", "warning"]
    kernel: str
    file: str
    line: int
    message: str
    count: int = 1
    _source: str = field(default="", repr=False, compare=False)  # the text of the line
    _subject: Hashable = field(default=None, repr=False, compare=False)  # tells a line's mistakes apart

    def __str__(self) -> str:
        times = f" ({self.count:,} times)" if self.count > 1 else ""
        lines = [f"{self.file}:{self.line}: {self.severity}: {self.kind} in {self.kernel}(){times}"]
        lines += [f"  {self.line} | {self._source}"] if self._source else []
        return "\n".join(lines + [f"  {line}" for line in self.message.split("\n")])


class Checking:
    """What a checking back end shares with its device. Users may edit the list, so nothing else keeps findings."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.timeout = _DEFAULT_TIMEOUT
        self.streaks: Counter[Hashable] = Counter()  # of waits, by the kernel and the line that waits

    def report(
        self,
        kind: str,
        kernel: str,
        where: tuple[str, int, str],
        message: str,
        subject: Hashable,
        count: int = 1,
        is_harmless: bool = False,
    ) -> Finding:
        """`where` is a file, a line and its text. What is harmless on a GPU is a warning, whatever its kind."""
        key = kind, kernel, where, subject
        for old in self.findings:
            if (old.kind, old.kernel, (old.file, old.line, old._source), old._subject) == key:
                old.count += count
                return old
        file, line, text = where
        severity: Literal["error", "warning"] = "error" if kind in _ERRORS and not is_harmless else "warning"
        self.findings.append(Finding(kind, severity, kernel, file, line, message, count, text, subject))
        return self.findings[-1]

    def withdraw(self, finding: Finding, count: int) -> None:
        finding.count -= count
        if finding.count <= 0:
            self.findings[:] = [other for other in self.findings if other is not finding]
