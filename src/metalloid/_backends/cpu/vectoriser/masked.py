"""Masked loads, stores, gathers and scatters, of which few processors have all.

LLVM spells a missing one out lane by lane, and a few hundred of those take it many seconds. So past a function's
first few, each calls one copy that all share.
"""

from typing import Literal, TypeAlias

from .operations import suffix
from .values import Code

Kind: TypeAlias = Literal["load", "store", "gather", "scatter"]


def is_native(code: Code, kind: Kind, size: int) -> bool:
    machine = code.machine
    if kind in ("gather", "scatter"):  # LLVM avoids the gathers of many processors with only AVX2
        return machine.has_avx512 and size >= 4
    return machine.has_avx512 or (machine.has_masked_loads and kind == "load" and size >= 4)


def masked(code: Code, kind: Kind, type_: str, size: int, address: str, flags: str, stored: str = "") -> str:
    """Gives what it has loaded. `address` is a vector for a gather or a scatter. No value comes with its type."""
    vector, is_apart = code.of(type_), kind in ("gather", "scatter")
    name = f"masked.{kind}.{suffix(type_, code.width)}.{f'v{code.width}' * is_apart}p0"
    result, pointer = "void" if stored else vector, code.of("ptr") if is_apart else "ptr"

    def listed(address: str, flags: str, stored: str) -> str:
        where = f"{pointer} align 1 {address}, {code.of('i1')} {flags}"
        return f"({vector} {stored}, {where})" if stored else f"({where})"

    def intrinsic(address: str, flags: str, stored: str) -> str:
        arguments = listed(address, flags, stored)
        return f"call {result} @llvm.{name}{arguments if stored else f'{arguments[:-1]}, {vector} zeroinitializer)'}"

    if is_native(code, kind, size) or code.may_spell_out():
        call = intrinsic(address, flags, stored)
    else:
        own = "%address", "%flags", stored and "%stored"
        body = (
            f"{intrinsic(*own)}\n  ret void"
            if stored
            else f"%loaded = {intrinsic(*own)}\n  ret {result} %loaded"
        )
        code.helpers[name] = (
            f"define internal {result} @{name}{listed(*own)} noinline nounwind {{\n  {body}\n}}\n"
        )
        call = f"call {result} @{name}{listed(address, flags, stored)}"
    if stored:
        code.do(call)
    return "" if stored else code.emit(call)
