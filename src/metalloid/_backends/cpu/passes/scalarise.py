"""Takes copies of structs apart into words, since the vectoriser gives each scalar a vector of its own."""

from collections.abc import Iterator

from metalloid._msl.ir.accesses import BULK_ACCESSES
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.ir.syntax import stated_alignment
from metalloid._msl.passes.symbols import THREAD

from .build import CpuBuild

_MAX_PIECES = 12  # a longer copy is quicker for one lane after another
_MAX_LOCAL_PIECES = 64  # but that would keep the lanes' local arrays from being interleaved


def split_copies(build: CpuBuild) -> None:
    function = build.module.functions[THREAD]
    pointers, count = Pointers(function), 0

    def split(call: Instruction) -> Iterator[str] | None:
        nonlocal count
        size = (
            call.operands[2].integer if call.calls(*BULK_ACCESSES) and not call.operands[3].integer else None
        )
        if size is None or (call.calls("llvm.memset") and call.operands[1].integer is None):
            return None
        alignment = min(stated_alignment(each) for each in call.arguments[:2] if each.startswith("ptr"))
        unit = next(unit for unit in (4, 2, 1) if size % unit == 0 and unit <= alignment)
        origins = (origin for each in call.operands[:2] for origin in pointers.origins(each.value))
        most = _MAX_LOCAL_PIECES if any(map(pointers.is_local, origins)) else _MAX_PIECES
        count += 1
        return _pieces(call, f"%piece.{count}", size, unit) if size <= unit * most else None

    function.rewrite(split)


def _pieces(call: Instruction, name: str, size: int, unit: int) -> Iterator[str]:
    (target, source, *_), type_, offsets = call.operands, f"i{8 * unit}", range(0, size, unit)
    if call.calls("llvm.memset"):
        values = dict.fromkeys(
            offsets, str(int.from_bytes(bytes([(source.integer or 0) % 256]) * unit, signed=True))
        )
    else:
        values = {offset: f"{name}.{offset}" for offset in offsets}
        for offset, value in values.items():
            yield f"{value}.from = getelementptr inbounds i8, {source}, i64 {offset}"
            yield f"{value} = load {type_}, ptr {value}.from, align {unit}{call.location}"
    for offset, value in values.items():
        yield f"{name}.{offset}.to = getelementptr inbounds i8, {target}, i64 {offset}"
        yield f"store {type_} {value}, ptr {name}.{offset}.to, align {unit}{call.location}"
