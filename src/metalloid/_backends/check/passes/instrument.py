"""Puts a hook before every access, which gets its address and the argument or variable that it is derived from.

The hook gives back that address, or a dummy's if the access is out of bounds, so that the kernel can go on.
"""

import itertools
from collections.abc import Iterator, Sequence

from metalloid._backends.check.tables import CONSTANTS, Root, RootKind
from metalloid._msl.ir.accesses import Access, accesses
from metalloid._msl.ir.instruction import Instruction, instructions
from metalloid._msl.ir.layout import array_shape, measure, struct_members
from metalloid._msl.ir.lines import source_position
from metalloid._msl.ir.module import Function, Module
from metalloid._msl.ir.slots import DESCRIPTOR_BYTES, Slot
from metalloid._msl.passes.symbols import BARRIER_CALL, BUILTIN_PREFIX, LOG_END, SIMD_BARRIER_CALL, THREAD
from metalloid._util import align_up

from .build import CheckBuild, Guarded
from .dataflow import Dataflow, contents
from .provenance import UNKNOWN, Provenance

KEEP = "__mt_check_keep"

# A site is a place and these flags, as in check/hooks.h.
_ALIGNMENT_SHIFT = 16
_ONLY_COPIED, _READS, _WRITES, _RESULT_USED = (1 << bit for bit in range(20, 24))
_IS_BARRIER = 0x80  # beside a barrier's memory flags, so that its word is never 0
_DUMMY_BYTES = 4096
_MAX_STACK_BYTES = 4096  # of one variable
_RED_ZONE = 64
_TRUSTED = -2  # the argument block, as our own code reads it
_PARAMETER_KINDS: dict[str, RootKind] = {
    "address": "buffer",
    "value": "value",
    "threadgroup offset": "scratch",
}
_AS_IF_PURE = "nounwind willreturn memory(inaccessiblemem: read)"
_HOOKS = f"""
declare ptr @__mt_check_read(ptr, i32, i64, i32) {_AS_IF_PURE}
declare i32 @__mt_check_origin(ptr, ptr, i64) {_AS_IF_PURE}
declare ptr @__mt_check_own(i32, i64, i32, i64, i32) {_AS_IF_PURE}
declare ptr @__mt_check_write(ptr, i32, i64, i32) nounwind
declare ptr @__mt_check_atomic(ptr, i32, i64, i32) nounwind
declare void @__mt_check_fence() nounwind
declare void @__mt_check_call(i32, i32) nounwind
declare ptr @__mt_check_enter(i64, i32) nounwind
declare void @__mt_check_leave(ptr) nounwind
declare ptr @{BUILTIN_PREFIX}frame(ptr) nounwind willreturn speculatable memory(argmem: read)
"""


def instrument(build: CheckBuild) -> None:
    _Instrumenter(build).run()


def make_hooks_impure(build: CheckBuild) -> None:
    """From here on, every hook that is left must run."""
    declarations = build.module.declarations
    for name, line in declarations.items():
        if name.startswith("__mt_check_"):
            declarations[name] = line[: line.rindex(")") + 1]


