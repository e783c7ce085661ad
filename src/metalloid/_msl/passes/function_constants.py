"""Finds out what code does once its function constants have values, by letting LLVM fold it."""

from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.lines import without_lines
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.syntax import mentioned_globals

from .extract import Extract
from .symbols import INITIALISER, KERNEL

_FOLDING = ("sroa", "instruction_combine", "sccp", "simplify_cfg", "new_gvn", "global_opt")


def unset_constants_read(extract: Extract) -> list[str]:
    """The symbols of the constants that have no value, and whose reads no other constant rules out."""
    if not extract.unset_constants:
        return []
    remaining = set(mentioned_globals("".join(map(str, _folded(extract).functions.values()))))
    return [symbol for symbol in extract.unset_constants if symbol in remaining]


def returned_integer(extract: Extract) -> int | None:
    """What the extracted function returns, if that is a constant."""
    results = [each for each in _folded(extract, thoroughly=True).functions[KERNEL] if each.opcode == "ret"]
    return results[0].operands[0].integer if len(results) == 1 else None


def _folded(extract: Extract, *, thoroughly: bool = False) -> Module:
    from metalloid._msl.toolchain import jit, llvm

    module = without_lines(extract.module)
    for symbol in extract.unset_constants:
        line = module.variables[symbol]
        module.add(f"@{symbol} = external constant {line.type}, align {line.alignment}")
    _compute_where_read(module, extract.initialisers)
    target = jit.this_processor().machine()
    module.functions[KERNEL].export()
    linked = llvm.link(target, str(module))
    if thoroughly:
        llvm.optimise(linked, target)
    else:
        llvm.run_passes(linked, target, "always_inliner", "global_dead_code_eliminate", *_FOLDING * 3)
    return Module.parse(str(llvm.run_passes(linked, target, "global_dead_code_eliminate")))


def _compute_where_read(module: Module, initialisers: dict[str, str]) -> None:
    """A derived constant then counts only where it is used, and its value is in plain sight there."""
    module.functions.pop(INITIALISER, None)
    for name, function in module.functions.items():

        def compute_first(instruction: Instruction, name: str = name) -> list[str]:
            read = mentioned_globals(instruction) if instruction.opcode != "phi" else []
            needed = [initialisers[symbol] for symbol in read if initialisers.get(symbol, name) != name]
            return [*(f"call void @{initialiser}()" for initialiser in needed), instruction]

        if not initialisers.keys().isdisjoint(mentioned_globals(function.source)):
            function.rewrite(compute_first)
    for name in initialisers.values():
        function = module.functions[name]
        if "alwaysinline" not in function.header:
            function.header += " alwaysinline"
