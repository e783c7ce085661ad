"""Rewrites that need types. clang's diagnostics say where they belong, and the source is compiled again."""

import re

from . import repair_bfloat
from .diagnostics import Diagnostic, Span
from .rewrites import overloads, own_functions
from .rewrites.methods import SELF
from .rewrites.variables import LOCAL_CONSTANT, give_bare_memory
from .tokens import Rendering, Tokens, is_word

_BY_VALUE = "::metal::__mt::by_value"
_SHIFT_COUNT = "::metal::__mt::shift_count"

_MIXED_CONDITIONAL = re.compile(r"incompatible operand types|conditional expression is ambiguous")
# clang may print a class in `constant` memory as only `const`.
_SPACE_OR_PACKED = re.compile(r"address_space|__mt_(?:device|constant|threadgroup)|packed_|'const ")
_AMBIGUOUS = re.compile(r"^(call to|use of overloaded operator) .* is ambiguous")
_TEXT = re.compile(r"'const char\[\d+\]'")
_NEEDS_OBJECT = re.compile(
    r"invalid use of member '\w+' in explicit object member function"
    r"|call to (non-static|explicit) member function without an object argument"
)


class Repairs:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._wrapped: set[tuple[int, int]] = set()

    def apply(self, diagnostics: list[Diagnostic], rendering: Rendering) -> bool:
        """Edit the tokens, and say whether anything changed."""
        changed = False
        for diagnostic in diagnostics:
            if not diagnostic.is_in_input:
                continue
            token = rendering.token_at(diagnostic.line, diagnostic.column)
            if _AMBIGUOUS.search(diagnostic.message) and own_functions.break_tie(
                self._tokens, token, diagnostic
            ):
                changed = True
                continue
            if diagnostic.message.startswith("variable does not have a constant initializer"):
                changed |= self._make_automatic(token)
            elif "'loader_uninitialized' attribute must have a trivial" in diagnostic.message:
                changed |= give_bare_memory(self._tokens, token)
            elif _NEEDS_OBJECT.match(diagnostic.message):
                changed |= self._name_object(token)
            elif _AMBIGUOUS.search(diagnostic.message):
                changed |= self._break_tie(diagnostic, rendering)
            elif "__mt_constant char" in (why := " ".join([diagnostic.message, *diagnostic.reasons])):
                changed |= bool(_TEXT.search(why)) and self._make_text_constant(token)
            for function, span in _wrappers(diagnostic):
                first = rendering.token_at(span.line, span.column)
                last = rendering.token_at(span.end_line, span.end_column - 1)
                changed |= self._wrap(function, first, last)
            for first, last in repair_bfloat.operands(diagnostic, self._tokens, rendering):
                changed |= self._wrap(repair_bfloat.AS_NUMBER, first, last)
        return changed

    def _wrap(self, function: str, first: int, last: int) -> bool:
        if (first, last) in self._wrapped:
            return False
        self._wrapped.add((first, last))
        self._tokens.prepend(first, f" {function}((")
        self._tokens.append(last, "))")
        return True

    def _break_tie(self, diagnostic: Diagnostic, rendering: Rendering) -> bool:
        for note in diagnostic.notes:
            if note.is_in_input and note.message.startswith("candidate"):
                return overloads.break_tie(self._tokens, rendering.token_at(note.line, note.column))
        return False

    def _make_text_constant(self, start: int) -> bool:
        """The string literals from here to the statement's end, which in Metal lie in constant memory."""
        tokens, changed = self._tokens, False
        for index in range(start, tokens.find(start, (";",))):
            if tokens.output[index].startswith('"') and not tokens[index - 1].startswith('"'):
                tokens.prepend(index, "(const __mt_constant char*)")
                changed = True
        return changed

    def _name_object(self, member: int) -> bool:
        """See rewrites/methods.py."""
        tokens = self._tokens
        while tokens[member - 1] == "::" and is_word(tokens[member - 2]):
            member -= 2
        has_object = any(SELF in tokens.output[index] for index in range(member - 1, -1, -1))
        if not has_object or SELF in tokens.output[member]:
            return False
        tokens.prepend(member, f" {SELF}.{'template ' if self._is_template_call(member) else ''}")
        return True

    def _is_template_call(self, name: int) -> bool:
        end = self._tokens.after_angles(name + 1) if self._tokens[name + 1] == "<" else None
        return end is not None and self._tokens[end] == "("

    def _make_automatic(self, name: int) -> bool:
        """A `constant` local whose value is computed becomes a `const` one."""
        output = self._tokens.output
        start = next((index for index in range(name, -1, -1) if LOCAL_CONSTANT in output[index]), None)
        if start is None:
            return False
        for index in range(start, name):
            output[index] = re.sub(rf"\bstatic\b|{LOCAL_CONSTANT}|__mt_constant", " ", output[index])
        return True


def _wrappers(diagnostic: Diagnostic) -> list[tuple[str, Span]]:
    """The expressions to pass through a function."""
    message, spans = diagnostic.message, diagnostic.spans
    if _MIXED_CONDITIONAL.match(message) and _SPACE_OR_PACKED.search(message):
        return [(_BY_VALUE, span) for span in spans]
    # clang folds these to poison if it can see both operands.
    if "[-Wshift-count-" in message:
        return [(_SHIFT_COUNT, span) for span in spans[-1:]]
    if "[-Wdivision-by-zero]" in message:
        return [(_BY_VALUE, span) for span in spans[-1:]]
    return []
