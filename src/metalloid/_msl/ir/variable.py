"""One global variable of LLVM IR: the line that defines it, which can say what it holds."""

from __future__ import annotations

import re
from functools import cached_property

from .syntax import NAME, Operand, attachment, leading_type, split_list, stated_alignment

_HEAD = re.compile(rf"@({NAME}) = (.*?)\b(global|constant|alias) ")
_SPACE = re.compile(r"addrspace\((\d+)\)")
_PRIVATE = ("internal", "private")


class Global(str):
    @cached_property
    def _head(self) -> re.Match[str]:
        head = _HEAD.match(self)
        assert head, self
        return head

    @property
    def is_constant(self) -> bool:
        return self._head[3] == "constant"

    @property
    def is_external(self) -> bool:
        """Whether it is only declared here."""
        return "external" in self._head[2].split()

    @property
    def is_private(self) -> bool:
        return any(word in _PRIVATE for word in self._head[2].split())

    @property
    def address_space(self) -> int:
        found = _SPACE.search(self._head[2])
        return int(found[1]) if found else 0

    @property
    def type(self) -> str:
        return leading_type(self[self._head.end() :])

    @property
    def initialiser(self) -> Operand:
        typed = split_list(self[self._head.end() :])[0]
        return Operand(self.type, typed[len(self.type) :].strip())

    @property
    def text(self) -> str | None:
        """Its bytes as the IR spells them, if it is a string."""
        value = self.initialiser.value
        return value[2:-1] if value.startswith('c"') else None

    @property
    def alignment(self) -> int:
        return stated_alignment(self)

    @property
    def debug_node(self) -> str | None:
        return attachment(self, "dbg")

    def with_constness(self, is_constant: bool) -> Global:
        start, end = self._head.span(3)
        return Global(self[:start] + ("constant" if is_constant else "global") + self[end:])

    def exported(self) -> Global:
        words = "".join(f"{word} " for word in self._head[2].split() if word not in _PRIVATE)
        return Global(self[: self._head.start(2)] + words + self[self._head.end(2) :])
