"""Reports what Apple's compiler would refuse in the files of a kernel that runs."""

from weakref import WeakKeyDictionary

from metalloid._findings import Checking
from metalloid._msl.compiler import Entry
from metalloid._msl.frontend.locations import text_of
from metalloid._msl.portability import Problem, problems_of

_KIND = "portability"
_found: WeakKeyDictionary[Entry, list[tuple[Problem, str]]] = WeakKeyDictionary()  # each with its line's text


def report_portability(entry: Entry, checking: Checking) -> None:
    """A problem stops every kernel of its file, so it is reported once, with the first of them that runs."""
    if entry.is_fused:
        return
    if entry not in _found:
        _found[entry] = [(each, _line(entry, each)) for each in problems_of(entry.compilation, [entry])]
    if not _found[entry]:
        return
    reported = {(each.file, each.line, each._subject) for each in checking.findings if each.kind == _KIND}
    for problem, text in _found[entry]:
        if problem not in reported:
            message = f"Apple's compiler would refuse this file. {problem.message}"
            checking.report(
                _KIND, entry.signature.name, (problem.file, problem.line, text), message, problem.message
            )


def _line(entry: Entry, problem: Problem) -> str:
    sources = entry.compilation.sources
    source = next((each for each in sources if each.name == problem.file), sources[0])
    return "".join(text_of(problem.file, source).split("\n")[problem.line - 1 : problem.line]).strip()
