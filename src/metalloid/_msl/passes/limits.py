"""Refuses a kernel that would take LLVM without end, or end it. LLVM runs in this process, so nothing could stop it."""

import re
from collections import Counter
from collections.abc import Collection

from metalloid._errors import CompileError
from metalloid._msl.ir.layout import leading_type, measure, stated_alignment, variable_type
from metalloid._msl.ir.lines import without_lines
from metalloid._msl.ir.module import Function, Module
from metalloid._msl.toolchain import cache, clang

MOST_INSTRUCTIONS = 2_000_000  # with every call inlined, before any optimisation
MOST_CONSTANT_BYTES = 64 << 20
MOST_LOCAL_BYTES = 1 << 30
MOST_RETURNED_BYTES = 4 << 10  # LLVM takes a result apart, in a time that grows with the square
MOST_ALIGNMENT = 2048  # LLVM's stack probes go wrong at a page
_REHEARSED_FROM = 60_000  # instructions
_REHEARSAL = clang.Limits(seconds=30)
_MOST_UNROLLED = 500_000  # instructions that the counts of `#pragma unroll` may add
_MOST_UNROLL_COUNT = 1024

_USE_A_BUFFER = "Keep large arrays in a device buffer."
_UNROLL_COUNT = re.compile(r'"llvm\.loop\.unroll\.count", i32 (\d+)')
_ALLOCATION = re.compile(r" = alloca (.*)")
_RESULT = re.compile(r"^  ret ([%\[{].*)", re.MULTILINE)
_CALL = re.compile(r"\bcall [^@\n]*@([\w.]+)\(")
_NOT_METAL = {
    "a built-in function of another platform": re.compile(
        r"@llvm\.(?:nvvm|returnaddress|frameaddress|read\w+counter|eh\.|thread\.pointer|clear_cache)"
    ),
    "the address of a label": re.compile(r"blockaddress\("),
    "a vector of a thousand elements or more": re.compile(r"<\d{4,} x "),
}


def enforce_limits(module: Module, root: str, where: str, shared: Collection[str]) -> None:
    """`shared` names the threadgroup variables, which a call is refused for. Also tames absurd unroll counts."""

    def refusal(problem: str, fix: str) -> CompileError:
        return CompileError(f"{where}: error: this kernel {problem}.\n{fix}")

    def check(amount: int, limit: int, what: str, fix: str) -> None:
        if amount > limit:
            raise refusal(f"has {what.format(f'{amount:,}')}, and the limit is {limit:,}", fix)

    texts = {name: str(function) for name, function in module.functions.items()}
    code = "\n".join(texts.values())
    variables = [line for name, line in module.variables.items() if name not in shared]
    everything = "\n".join([code, *module.types.values(), *(line.partition(' c"')[0] for line in variables)])
    for what, pattern in _NOT_METAL.items():
        if pattern.search(everything):
            raise refusal(f"uses {what}, which Metal does not have", "Use standard Metal instead.")

    def size(typed: str) -> int:
        return measure(module, leading_type(typed))[0]

    constant_bytes = sum(size(variable_type(line)) for line in variables)
    check(constant_bytes, MOST_CONSTANT_BYTES, "{} bytes of constants", _USE_A_BUFFER)
    alignment = max(map(stated_alignment, [*variables, *_ALLOCATION.findall(code)]), default=1)
    check(alignment, MOST_ALIGNMENT, "a variable that is aligned to {} bytes", "Ask for less in its alignas.")
    returned = max(map(size, set(_RESULT.findall(code))), default=0)
    check(returned, MOST_RETURNED_BYTES, "a function that returns {} bytes", "Fill a reference instead.")
    local_bytes = sum(size(text) * count for text, count in Counter(_ALLOCATION.findall(code)).items())
    check(local_bytes, MOST_LOCAL_BYTES, "{} bytes of local variables", _USE_A_BUFFER)

    calls = {
        name: [callee for callee in _CALL.findall(text) if callee in texts] for name, text in texts.items()
    }
    order, counts = _callees_first(calls), _unroll_counts(module)
    inlined: Counter[str] = Counter()
    for name in order:
        inlined[name] = texts[name].count("\n  ") + sum(inlined[callee] for callee in calls[name])
    fix = "Look for a template that calls itself many times over, and write a loop instead."
    check(inlined[root], MOST_INSTRUCTIONS, "{} instructions once its calls are inlined", fix)

    unrolled: Counter[str] = Counter()
    for name in order if counts else ():
        unrolled[name] = _unrolled_size(module.functions[name], counts, unrolled)
    if (
        unrolled[root] > inlined[root] + _MOST_UNROLLED
        or max(counts.values(), default=0) > _MOST_UNROLL_COUNT
    ):
        for name, line in module.metadata.items():  # without a count LLVM unrolls only as far as is sensible
            module.metadata[name] = _UNROLL_COUNT.sub('"llvm.loop.unroll.enable"', line)
    if inlined[root] > _REHEARSED_FROM:
        _rehearse(module, root, where)


def _rehearse(module: Module, root: str, where: str) -> None:
    """Has clang optimise a large kernel first, under limits that this process could not keep."""
    copy = Module.parse(without_lines(str(module)))
    copy.functions[root].header = copy.functions[root].header.replace("define internal ", "define ")
    for (
        name,
        line,
    ) in copy.variables.items():  # or what reads a constant that is yet to be set would fold away
        copy.variables[name] = line.replace(" = internal ", " = ", 1)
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


def _unroll_counts(module: Module) -> dict[str, int]:
    """By the attachment that marks a loop's last branch."""
    hints = {name: found for name, line in module.metadata.items() if (found := _UNROLL_COUNT.search(line))}
    return {
        f"!llvm.loop !{name}": int(hints[part][1])
        for name, line in (module.metadata.items() if hints else ())
        for part in re.findall(r"!(\d+)", line)
        if part in hints
    }


def _unrolled_size(function: Function, counts: dict[str, int], callees: Counter[str]) -> int:
    """clang writes a loop's blocks together, from its head to the branch back."""
    sizes: list[int] = []
    numbers: dict[str, int] = {}
    for block in function.blocks:
        numbers[block.label] = len(sizes)
        sizes.append(sum(1 + callees[instruction.callee or ""] for instruction in block.instructions))
        for mark in re.findall(r"!llvm\.loop !\d+", block.instructions[-1]):
            head = min((numbers[label] for label in block.successors if label in numbers), default=len(sizes))
            sizes[head:] = [size * counts.get(mark, 1) for size in sizes[head:]]
    return sum(sizes)
