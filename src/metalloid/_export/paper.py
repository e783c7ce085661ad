"""A Metal that only takes notes, so that the Metal back end's own code can say what an app must do.

The back end's allocator, steps and indirect commands run against it unchanged. Its objects stand for the app's, and
the messages that they are sent are kept.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from metalloid._backends.base import Limits
from metalloid._backends.commands import Sampling
from metalloid._backends.metal.driver import Gpu
from metalloid._backends.metal.memory import Allocator, MetalMemory, SharedBuffer
from metalloid._backends.metal.program import Builder
from metalloid._backends.metal.steps import Preparer
from metalloid._msl.compiler import Entry
from metalloid._util import align_up


class Message(NamedTuple):
    receiver: Term
    selector: str  # as PyObjC spells it
    arguments: tuple[Any, ...]


class Term:
    """An object, a class or a constant."""

    def __init__(self, text: str, notes: list[Message]) -> None:
        self.text, self._notes = text, notes

    def __or__(self, other: Term) -> Term:
        return Term(f"{self.text} | {other.text}", self._notes)

    def __getattr__(self, selector: str) -> Callable[..., Term]:
        if selector.startswith("_"):
            raise AttributeError(selector)

        def send(*arguments: Any) -> Term:
            self._notes.append(Message(self, selector, arguments))
            return Term(selector, self._notes)

        return send


class _Framework:
    def __init__(self, notes: list[Message]) -> None:
        self._notes = notes

    def __getattr__(self, name: str) -> Term:
        return Term(name, self._notes)


class _Gpu:
    """Apple silicon. What differs between its generations is asked again when the app runs."""

    name = "Apple silicon"
    is_before_m3 = has_argument_buffers = False
    reads_and_writes_all_formats = True
    max_threadgroup_memory = Limits.max_threadgroup_memory
    pool = nullcontext

    def __init__(self, notes: list[Message]) -> None:
        self.metal, self.device = _Framework(notes), Term("device", notes)


class PaperBuffer(SharedBuffer):
    """`bytes` is what the app's buffer starts with. Its address is made up."""

    def __init__(self, resource: Term, address: int, nbytes: int) -> None:
        MetalMemory.__init__(self, resource, address, nbytes)
        self.bytes = np.zeros(nbytes, np.uint8)


@dataclass
class Thing:
    """A buffer, a texture or a sampler of the exported graph."""

    kind: str
    label: str  # a part of its name in C
    buffer: PaperBuffer | None = None
    recipe: Sequence[Message] = ()  # what the back end sent to make it


class _Allocator(Allocator):
    def __init__(self, paper: Paper) -> None:
        super().__init__(paper.gpu, lambda: None)
        self._paper, self._end = paper, 256

    def buffer(self, nbytes: int) -> PaperBuffer:
        buffer = PaperBuffer(self._paper.term("buffer"), self._end, nbytes)
        self._end += align_up(nbytes + 1, 256)
        self._paper.things[buffer.resource] = Thing("buffer", "own", buffer)
        return buffer

    def sampler(self, sampling: Sampling) -> Any:
        with self._paper.noting() as recipe:
            sampler = super().sampler(sampling)
        self._paper.things.setdefault(sampler, Thing("sampler", sampling.mag_filter, recipe=recipe))
        return sampler


class _Program:
    """As the back end's program and as both its pipelines. Their true limits are checked when the app runs."""

    max_group_size = Limits.max_group_size
    is_logging = False  # a kernel that logs is refused

    def __init__(self, entry: Entry) -> None:
        entry.require_constants()
        self.entry = self.state = entry
        self.direct = self.indirect = self
        self.threadgroup_bytes = entry.threadgroup_bytes


class Paper:
    def __init__(self) -> None:
        self._notes: list[Message] = []
        self._programs: dict[Entry, _Program] = {}
        self.things: dict[Term, Thing] = {}
        self.gpu = cast(Gpu, _Gpu(self._notes))
        self.allocator = _Allocator(self)
        self.preparer = Preparer(self.gpu, self.allocator, cast(Builder, self))

    def term(self, text: str) -> Term:
        return Term(text, self._notes)

    @contextmanager
    def noting(self) -> Iterator[list[Message]]:
        """Gives a list that afterwards holds what was sent meanwhile."""
        start, noted = len(self._notes), list[Message]()
        yield noted
        noted += self._notes[start:]
        del self._notes[start:]

    def encoded(self, work: Any) -> list[Message]:
        """What a step, or an indirect command buffer, sends to its encoders."""
        with self.noting() as noted:
            work.encode(self)
        return noted

    # As the back end's builder.
    def program(self, entry: Entry) -> _Program:
        if entry not in self._programs:
            self._programs[entry] = _Program(entry)
        return self._programs[entry]

    # As the back end's queue. Committing is the app's business.
    def note(self, work: object) -> None: ...

    def commit_if_long(self) -> None: ...

    def own_encoder(self, make: object) -> nullcontext[Term]:
        return nullcontext(self.term("encoder"))
