"""Turns a thread that waits for others into one that returns instead, and is resumed later:

    int __mt_resume(arguments, thread, threadgroup_memory, int number, char* frames, long index)

runs thread `index` from rendezvous `number` (0 is the start) to the next, whose number it returns, or to its end.
Values that live across a rendezvous are kept in `frames`, one array for each. Where the thread has
been vectorised, `index` counts vectors. What follows from arguments and built-ins alone is computed again instead.
"""

from metalloid._msl.ir.cfg import edges_of, postorder
from metalloid._msl.ir.instruction import SPECULATABLE, Instruction, instructions
from metalloid._msl.ir.layout import measure
from metalloid._msl.ir.module import Block, Function, Module
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.passes.symbols import BUILTIN_PREFIX, RENDEZVOUS, THREAD
from metalloid._msl.passes.thread import ThreadBuild
from metalloid._msl.toolchain import llvm
from metalloid._util import align_up

FINISHED = 0xFFFF
MAX_THREADS = 1024
_RESUME = "__mt_resume"
_CHEAP = SPECULATABLE | {"getelementptr"}
_PARAMETERS = {"%arguments", "%thread", "%threadgroup"}


def make_resumable(build: ThreadBuild) -> None:
    """The rendezvous have been numbered."""
    if not build.operations:
        return
    if build.lanes > 1:  # the vectoriser's variables would each be given room in the frames
        build.module = llvm.transform(build.module, build.target, "sroa", "simplify_cfg")
    function = build.module.functions[THREAD]
    _isolate_rendezvous(function)
    local_memory = _hoist_invariants(function)
    # With every value that crosses a block in a stack slot of its own, saving one is a load and a store.
    module = llvm.transform(build.module, build.target, "register_to_memory")
    function = module.functions.pop(THREAD)
    frames = _Frames(module, MAX_THREADS // build.lanes)
    entry = function.blocks[0]
    slots = {str(i.result): i.allocated_type for i in entry.instructions if i.opcode == "alloca"}
    recomputed = {i.pointer for i in entry.instructions if i.opcode == "store"}
    unsaved = recomputed | local_memory
    saved = {name: type_ for name, type_ in slots.items() if name not in unsaved}
    live = _live_slots(function, set(saved))

    cases = []
    for block in list(function.blocks):
        if block.label.startswith("wait."):
            number = int(block.label.removeprefix("wait."))
            names = sorted(live[block.label])
            function.blocks.append(_suspend(block, number, {name: saved[name] for name in names}, frames))
            cases.append(f"i32 {number}, label %wake.{number}")
    entry.instructions[-1] = Instruction(
        f"switch i32 %number, label %{entry.successors[0]} [{' '.join(cases)}]"
    )

    def finish(instruction: Instruction) -> list[str] | None:
        if instruction.opcode == "alloca" and instruction.result in local_memory:
            return frames.local_memory(instruction)
        if instruction.calls("llvm.lifetime."):
            return []
        return [f"ret i32 {FINISHED}"] if instruction.opcode == "ret" and not instruction.operands else None

    function.rewrite(finish)
    function.header = (
        f"define i32 @{_RESUME}(ptr %arguments, ptr %thread, ptr %threadgroup, i32 %number, ptr %frames, "
        "i64 %index) nounwind alwaysinline" + (f" !dbg {function.debug_node}" if function.debug_node else "")
    )
    module.functions[_RESUME] = function
    module.add(_sweeps(build.operations))
    build.module, build.frame_bytes = llvm.transform(module, build.target, "sroa"), frames.size


def _isolate_rendezvous(function: Function) -> None:
    for block in function.blocks:  # which grows
        start = 1 if block.label.startswith("wait.") else 0
        for index, instruction in enumerate(block.instructions[start:], start):
            if instruction.callee == RENDEZVOUS:
                number = instruction.operands[1].value
                function.split(function.split(block, index, f"wait.{number}"), 1, f"after.{number}")
                break


def _hoist_invariants(function: Function) -> set[str]:
    """Moves them, and the local arrays, whose names it gives, to a new entry block that every resumption runs."""
    blocks = {block.label: block for block in function.blocks}
    pointers = Pointers(function)
    invariant, local_memory, hoisted = set(_PARAMETERS), set(), []
    for label in reversed(postorder(edges_of(function), function.blocks[0].label)):
        kept = []
        for instruction in blocks[label].instructions:
            opcode = instruction.opcode
            operands = {name for name in instruction.uses if not name.startswith("%type.")}
            pure = opcode in _CHEAP or instruction.calls(BUILTIN_PREFIX)
            pure = pure or opcode == "alloca" or pointers.argument_offset(instruction) is not None
            if pure and operands <= invariant:
                invariant.add(str(instruction.result))
                hoisted.append(instruction)
                if opcode == "alloca":
                    local_memory.add(str(instruction.result))
            else:
                kept.append(instruction)
        blocks[label].instructions = kept
    function.blocks.insert(
        0, Block("invariants", hoisted + instructions(f"br label %{function.blocks[0].label}"))
    )
    return local_memory


def _live_slots(function: Function, slots: set[str]) -> dict[str, set[str]]:
    """For each block, the slots that may be read from its start on before they are written."""
    live: dict[str, set[str]] = {}
    written: dict[str, set[str]] = {}
    for block in function.blocks:
        live[block.label], written[block.label] = set(), set()
        for instruction in block.instructions:
            opcode = instruction.opcode
            if opcode in ("load", "store") and (slot := instruction.pointer) in slots:
                if opcode == "store":
                    written[block.label].add(slot)
                elif slot not in written[block.label]:
                    live[block.label].add(slot)
    edges = edges_of(function)
    order, changed = postorder(edges, function.blocks[0].label), True
    while changed:
        changed = False
        for label in order:
            needed = set().union(*(live[successor] for successor in edges[label])) - written[label]
            changed |= not needed <= live[label]
            live[label] |= needed
    return live


class _Frames:
    def __init__(self, module: Module, count: int) -> None:
        self._module, self._count = module, count
        self._offsets: dict[str, int] = {}
        self.size = 0

    def _reserve(self, stride: int) -> int:
        offset = self.size
        # The extra cache lines keep one thread's values from all falling into the same cache set.
        self.size += align_up(stride * self._count, 128) + 128
        return offset

    def place(self, result: str, slot: str, type_: str) -> list[str]:
        stride = measure(self._module, type_)[0]
        if slot not in self._offsets:
            self._offsets[slot] = self._reserve(stride)
        return self._element(result, self._offsets[slot], stride)

    def local_memory(self, alloca: Instruction) -> list[str]:
        stride = align_up(measure(self._module, alloca.allocated_type)[0], alloca.alignment)
        return self._element(str(alloca.result), self._reserve(stride), stride)

    @staticmethod
    def _element(result: str, offset: int, stride: int) -> list[str]:
        return [
            f"{result}.array = getelementptr inbounds i8, ptr %frames, i64 {offset}",
            f"{result} = getelementptr inbounds [{stride} x i8], ptr {result}.array, i64 %index",
        ]


def _suspend(block: Block, number: int, saved: dict[str, str], frames: _Frames) -> Block:
    """Ends `block` at its rendezvous, and gives the block that takes up from there."""
    index, call = next((i, call) for i, call in enumerate(block.instructions) if call.callee == RENDEZVOUS)
    thread, _, operation, *words = call.arguments
    leave = [f"call void @__mt_offer({thread}, {operation}, {', '.join(words)}){call.attachments}"]
    enter = []
    for i, (slot, type_) in enumerate(saved.items()):
        out, back = f"%save.{number}.{i}", f"%restore.{number}.{i}"
        leave += frames.place(f"{out}.place", slot, type_)
        leave += [f"{out} = load {type_}, ptr {slot}", f"store {type_} {out}, ptr {out}.place"]
        enter += frames.place(f"{back}.place", slot, type_)
        enter += [f"{back} = load {type_}, ptr {back}.place", f"store {type_} {back}, ptr {slot}"]
    enter.append(f"{call.result} = call i64 @__mt_outcome({thread}, {operation})")
    wake = Block(f"wake.{number}", instructions(*enter) + block.instructions[index + 1 :])
    block.instructions[index:] = instructions(*leave, f"ret i32 {number}")
    return wake


def _sweeps(operations: list[int]) -> str:
    """`__mt_sweep_from(number, group)` calls a copy of the glue's `__mt_sweep` that is made for that number.

    Each gets a `__mt_resume` of its own. Inlined with a constant number, only that number's blocks are ever copied.
    """
    before, after = "ptr noalias %arguments, ptr noalias %thread, ptr %threadgroup", "ptr %frames, i64 %index"
    lines = [
        "declare void @__mt_offer(ptr, i32, i32, i32, i32, i32, i32, i32)",
        "declare i64 @__mt_outcome(ptr, i32)",
        "declare void @__mt_sweep(i32, i32, ptr, ptr)",
    ]
    numbers = range(len(operations) + 1)
    for number, operation in enumerate([-1, *operations]):
        lines += [
            f"define internal i32 @resume.{number}({before}, {after}) alwaysinline nounwind {{",
            f"  %next = call i32 @{_RESUME}({before}, i32 {number}, {after})",
            "  ret i32 %next\n}",
            f"define internal void @sweep.{number}(ptr %group) noinline nounwind {{",
            f"  call void @__mt_sweep(i32 {number}, i32 {operation}, ptr @resume.{number}, ptr %group)",
            "  ret void\n}",
        ]
    table = f"[{len(numbers)} x ptr]"
    lines += [
        f"@sweeps = internal constant {table} [{', '.join(f'ptr @sweep.{number}' for number in numbers)}]",
        "define void @__mt_sweep_from(i32 %number, ptr %group) alwaysinline {",
        f"  %place = getelementptr inbounds {table}, ptr @sweeps, i32 0, i32 %number",
        "  %sweep = load ptr, ptr %place",
        "  call void %sweep(ptr %group)",
        "  ret void\n}",
    ]
    return "\n".join(lines)
