"""A user's kernel as a function that a fused kernel calls, for any thread of its own grid:

    void member(arguments, threadgroup memory, ptr rounds, ptr flags, the built-ins that it uses..., its context...)

Where some threads of the fused group may be elsewhere at a member's barrier, having returned or never called it, each
barrier first stamps a flag with its round. The others wait at barriers of their own until a round goes unstamped.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from metalloid._backends.block import Variant
from metalloid._msl.compiler import Entry
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.lines import drop_lines
from metalloid._msl.ir.module import Module
from metalloid._msl.passes.common import drop_source_lines, inlining
from metalloid._msl.passes.hand_overs import fence_between_threads
from metalloid._msl.passes.pin import pin_known_bytes
from metalloid._msl.passes.pipeline import run_pipeline
from metalloid._msl.passes.symbols import BARRIER_CALL, BUFFER, BUILTIN_PREFIX, READ_GRID, THREAD
from metalloid._msl.passes.thread import ThreadBuild
from metalloid._msl.toolchain import llvm
from metalloid._msl.toolchain.jit import this_processor
from metalloid._optimize.analysis.footprint import Footprint
from metalloid._optimize.analysis.marks import drop_address_hints, same_pointer

from .addresses import Addresses
from .code import Code, Value


@dataclass(frozen=True)
class Member:
    key: str
    entry: Entry = field(compare=False, repr=False)
    variant: Variant = field(compare=False, repr=False)
    footprint: Footprint = field(compare=False, repr=False)
    stamps_barriers: bool = False
    addresses: Addresses | None = None  # if its accesses go elsewhere

    @property
    def parameters(self) -> list[str]:
        builtins = (f"i32 %builtin.{name}.{axis}" for name, axis in self.footprint.facts.builtins)
        context = self.addresses.parameters if self.addresses else ()
        return ["ptr %arguments", "ptr %threadgroup", "ptr %rounds", "ptr %flags", *builtins, *context]


def stamp(code: Code, rounds: object, flags: object) -> tuple[Value, Value]:
    """Starts a round. Gives its number, and the flag that belongs to it."""
    number = code.emit(f"load i32, ptr {rounds}")
    code.do(f"store i32 {number + 1}, ptr {rounds}")
    return number, code.at(flags, number % 2, 4)


def define(members: Mapping[Member, str]) -> str:
    """A module with these functions. All are of one kernel, and all or none have `addresses`."""
    first = next(iter(members))
    module = Module.parse(first.footprint.ir) if first.addresses else _inlined(first)
    thread = module.functions.pop(THREAD)
    module.functions.pop(READ_GRID, None)
    for member, name in members.items():
        module.functions[name] = function = thread.copy(name)
        function.blocks  # noqa: B018 - they are read from the old header's text
        function.header = (
            f"define void @{name}({', '.join(member.parameters)}) convergent nounwind alwaysinline"
        )
        if member.addresses:
            member.addresses.apply(module, function)
        function.rewrite(partial(_answered, member, Code("m")))
    drop_lines(module)
    return str(llvm.link(this_processor().machine(), str(module), exports=members.values()))


def _inlined(member: Member) -> Module:
    build = ThreadBuild(
        name=member.entry.name,
        module=Module.parse(member.entry.ir()),
        entry=member.entry,
        target=this_processor().machine(),
        slots=member.footprint.layout.slots,
        known=dict(member.variant.known),
    )
    passes = (
        drop_source_lines,
        *inlining("instruction_combine"),
        fence_between_threads,
        drop_address_hints,
        pin_known_bytes,
    )
    return run_pipeline("member", passes, build).module


def _answered(member: Member, code: Code, call: Instruction) -> list[str] | None:
    if call.callee == BUFFER:  # it may be on the chip now
        return [same_pointer(call, call.operands[0].value)]
    if call.calls(BUILTIN_PREFIX):
        builtin = str(call.callee).removeprefix(BUILTIN_PREFIX), int(call.operands[1].value)
        is_used = builtin in member.footprint.facts.builtins
        return [f"{call.result} = add i32 {'%builtin.{}.{}'.format(*builtin) if is_used else 0}, 0"]
    if call.callee != BARRIER_CALL or not member.stamps_barriers:
        return None
    code.lines = []
    number, flag = stamp(code, "%rounds", "%flags")
    code.do(f'store atomic i32 {number}, ptr {flag} syncscope("block") monotonic, align 4')
    code.barrier()
    return code.lines
