"""What a kernel does with its pointer parameters: which it indexes, and which it writes through."""

from metalloid._msl.ir.accesses import accesses
from metalloid._msl.ir.lines import drop_lines
from metalloid._msl.ir.module import Function, Module
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.toolchain import llvm

from .symbols import KERNEL


def indexed_positions(ir: str) -> list[int]:
    """Of the kernel's parameters. An index that is the constant 0 does not count."""
    kernel = inlined(ir).functions[KERNEL]
    return _positions(kernel, {gep.base.value for instruction in kernel if (gep := instruction.gep)})


def written_positions(ir: str) -> list[int]:
    """A write through a pointer that was loaded from a parameter does not count."""
    module = inlined(ir)
    kernel = module.functions[KERNEL]
    pointers = Pointers(kernel)
    written = (pointers.origins(access.pointer) for access in accesses(kernel, module) if access.writes)
    return _positions(kernel, set().union(*written))


def inlined(ir: str) -> Module:
    module = Module.parse(ir)
    drop_lines(module)
    module.functions[KERNEL].export()
    target = llvm.machine("nvptx64-nvidia-cuda", "sm_90")
    return llvm.transform(module, target, "always_inliner", "sroa", "instruction_combine")


def _positions(kernel: Function, names: set[str]) -> list[int]:
    return [i for i, parameter in enumerate(kernel.parameters) if parameter.rpartition(" ")[2] in names]
