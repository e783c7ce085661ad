"""Carries source lines through the vectoriser, for a build whose instructions are to be counted by line.

The vectoriser writes new code, and puts a comment with the location before what it writes for each instruction.
"""

from metalloid._msl.ir.instruction import Instruction

COMMENT = "; at"


def with_lines(body: str) -> str:
    lines, location = [], ""
    for line in body.split("\n") if COMMENT in body else [body]:
        if line.lstrip().startswith(COMMENT):
            location = line.partition(COMMENT)[2]
        else:
            lacks_one = location and not line.endswith(":") and not Instruction(line.strip()).location
            lines.append(line + location if lacks_one else line)
    return "\n".join(lines)
