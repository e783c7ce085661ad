"""In a draw, `uint2(position.xy)` is the thread's own pixel. Told so, LLVM reads texels in rows and gathers none."""

import re

from metalloid._msl.ir.module import Function, Instruction

PIXEL_KERNEL = "__mt_draw_pixels"  # as in stages/pixels.metal

_PIXEL = re.compile(r"(\S+) = call i32 @__mt_builtin_thread_position_in_grid\(")
_AS_FLOAT = re.compile(r"(\S+) = sitofp i32 (\S+) to float")
_CENTRE = re.compile(r"(\S+) = fadd (?:contract )?float ([^,]+), 5\.000000e-01")
_TRUNCATED = re.compile(r"(\S+) = call i(16|32) @llvm\.fpto[su]i\.sat\.i\d+\.f32\(float ([^)]+)\)")


def fold_centres(thread: Function) -> None:
    """Only for the pixel kernel, whose positions are small enough to be exact as floats and as shorts."""
    sources = {found[1]: found[1] for each in thread if (found := _PIXEL.match(each))}
    for step in (_AS_FLOAT, _CENTRE):
        steps = filter(None, map(step.match, thread))
        sources = {found[1]: sources[found[2]] for found in steps if found[2] in sources}

    def fold(instruction: Instruction) -> list[str] | None:
        found = _TRUNCATED.match(instruction)
        if not found or found[3] not in sources:
            return None
        cast = "bitcast" if found[2] == "32" else "trunc"
        return [f"{found[1]} = {cast} i32 {sources[found[3]]} to i{found[2]}"]

    thread.rewrite(fold)
