"""Parses clang's messages about the rewritten source, and retells them about the source that the user wrote."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from metalloid._errors import CompileError
from metalloid._msl.source import Source

from . import locations
from .locations import Location, Locator
from .spelling import explain, in_msl_terms
from .tokens import Rendering, Tokens

_MAX_ERRORS = 5
_MAX_NOTES = 3
_DIAGNOSTIC = re.compile(
    r"^(?P<file>.+?):(?P<line>\d+):(?P<column>\d+):(?:(?P<spans>(?:\{[\d:-]+\})+):)? "
    r"(?:fatal )?(?P<severity>error|warning|note): (?P<message>.*)$",
    re.MULTILINE,
)
_SPAN = re.compile(r"\{(\d+):(\d+)-(\d+):(\d+)\}")
_USEFUL_NOTE = re.compile(r"in instantiation of|previous (definition|declaration)|to match this")
_INCLUDED_FROM = re.compile(r"^In file included from (.+):(\d+):$", re.MULTILINE)
_UNDECLARED = re.compile(r"use of undeclared identifier|no member named")
_PRINTERS = ("printf", "fprintf", "puts")
_LOG = "metal::os_log_default.log"


class Refusal(Exception):
    """The rewriter met something that it must not pass on."""

    def __init__(self, token: int, message: str) -> None:
        super().__init__(message)
        self.token = token


class Span(NamedTuple):
    line: int
    column: int
    end_line: int
    end_column: int  # one past the end


@dataclass
class Diagnostic:
    file: str
    line: int
    column: int
    spans: list[Span]
    severity: str
    message: str
    notes: list["Diagnostic"] = field(default_factory=list)

    @property
    def is_in_input(self) -> bool:
        return self.file == "<stdin>"

    @property
    def reasons(self) -> list[str]:
        """Why each candidate of an overload was rejected."""
        return [
            note.message.partition(": ")[2] for note in self.notes if note.message.startswith("candidate")
        ]


def parse(messages: str) -> list[Diagnostic]:
    """Errors and warnings, each with its notes."""
    found: list[Diagnostic] = []
    for match in _DIAGNOSTIC.finditer(messages):
        spans = [Span(*map(int, numbers)) for numbers in _SPAN.findall(match["spans"] or "")]
        line, column = int(match["line"]), int(match["column"])
        diagnostic = Diagnostic(match["file"], line, column, spans, match["severity"], match["message"])
        if diagnostic.severity != "note":
            found.append(diagnostic)
        elif found:
            found[-1].notes.append(diagnostic)
    return found


def refusal_error(refusal: Refusal, tokens: Tokens, source: Source) -> CompileError:
    return CompileError(
        _describe(Locator(tokens, source).locate(refusal.token), "error", str(refusal), source)
    )


def preprocessing_error(messages: str, source: Source) -> CompileError:
    reports = []
    for error in _errors(messages, source)[:_MAX_ERRORS]:
        message = error.message
        if error.file == "<command line>":
            reports.append(f"{source.name}: error in 'defines': {message}")
            continue
        if message in ("'stdio.h' file not found", "'cstdio' file not found"):
            message += f': to print, #include <metal_logging> and write {_LOG}("x = %f", x)'
        elif message.endswith("file not found"):
            message += ": put it beside the file that includes it, or name its folder in 'include_dirs'"
        reports.append(_describe(_written_location(error, messages, source), "error", message, source))
    return CompileError("\n".join(reports))


def compile_error(messages: str, tokens: Tokens, rendering: Rendering, source: Source) -> CompileError:
    locator = Locator(tokens, source)
    errors = _errors(messages, source)
    reports: dict[Location, list[str]] = {}  # one for each place: later errors there follow from the first
    printers: set[int] = set()  # after one, clang tries a like name, such as rint, and complains of that
    for error in errors:
        trail = _trail(error, rendering, locator)
        if not trail or (location := locator.locate(trail[0][0])) in reports:
            continue
        if (printer := _printer_at(tokens, trail[0][0])) in printers:
            continue
        if len(reports) == _MAX_ERRORS:
            break
        message = explain(error.message, error.reasons)
        if printer is not None and _UNDECLARED.match(error.message):
            printers.add(printer)
            message = _instead_of_printf(tokens, printer)
        reports[location] = [_describe(location, "error", message, source)]
        notes = [(token, note) for token, note in trail[1:] if _USEFUL_NOTE.match(note.message)]
        for token, note in notes[-_MAX_NOTES:]:
            if (noted := locator.locate(token)) != location:
                reports[location].append(_describe(noted, "note", in_msl_terms(note.message), source))
    if not reports:
        where = f"{Path(errors[0].file).name}:{errors[0].line}"
        return CompileError(f"{source.name}: error in Metalloid's own {where}: {errors[0].message}")
    return CompileError("\n".join(line for report in reports.values() for line in report))


def _printer_at(tokens: Tokens, token: int) -> int | None:
    """The name of printf or the like, if the token starts a call of it or is its stream."""
    name = token + {"std": 2, "metal": 2, "stdout": -2, "stderr": -2}.get(tokens[token], 0)
    return name if tokens[name] in _PRINTERS and tokens[name + 1] == "(" else None


def _instead_of_printf(tokens: Tokens, name: int) -> str:
    """The user's own call, as Metal has it."""
    start = tokens.find(name + 2, (",",)) + 1 if tokens[name] == "fprintf" else name + 2
    listed = range(start, tokens.after(name + 1) - 1)
    arguments = "".join(" " * bool(tokens.gaps[at]) + tokens[at] for at in listed).strip()
    arguments = re.sub(r'^("(?:[^"\\]|\\.)*?)\\n"', r'\1"', arguments)  # each message is a line
    return f"Metal has no {tokens[name]}: #include <metal_logging> and write {_LOG}({arguments})"


def _trail(error: Diagnostic, rendering: Rendering, locator: Locator) -> list[tuple[int, Diagnostic]]:
    """The error and its notes that point into the user's code, innermost first, each with its token."""
    steps = [step for step in (error, *error.notes) if step.is_in_input]
    trail = [(rendering.token_at(step.line, step.column), step) for step in steps]
    return [step for step in trail if locator.is_users(step[0])] or trail[:1]


def _errors(messages: str, source: Source) -> list[Diagnostic]:
    errors = [diagnostic for diagnostic in parse(messages) if diagnostic.severity == "error"]
    if not errors:
        raise CompileError(f"{source.name}: clang failed before it read the source: {messages.strip()}")
    return errors


def _written_location(error: Diagnostic, messages: str, source: Source) -> Location:
    """The preprocessor reads the user's own text, so only bytes need turning into characters."""
    if locations.is_ours(error.file):
        for file, number in reversed(_INCLUDED_FROM.findall(messages)):
            if not locations.is_ours(file):
                return Location(file, int(number), 0)
    lines = locations.text_of(error.file, source).split("\n")
    line = lines[error.line - 1] if 0 < error.line <= len(lines) else ""
    before = line.encode("utf-8", "replace")[: error.column - 1].decode("utf-8", "ignore")
    return Location(error.file, error.line, len(before) + 1)


def _describe(location: Location, severity: str, message: str, source: Source) -> str:
    column = f":{location.column}" if location.column else ""
    heading = f"{location.file}:{location.line}{column}: {severity}: {message}"
    return "\n".join([heading, *(f"    {line}" for line in locations.excerpt(location, source))])
