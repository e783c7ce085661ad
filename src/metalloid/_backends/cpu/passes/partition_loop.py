"""Splits the edges off each row of a grid of known width, so that a stencil's guards and clamps fold between them."""

from metalloid._msl.ir.module import Module
from metalloid._msl.passes.symbols import POSITION, THREAD
from metalloid._msl.toolchain import llvm

from .build import CpuBuild

# Splitting makes two copies of the kernel, and vectorising them two more.
_MAX_INSTRUCTIONS = 2500
_MIN_WIDTH = 32
_CLAMPS = ("llvm.smin", "llvm.smax", "llvm.umin", "llvm.umax", "llvm.usub.sat")


def has_boundary_tests(module: Module) -> bool:
    """Whether the thread compares, clamps or wraps integers, as code that minds a grid's edges does."""
    thread = module.functions[THREAD]
    return any(each.opcode in ("icmp", "srem", "urem", "and") or each.calls(*_CLAMPS) for each in thread)


def partition_rows(build: CpuBuild) -> None:
    """Adds `__mt_interior_thread`, whose x is known to lie between the edges."""
    module, known = build.module, build.known
    width = int.from_bytes(bytes(known[i] for i in range(4)), "little") if known.keys() >= {0, 1, 2, 3} else 0
    if build.operations or build.is_queued or build.by_group or width < _MIN_WIDTH:
        return
    if len(module.functions[THREAD]) > _MAX_INSTRUCTIONS or not has_boundary_tests(module):
        return
    build.edge = edge = 16 if width >= 1024 else 8  # a whole vector, where a row can afford it
    interior = module.functions[THREAD].copy("__mt_interior_thread")
    ranged = f"call range(i32 {edge}, {width - edge}) i32 @{POSITION}(ptr %thread, i32 0)"
    interior.rewrite(
        lambda call: (
            [f"{call.result} = {ranged}"]
            if call.callee == POSITION and call.operands[1].integer == 0
            else None
        )
    )
    module.functions[interior.name] = interior
    build.module = llvm.simplified(module, build.target)
