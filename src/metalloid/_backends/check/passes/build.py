"""What the checker's passes tell each other, and in the end tell its run time."""

from dataclasses import dataclass, field

from metalloid._backends.check.tables import CheckTables
from metalloid._msl.passes.thread import ThreadBuild


@dataclass(kw_only=True)
class CheckBuild(ThreadBuild):
    check_tables: CheckTables
    hidden_constants: set[str] = field(default_factory=set)
    local_names: list[str] = field(default_factory=list)  # of arrays, by the number that `KEEP` is given
