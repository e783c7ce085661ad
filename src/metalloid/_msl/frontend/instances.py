"""Template kernels named by [[host_name]]. A file may hold thousands, so each is compiled only on demand."""

from collections import Counter
from functools import cached_property

from . import declarations
from .diagnostics import Refusal
from .scopes import Kind, Structure, is_attribute
from .tokens import Tokens

_NOT_KERNELS = frozenset({"vertex", "fragment", "visible", "stitchable"})


class Instances:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._spans: dict[str, slice] = {}  # each explicit instantiation, by host name
        for start in tokens.positions({"template"}) if "host_name" in tokens.texts else ():
            if tokens[start + 1] == "<" or tokens[start - 1] in (".", "->", "::", "extern"):
                continue
            name, span = declarations.host_name(tokens, start), slice(start, tokens.find(start, (";",)))
            if name is None or not _NOT_KERNELS.isdisjoint(tokens.texts[span]):
                continue
            if name in self._spans:
                raise Refusal(start, f"kernel '{name}' is already defined: give each its own host_name")
            self._spans[name] = span
            _move_attributes_to_front(tokens, span)
        self._rewritten = {name: tokens.output[span] for name, span in self._spans.items()}
        self.names = list(self._spans)

    def set_aside(self, tokens: Tokens) -> None:
        for span in self._spans.values():
            tokens.erase(span.start, span.stop)

    def keep_only(self, tokens: Tokens, kernel: str) -> None:
        """Brings the kernel back if it is an instance, and removes those that it cannot call."""
        if kernel in self._spans:
            tokens.output[self._spans[kernel]] = self._rewritten[kernel]
        for name, (start, stop) in self._uncalled_kernels.items():
            if name != kernel:
                tokens.erase(start, stop)

    @cached_property
    def _uncalled_kernels(self) -> dict[str, tuple[int, int]]:
        """The plain kernels whose names nothing else spells."""
        tokens, spans = self._tokens, {}
        spelled = Counter(tokens.texts)
        for place in Structure(tokens, set(tokens.positions({"kernel"}))).places.values():
            start = declarations.first_token(tokens, place.statement)
            if place.scope.kind is not Kind.NAMESPACE or tokens[start] == "template":
                continue
            name = declarations.name_of(tokens, start)
            if name is not None and spelled[tokens[name]] == 1 and declarations.stage_of(tokens, start):
                spans[tokens[name]] = start, declarations.last_token(tokens, start) + 1
        return spans


def _move_attributes_to_front(tokens: Tokens, span: slice) -> None:
    """clang ignores or rejects those that follow the name of an instantiation."""
    index = declarations.name_of(tokens, span.start) or span.stop
    while index < span.stop:
        if is_attribute(tokens, index):
            tokens.append(span.start, f" {tokens.spell(index, tokens.after(index))} ")
            tokens.erase(index, tokens.after(index))
        index = tokens.after(index)
