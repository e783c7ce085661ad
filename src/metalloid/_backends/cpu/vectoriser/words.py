"""Accesses the narrow members of an element, such as a pixel's four bytes, as whole 32-bit words.

Shifts part a word more quickly than shuffles do, and processors can mask and gather words but seldom bytes.
"""

from collections.abc import Sequence

from .values import Code

BYTES = 4


def starts_of(shifts: Sequence[int], size: int) -> Sequence[int]:
    """The shift of each word, if members of this size at these ascending shifts fill whole words. Else none."""
    starts = shifts[:: max(BYTES // size, 1)]
    filled = [start + part for start in starts for part in range(0, BYTES, size)]
    return starts if size < BYTES and list(shifts) == filled else ()


def split(code: Code, words: Sequence[str], type_: str, size: int) -> list[str]:
    """A vector for each member."""
    wide, narrow, members = code.of("i32"), code.of(f"i{8 * size}"), []
    for word in words:
        for bit in range(0, 8 * BYTES, 8 * size):
            part = code.emit(
                f"trunc {wide} {code.emit(f'lshr {wide} {word}, splat (i32 {bit})')} to {narrow}"
            )
            members.append(code.emit(f"bitcast {narrow} {part} to {code.of(type_)}"))
    return members


def joined(code: Code, members: Sequence[str], type_: str, size: int) -> list[str]:
    """A vector for each word."""
    wide, narrow, words = code.of("i32"), code.of(f"i{8 * size}"), list[str]()
    for number, member in enumerate(members):
        # Or a member that was never set would spoil its neighbours.
        frozen = code.emit(f"freeze {code.of(type_)} {member}")
        part = code.emit(
            f"zext {narrow} {code.emit(f'bitcast {code.of(type_)} {frozen} to {narrow}')} to {wide}"
        )
        if bit := 8 * (number * size % BYTES):
            part = code.emit(f"or {wide} {words.pop()}, {code.emit(f'shl {wide} {part}, splat (i32 {bit})')}")
        words.append(part)
    return words
