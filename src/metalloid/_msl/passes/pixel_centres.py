"""In a draw, `uint2(position.xy)` is the thread's own pixel. Told so, LLVM reads texels in rows and gathers none."""

from metalloid._msl.ir.instruction import Instruction

from .symbols import POSITION, THREAD
from .thread import ThreadBuild

PIXEL_KERNEL = "__mt_draw_pixels"
_HALF = "5.000000e-01"


def fold_pixel_centres(build: ThreadBuild) -> None:
    """Only for the pixel kernel, whose positions are small enough to be exact as floats and as shorts."""
    if build.entry.name != PIXEL_KERNEL:
        return
    thread = build.module.functions[THREAD]
    pixels = {each.result for each in thread if each.callee == POSITION}
    floats = {
        each.result: each.operands[0].value
        for each in thread
        if each.opcode == "sitofp" and each.type == "float" and each.operands[0].value in pixels
    }
    centres = {
        each.result: floats[each.operands[0].value]
        for each in thread
        if each.opcode == "fadd" and each.operands[0].value in floats and each.operands[1].value == _HALF
    }

    def fold(call: Instruction) -> list[str] | None:
        truncates = call.calls("llvm.fptosi.sat.", "llvm.fptoui.sat.") and call.type in ("i16", "i32")
        if not truncates or call.operands[0].value not in centres:
            return None
        cast = "bitcast" if call.type == "i32" else "trunc"
        return [f"{call.result} = {cast} i32 {centres[call.operands[0].value]} to {call.type}"]

    thread.rewrite(fold)