class _Instrumenter:
    def __init__(self, build: CheckBuild) -> None:
        self._entry, self._module, self._local_names = build.entry, build.module, build.local_names
        self._tables = build.check_tables
        self._roots = self._tables.roots
        self._bases: dict[int, str] = {}
        self._texels: dict[int, int] = {}
        self._numbers, self._guarded = build.numbers, build.guarded
        self._add_arguments(build.slots)
        self._add_variables()

    def run(self) -> None:
        functions = [
            f for f in self._module.functions.values() if f.name == THREAD or f.name.startswith("msl.")
        ]
        shared = {base: number for number, base in self._bases.items()}
        for function in functions:
            roots = {
                base: number for base, number in shared.items() if function.name == THREAD or "@" in base
            }
            self._instrument(function, roots, [other.name for other in functions if other.name != THREAD])
        addresses = [f"ptr {base}" for base in shared if base.startswith("@")]
        self._module.add(f"{_HOOKS}@{CONSTANTS} = constant [{len(addresses)} x ptr] [{', '.join(addresses)}]")

    def _add_root(self, base: str | None, root: Root) -> int:
        self._roots.append(root)
        if base:
            self._bases[len(self._roots) - 1] = base
        return len(self._roots) - 1

    def _add_arguments(self, slots: Sequence[Slot]) -> None:
        for index, (parameter, slot) in enumerate(zip(self._entry.signature.parameters, slots, strict=True)):
            base, name = f"%argument{parameter.position}", parameter.name
            if slot.holds in _PARAMETER_KINDS:
                size = getattr(parameter.type, "target", parameter.type).size
                root = Root(_PARAMETER_KINDS[slot.holds], name, index, size=size, offset=slot.offset)
                self._add_root(base, root)
            for item in range(slot.count if slot.holds == "texture" else 0):
                label, offset = (
                    f"{name}[{item}]" if slot.count > 1 else name,
                    slot.offset + item * DESCRIPTOR_BYTES,
                )
                descriptor = Root("descriptor", label, index, item, DESCRIPTOR_BYTES, offset=offset)
                holder = self._add_root(f"{base}.from{item}", descriptor)
                self._texels[holder] = self._add_root(None, Root("texels", label, index, item))

    def _add_variables(self) -> None:
        extract = self._entry.extract
        for variable, offset in self._entry.threadgroup_variables:
            name = variable.declared.name if variable.declared else None
            element = self._element_size(extract.module, extract.module.variables[variable.symbol].type)
            root = Root("threadgroup", name or "", size=variable.size, element=element, offset=offset)
            self._add_root(f"%own.{variable.symbol}", root)
        for symbol, line in self._module.variables.items():
            unit, original = extract.origins.get(symbol, (None, ""))
            name = unit.variable_name(original) if unit else ""
            type_ = line.type
            size, element = measure(self._module, type_)[0], self._element_size(self._module, type_)
            self._add_root(
                f"@{symbol}", Root("constant", name, size=size, element=element, is_fixed=line.is_constant)
            )

    @staticmethod
    def _element_size(module: Module, type_: str) -> int:
        """Of the innermost array, or of a class that holds nothing but an array."""
        members = struct_members(module, type_) or []
        if len(members) == 1 and array_shape(members[0]):
            type_ = members[0]
        while shape := array_shape(type_):
            type_ = shape[1]
        return measure(module, type_)[0] or 1

    def _place(self, instruction: str) -> int:
        return self._tables.place(source_position(self._module, instruction))

    def _instrument(self, function: Function, roots: dict[str, int], callees: Sequence[str]) -> None:
        locals_ = self._add_locals(function)
        provenance = Provenance(function, {"%arguments": _TRUSTED, **roots, **locals_}, self._texels)
        found = list(accesses(function, self._module))
        dataflow = Dataflow(function, found, provenance, {UNKNOWN, *locals_.values()})
        self._note_uses(found, provenance, dataflow)
        escaped = provenance.escaped()
        guarded = self._guarded[function.name] = Guarded(
            provenance, {n: base for base, n in locals_.items()}, escaped
        )

        for _, same in itertools.groupby(reversed(found), lambda access: (id(access.block), access.index)):
            parts = list(same)[::-1]
            lines = self._checked(parts, guarded, dataflow)
            parts[0].block.instructions[parts[0].index : parts[0].index + 1] = instructions(*lines)
        provenance.add_carriers()
        function.rewrite(lambda instruction: self._with_place(instruction, callees))
        framed = (
            name for name, n in locals_.items() if n in escaped or self._roots[n].size > _MAX_STACK_BYTES
        )
        self._move_to_frame(function, {name: self._roots[locals_[name]] for name in framed})

    def _add_locals(self, function: Function) -> dict[str, int]:
        kept = (call.operands for call in function if call.callee == KEEP)
        names = {array.value: self._local_names[int(number.value)] for array, number in kept}
        function.rewrite(lambda call: [] if call.callee == KEEP else None)
        found = {}
        for alloca in (instruction for instruction in function if instruction.opcode == "alloca"):
            base, type_ = str(alloca.result), alloca.allocated_type
            size, element = measure(self._module, type_)[0], self._element_size(self._module, type_)
            found[base] = self._add_root(base, Root("local", names.get(base, ""), size=size, element=element))
        return found

    def _note_uses(self, found: Sequence[Access], provenance: Provenance, dataflow: Dataflow) -> None:
        integers: dict[int, list[str]] = {}
        varying = dataflow.varying() if any(access.kind == "atomic" for access in found) else set()
        for access in found:
            uses = {
                "written": access.writes,
                "narrow": access.alignment < 4 or isinstance(access.size, str) or access.size % 4 > 0,
                "atomic": access.kind == "atomic" and access.writes,
                "scattered": access.kind == "atomic" and access.pointer in varying,
                "integers": access.kind == "read" and access.instruction.type not in ("float", "half", "ptr"),
            }
            for root in provenance.roots_of(access.pointer) - {_TRUSTED}:
                noted = self._tables.unknown_uses if root == UNKNOWN else self._roots[root].uses
                noted += (use for use, applies in uses.items() if applies and use not in noted)
                if uses["integers"] and root != UNKNOWN and self._roots[root].kind == "buffer":
                    integers.setdefault(root, []).append(access.instruction.result or contents(root))
        for root, seeds in integers.items():
            if dataflow.is_stirred(seeds):
                self._roots[root].uses.append("stirred")

    def _checked(self, parts: Sequence[Access], guarded: Guarded, dataflow: Dataflow) -> list[str]:
        """Hooks, then the instruction with the pointers that they give: its own, or a dummy's."""
        instruction, lines, provenance = parts[0].instruction, [], guarded.provenance
        is_call = instruction.opcode == "call"
        fields = instruction.arguments if is_call else instruction.fields
        name, size = f"%check.{next(self._numbers)}", str(parts[0].size)
        if isinstance(parts[0].size, str) and parts[0].size_type != "i64":
            lines.append(f"{name}.size = zext {parts[0].size_type} {size} to i64")
            size = f"{name}.size"
        for access in parts:
            root, safe = provenance.sole_root(access.pointer), f"{name}.{access.field}"
            kind = self._roots[root].kind if root >= 0 else None
            if root == _TRUSTED or kind == "descriptor":
                return [instruction]
            site, guarded.addresses[safe] = self._site(access, dataflow), access.pointer
            is_own = kind == "local" or (kind in ("value", "constant") and not access.writes)
            if is_own and access.kind != "atomic":
                lines += self._check_in_place(safe, access.pointer, root, size, site)
            else:
                roots = provenance.roots_of(access.pointer)
                by_address = any(
                    each == _TRUSTED or self._roots[each].kind == "local" for each in roots - {UNKNOWN}
                )
                origin = UNKNOWN if by_address else provenance.root_operand(access.pointer)
                if root == UNKNOWN and (loaded := provenance.loaded_base(access.pointer)):
                    origin, span = f"{safe}.origin", f"ptr {access.pointer}, i64 {size}"
                    lines.append(f"{origin} = call i32 @__mt_check_origin(ptr {loaded}, {span})")
                arguments = f"ptr {access.pointer}, i32 {origin}, i64 {size}, i32 {site}"
                lines.append(f"{safe} = call ptr @__mt_check_{access.kind}({arguments})")
            head, _, tail = fields[access.field].rpartition(access.pointer)
            fields[access.field] = f"ptr {safe}" if is_call else f"{head}{safe}{tail}"
            guarded.alignments[safe] = access.alignment
            if not isinstance(access.size, int) or access.size > _DUMMY_BYTES:
                lines.append(f"{safe}.fits = icmp eq ptr {safe}, {access.pointer}")
                lines.append(f"{safe}.length = select i1 {safe}.fits, {fields[2]}, {access.size_type} 0")
                fields[2] = f"{access.size_type} {safe}.length"
        if is_call:
            return [*lines, f"call void @{instruction.callee}({', '.join(fields)}){instruction.attachments}"]
        if parts[0].kind != "atomic":
            fields[2:] = ["align 1"]  # so that a misaligned access does not fault
        return [*lines, instruction.with_fields(fields) + instruction.attachments]

    def _site(self, access: Access, dataflow: Dataflow) -> int:
        instruction = access.instruction
        site = self._place(instruction) | min(access.alignment.bit_length() - 1, 4) << _ALIGNMENT_SHIFT
        if access.kind == "read":
            needs_value = not dataflow.is_written_back(access)
            return site | _READS * needs_value | _ONLY_COPIED * dataflow.is_only_copied(access)
        is_used = dataflow.is_used(instruction)
        only_writes = instruction.opcode in ("store", "call") or (
            instruction.predicate == "xchg" and not is_used
        )
        return site | _WRITES * access.writes | _READS * (not only_writes) | _RESULT_USED * is_used

    def _check_in_place(self, safe: str, pointer: str, root: int, size: str, site: int) -> list[str]:
        """For memory of a fixed size that no other thread writes. At a constant index all this folds away."""
        limit = self._roots[root].size
        return [
            f"{safe}.at = ptrtoint ptr {pointer} to i64",
            f"{safe}.base = ptrtoint ptr {self._bases[root]} to i64",
            f"{safe}.offset = sub i64 {safe}.at, {safe}.base",
            f"{safe}.room = call i64 @llvm.usub.sat.i64(i64 {limit + 1}, i64 {size})",
            f"{safe}.inside = icmp ult i64 {safe}.offset, {safe}.room",
            f"{safe}.flag = zext i1 {safe}.inside to i32",
            f"{safe}.dummy = call ptr @__mt_check_own(i32 {safe}.flag, i64 {safe}.offset, i32 {root}, "
            f"i64 {size}, i32 {site})",
            f"{safe} = select i1 {safe}.inside, ptr {pointer}, ptr {safe}.dummy",
        ]

    def _with_place(self, instruction: Instruction, callees: Sequence[str]) -> list[str] | None:
        """Tells the hooks other than those of accesses where they stand."""
        if instruction.opcode == "fence":
            return ["call void @__mt_check_fence()"]
        if instruction.opcode != "call":
            return None
        callee, name = instruction.callee, f"%check.{next(self._numbers)}"
        if callee in (BARRIER_CALL, SIMD_BARRIER_CALL):
            return [
                f"{name} = or {instruction.arguments[0]}, {self._place(instruction) << 8 | _IS_BARRIER}",
                f"call void @{callee}(i32 {name}){instruction.attachments}",
            ]
        if callee in ("__mt_check_fast", "__mt_check_member"):
            arguments = ", ".join([*instruction.arguments[:-1], f"i32 {self._place(instruction)}"])
            return [f"call void @{callee}({arguments}){instruction.attachments}"]
        if callee == LOG_END:  # whose format may be any pointer
            (ticket, text), site = instruction.operands, self._place(instruction) | _READS
            return [
                f"{name} = call ptr @__mt_check_read({text}, i32 {UNKNOWN}, i64 1, i32 {site})",
                f"call void @{callee}({ticket}, ptr {name})",
            ]
        if pointer := instruction.called_pointer:
            return list(self._guard_call(name, pointer, instruction, callees))
        return None

    def _guard_call(
        self, name: str, pointer: str, call: Instruction, callees: Sequence[str]
    ) -> Iterator[str]:
        yield f"{name}.0 = add i32 0, 0"
        for i, callee in enumerate(callees):
            yield f"{name}.{i}.is = icmp eq ptr {pointer}, @{callee}"
            yield f"{name}.{i + 1} = select i1 {name}.{i}.is, i32 1, i32 {name}.{i}"
        yield f"call void @__mt_check_call(i32 {name}.{len(callees)}, i32 {self._place(call)})"
        yield call

    def _move_to_frame(self, function: Function, moved: dict[str, Root]) -> None:
        """A function that is left beside the thread's is recursive, and takes its frame from a stack."""
        places, end = {}, 0
        for alloca in (each for each in function if each.opcode == "alloca" and each.result in moved):
            base = str(alloca.result)
            offset = align_up(end + _RED_ZONE, alloca.alignment)
            places[base], end = offset, offset + moved[base].size
            moved[base].offset = offset if function.name == THREAD else -1
        size = align_up(end + _RED_ZONE, 256) if moved else 0

        def edit(instruction: Instruction) -> list[str] | None:
            if instruction.opcode == "alloca" and instruction.result in places:
                return [
                    f"{instruction.result} = getelementptr i8, ptr %frame, i64 {places[instruction.result]}"
                ]
            if instruction.calls("llvm.lifetime.") and instruction.operands[-1].value in places:
                return []
            if instruction.opcode == "ret" and function.name != THREAD:
                return ["call void @__mt_check_leave(ptr %frame)", instruction]
            return None

        function.rewrite(edit)
        if function.name == THREAD:
            self._tables.frame_bytes = size
            start = f"%frame = call ptr @{BUILTIN_PREFIX}frame(ptr %thread)"
        else:
            place = next(filter(None, map(self._place, function)), 0)
            start = f"%frame = call ptr @__mt_check_enter(i64 {size}, i32 {place})"
        function.blocks[0].instructions.insert(0, Instruction(start))
