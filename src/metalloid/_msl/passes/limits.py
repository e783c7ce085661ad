"""Refuses a kernel that would take LLVM without end, or end it. LLVM runs in this process, so nothing could stop it."""

import re
from collections import Counter

from metalloid._errors import CompileError
from metalloid._msl.ir.layout import measure
from metalloid._msl.ir.lines import without_lines
from metalloid._msl.ir.module import Function, Module
from metalloid._msl.toolchain import cache, clang

from .pipeline import KernelBuild
from .symbols import KERNEL

MAX_INSTRUCTIONS = 2_000_000  # with every call inlined, before any optimisation
MAX_CONSTANT_BYTES = 64 << 20
MAX_LOCAL_BYTES = 1 << 30
MAX_RETURNED_BYTES = 4 << 10  # LLVM takes a result apart, in a time that grows with the square
MAX_ALIGNMENT = 2048  # LLVM's stack probes go wrong at a page
_REHEARSED_FROM = 60_000  # instructions
_REHEARSAL = clang.Limits(seconds=30)
_MAX_UNROLLED = 500_000  # instructions that the counts of `#pragma unroll` may add
_MAX_UNROLL_COUNT = 1024

_USE_A_BUFFER = "Keep large arrays in a device buffer."
_UNROLL_COUNT = re.compile(r'"llvm\.loop\.unroll\.count", i32 (\d+)')
_NOT_METAL = {
    "a built-in function of another platform": re.compile(
        r"@llvm\.(?:nvvm|returnaddress|frameaddress|read\w+counter|eh\.|thread\.pointer|clear_cache)"
    ),
    "the address of a label": re.compile(r"blockaddress\("),
    "a vector of a thousand elements or more": re.compile(r"<\d{4,} x "),
}


def enforce_limits(build: KernelBuild) -> None:
    """Also tames absurd unroll counts."""
    module, where = build.module, build.where

    def refusal(problem: str, fix: str) -> CompileError:
        return CompileError(f"{where}: error: this kernel {problem}.\n{fix}")

    def check(amount: int, limit: int, what: str, fix: str) -> None:
        if amount > limit:
            raise refusal(f"has {what.format(f'{amount:,}')}, and the limit is {limit:,}", fix)

    code = [each for function in module.functions.values() for each in function]
    variables = [line for name, line in module.variables.items() if name not in build.shared]
    everything = "\n".join(
        [
            *code,
            *(each.header for each in module.functions.values()),
            *module.types.values(),
            *(line.partition(' c"')[0] for line in variables),
        ]
    )
    for what, pattern in _NOT_METAL.items():
        if pattern.search(everything):
            raise refusal(f"uses {what}, which Metal does not have", "Use standard Metal instead.")

    def size(type_: str) -> int:
        return measure(module, type_)[0]

    allocations = [each for each in code if each.opcode == "alloca"]
    check(
        sum(size(line.type) for line in variables),
        MAX_CONSTANT_BYTES,
        "{} bytes of constants",
        _USE_A_BUFFER,
    )
    alignment = max([1, *(each.alignment for each in variables), *(each.alignment for each in allocations)])
    check(alignment, MAX_ALIGNMENT, "a variable that is aligned to {} bytes", "Ask for less in its alignas.")
    results = {result.type for each in code if each.opcode == "ret" for result in each.operands}
    returned = max(map(size, results), default=0)
    check(returned, MAX_RETURNED_BYTES, "a function that returns {} bytes", "Fill a reference instead.")
    types = Counter(each.allocated_type for each in allocations)
    local_bytes = sum(size(type_) * count for type_, count in types.items())
    check(local_bytes, MAX_LOCAL_BYTES, "{} bytes of local variables", _USE_A_BUFFER)

    calls = {
        name: [str(call.callee) for call in function if call.callee in module.functions]
        for name, function in module.functions.items()
    }
    order = _callees_first(calls)
    counts = [int(found[1]) for node in module.metadata.values() if (found := _UNROLL_COUNT.search(node))]
    inlined: Counter[str] = Counter()
    for name in order:
        inlined[name] = len(module.functions[name]) + sum(inlined[callee] for callee in calls[name])
    fix = "Look for a template that calls itself many times over, and write a loop instead."
    check(inlined[KERNEL], MAX_INSTRUCTIONS, "{} instructions once its calls are inlined", fix)

    unrolled: Counter[str] = Counter()
    for name in order if counts else ():
        unrolled[name] = _unrolled_size(module, module.functions[name], unrolled)
    if unrolled[KERNEL] > inlined[KERNEL] + _MAX_UNROLLED or max(counts, default=0) > _MAX_UNROLL_COUNT:
        for name, line in module.metadata.items():  # without a count LLVM unrolls only as far as is sensible
            module.metadata[name] = _UNROLL_COUNT.sub('"llvm.loop.unroll.enable"', line)
    if inlined[KERNEL] > _REHEARSED_FROM:
        _rehearse(module, where)


def _rehearse(module: Module, where: str) -> None:
    """Has clang optimise a large kernel first, under limits that this process could not keep."""
    copy = without_lines(module)
    copy.functions[KERNEL].export()
    # Or what reads a constant that is yet to be set would fold away.
    copy.variables = {name: line.exported() for name, line in copy.variables.items()}
    text = str(copy)

    def optimise() -> bytes:
        arguments = ["-cc1", "-triple", "nvptx64-nvidia-cuda", "-O2", "-emit-llvm-only", "-x", "ir", "-"]
        clang.run(arguments, subject=where, text=text, limits=_REHEARSAL)
        return b""

    cache.cached("rehearsed", [text], optimise)


def _callees_first(calls: dict[str, list[str]]) -> list[str]:
    """As far as recursion allows."""
    order, seen = [], set()
    pending = [(name, False) for name in calls]
    while pending:
        name, is_finished = pending.pop()
        if is_finished:
            order.append(name)
        elif name not in seen:
            seen.add(name)
            pending += [(name, True), *((callee, False) for callee in calls[name])]
    return order


def _unrolled_size(module: Module, function: Function, callees: Counter[str]) -> int:
    """clang writes a loop's blocks together, from its head to the branch back."""
    sizes: list[int] = []
    numbers: dict[str, int] = {}
    for block in function.blocks:
        numbers[block.label] = len(sizes)
        sizes.append(sum(1 + callees[instruction.callee or ""] for instruction in block.instructions))
        for count in filter(None, map(_UNROLL_COUNT.search, module.loop_hints(block.instructions[-1]))):
            head = min((numbers[label] for label in block.successors if label in numbers), default=len(sizes))
            sizes[head:] = [size * int(count[1]) for size in sizes[head:]]
    return sum(sizes)
