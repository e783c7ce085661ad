"""One instruction of LLVM IR: a line of text that can say what it does.

Passes ask these properties and never match the text, so each piece of syntax is read in one place. They write
new instructions as plain text.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import Generic, NamedTuple, TypeVar

from .syntax import (
    LOCAL,
    NAME,
    VALUE_ATTRIBUTES,
    Operand,
    attachment,
    leading_type,
    read_operand,
    split_list,
    stated_alignment,
)

INTEGER_ARITHMETIC = {"add", "sub", "mul", "udiv", "sdiv", "urem", "srem"}
INTEGER_ARITHMETIC |= {"shl", "lshr", "ashr", "and", "or", "xor"}
FLOAT_ARITHMETIC = {"fadd", "fsub", "fmul", "fdiv", "frem"}
CASTS = {"trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp"}
CASTS |= {"ptrtoint", "inttoptr", "bitcast", "addrspacecast"}
# Cheap, and cannot trap: these may run where they did not, or run again.
SPECULATABLE = {"add", "sub", "mul", "shl", "lshr", "ashr", "and", "or", "xor", "icmp", "select"}
SPECULATABLE |= {"zext", "sext", "trunc", "bitcast", "freeze"}
# Promises that LLVM may have inferred from a branch, so they need not hold where the instruction did not run.
POISON_FLAGS = {"nuw", "nsw", "nusw", "exact", "inbounds", "disjoint", "nneg", "samesign"}
FAST_MATH_FLAGS = {"fast", "nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc"}

_FLAGS = "|".join(sorted(POISON_FLAGS | FAST_MATH_FLAGS | {"atomic", "volatile", "weak"}))
_HEAD = re.compile(rf"(?:(%{NAME}) = )?(?:(?:tail|musttail|notail) )?(\w+)((?: (?:{_FLAGS})\b)*)")
_ATTACHMENTS = re.compile(r"(?:, ![\w.]+ !\d+)+$")
_RESULT_ATTRIBUTES = re.compile(rf"(?:fastcc )?{VALUE_ATTRIBUTES}")
_CALLED = re.compile(rf"(?<= )([@%]{NAME}|null|undef|poison)\(")
_WORD = re.compile(rf"[%@]?{NAME}")
_TARGET = re.compile(rf"label %({NAME})")
_INCOMING = re.compile(rf"\[ (.+?), %({NAME}) \](?=, \[|$)")
_CASE = re.compile(rf"i\d+ (-?\d+|true|false), label %({NAME})")
_ORDERING = re.compile(r"(?:^| )(unordered|monotonic|acquire|release|acq_rel|seq_cst)\b")
_WITH_PREDICATE = ("icmp", "fcmp", "atomicrmw")
_VALUE_COUNTS = {"store": 2, "atomicrmw": 2, "cmpxchg": 3, "extractvalue": 1, "insertvalue": 2, "switch": 1}
_WITHOUT_VALUES = ("alloca", "fence", "unreachable")


class Gep(NamedTuple):
    """A `getelementptr`. Its first index counts elements of `type`."""

    type: str
    base: Operand
    indices: list[Operand]


Value = TypeVar("Value")


class _kept(Generic[Value]):
    """`cached_property` without the lock that it has in Python 3.11, which took a twentieth of a build."""

    def __init__(self, read: Callable[[Instruction], Value]) -> None:
        self._read, self._name = read, read.__name__

    def __get__(self, instruction: Instruction, _: type) -> Value:
        value = instruction.__dict__[self._name] = self._read(instruction)
        return value


class Instruction(str):
    @_kept
    def _head(self) -> re.Match[str]:
        head = _HEAD.match(self)
        assert head, self
        return head

    @property
    def result(self) -> str | None:
        return self._head[1]

    @property
    def opcode(self) -> str:
        return self._head[2]

    @property
    def flags(self) -> list[str]:
        """The words after the opcode, such as "nsw", "inbounds" or "atomic"."""
        return self._head[3].split()

    def without_flags(self, flags: Collection[str]) -> Instruction:
        kept = "".join(f" {flag}" for flag in self.flags if flag not in flags)
        return Instruction(self[: self._head.start(3)] + kept + self[self._head.end() :])

    def renamed(self, result: str) -> Instruction:
        return Instruction(result + self[self._head.end(1) :])

    def with_values(self, replacements: Mapping[str, str]) -> Instruction:
        """With other values, or other labels, wherever it uses these."""
        head = self._head.end()
        body = _WORD.sub(lambda word: replacements.get(word[0], word[0]), self[head:])
        return self if body == self[head:] else Instruction(self[:head] + body)

    @_kept
    def attachments(self) -> str:
        """The metadata at the end, with its leading comma."""
        found = _ATTACHMENTS.search(self) if "!" in self else None
        return found[0] if found else ""

    @property
    def bare(self) -> Instruction:
        """Without its attachments."""
        return Instruction(self.removesuffix(self.attachments)) if self.attachments else self

    @property
    def location(self) -> str:
        """The attachment that gives its source line, with the leading comma, or nothing."""
        node = attachment(self.attachments, "dbg")
        return f", !dbg {node}" if node else ""

    @_kept
    def _body(self) -> str:
        return self[self._head.end() : len(self) - len(self.attachments)].strip()

    @property
    def predicate(self) -> str | None:
        """Of a comparison, such as "ult"; or the operation of an `atomicrmw`."""
        return self._body.partition(" ")[0] if self.opcode in _WITH_PREDICATE else None

    @property
    def fields(self) -> list[str]:
        """The text between the commas, after any flags and predicate. `with_fields` puts it back."""
        return split_list(self._body.partition(" ")[2] if self.predicate else self._body)

    def with_fields(self, fields: Collection[str]) -> Instruction:
        """Without attachments."""
        return Instruction(" ".join(filter(None, (self._head[0], self.predicate, ", ".join(fields)))))

    @_kept
    def operands(self) -> list[Operand]:
        """The values that it takes, in order. Those of a call are its arguments."""
        opcode = self.opcode
        if opcode == "call":
            return list(map(read_operand, self.arguments))
        if opcode == "phi":
            return [Operand(self.type, value) for value, _ in self.incoming]
        if opcode in CASTS:
            return [read_operand(self._body.rpartition(" to ")[0])]
        if opcode in _WITHOUT_VALUES or (opcode == "ret" and self._body == "void"):
            return []
        fields = self.fields
        if opcode in INTEGER_ARITHMETIC or opcode in FLOAT_ARITHMETIC or opcode in ("icmp", "fcmp"):
            first = read_operand(fields[0])
            return [first, Operand(first.type, fields[1])]
        if opcode == "load":
            fields = fields[1:2]
        elif opcode == "getelementptr":
            fields = fields[1:]
        elif opcode == "br":
            fields = fields[:-2]
        return list(map(read_operand, fields[: _VALUE_COUNTS.get(opcode)]))

    @_kept
    def uses(self) -> list[str]:
        """The local names that it mentions, which include those of blocks and types."""
        return LOCAL.findall(self._body)

    @_kept
    def type(self) -> str:
        """Of its result. For `extractvalue`, which may need the module's types, see `layout.result_type`."""
        opcode = self.opcode
        if not self.result:
            return "void"
        if opcode in CASTS:
            return self._body.rpartition(" to ")[2]
        if opcode in ("load", "phi"):
            return leading_type(self._body)
        if opcode == "call":
            return leading_type(_RESULT_ATTRIBUTES.sub("", self._body, count=1))
        if opcode == "alloca":
            return "ptr"
        types = [operand.type for operand in self.operands]
        if opcode in ("icmp", "fcmp"):
            return with_element(types[0], "i1")
        if opcode == "getelementptr":
            return next((with_element(each, "ptr") for each in types if vector_shape(each)), types[0])
        if opcode == "cmpxchg":
            return f"{{ {types[1]}, i1 }}"
        if opcode in ("extractelement", "shufflevector"):
            element = element_type(types[0])
            return element if opcode == "extractelement" else with_element(types[2], element)
        return types[1] if opcode in ("select", "atomicrmw") else types[0]

    @property
    def alignment(self) -> int:
        """Of an access or an `alloca`."""
        return stated_alignment(self._body)

    @property
    def is_atomic(self) -> bool:
        return self.opcode in ("atomicrmw", "cmpxchg", "fence") or "atomic" in self.flags

    @property
    def is_relaxed(self) -> bool:
        """Whether it is an atomic load or store that orders nothing else."""
        return self.flags == ["atomic"] and self.fields[1].endswith(" monotonic")

    @property
    def scope(self) -> str | None:
        """Of an atomic, if it has one narrower than the whole system."""
        return self._body.partition(' syncscope("')[2].partition('"')[0] or None

    @property
    def ordering(self) -> str | None:
        """Of an atomic, such as "monotonic". A compare-and-swap gives that for success."""
        found = _ORDERING.search(self._body) if self.is_atomic else None
        return found[1] if found else None

    @property
    def pointer(self) -> str:
        """The address of a load, a store or an atomic update."""
        return self.operands[self.opcode == "store"].value

    @property
    def allocated_type(self) -> str:
        return leading_type(self._body)

    @property
    def has_fixed_length(self) -> bool:
        """Of an `alloca`."""
        return not any(read_operand(field).value.startswith("%") for field in self.fields[1:])

    @property
    def member_path(self) -> list[int]:
        """The indices of an `extractvalue` or an `insertvalue`."""
        return list(map(int, self.fields[len(self.operands) :]))

    @property
    def gep(self) -> Gep | None:
        if self.opcode != "getelementptr":
            return None
        return Gep(leading_type(self._body), self.operands[0], self.operands[1:])

    @_kept
    def _called(self) -> re.Match[str] | None:
        return _CALLED.search(self, self._head.end()) if self.opcode == "call" else None

    @property
    def callee(self) -> str | None:
        """None if this is no call, or a call through a pointer."""
        if "call " not in self:  # most passes ask only this of most lines, which then need no parsing
            return None
        return self._called[1][1:] if self._called and self._called[1][0] == "@" else None

    @property
    def called_pointer(self) -> str | None:
        return self._called[1] if self._called and not self.callee else None

    def calls(self, *prefixes: str) -> bool:
        """Whether it calls a function whose name starts with one of these."""
        return self.callee is not None and self.callee.startswith(prefixes)

    @property
    def arguments(self) -> list[str]:
        """The text of a call's arguments, each with its type and attributes."""
        assert self._called, self
        return split_list(self[self._called.end() :])

    @property
    def incoming(self) -> list[tuple[str, str]]:
        """Each value of a phi, with the label of the block that it comes from."""
        return _INCOMING.findall(self._body[len(self.type) :])

    @property
    def targets(self) -> list[str]:
        """The labels that it branches to: first the one for true, or a switch's default."""
        return _TARGET.findall(self._body)

    @property
    def cases(self) -> list[tuple[str, str]]:
        """Each value of a switch, with its label."""
        return _CASE.findall(self._body.partition("[")[2])


def instructions(*lines: str) -> list[Instruction]:
    return [line if isinstance(line, Instruction) else Instruction(line) for line in lines]


def vector_shape(type_: str) -> tuple[int, str] | None:
    """The length and the element type, if it is a vector."""
    if not type_.startswith("<") or type_.startswith("<{"):
        return None
    length, _, element = type_[1:-1].partition(" x ")
    return int(length), element


def element_type(type_: str) -> str:
    """Of a vector. Any other type is its own."""
    shape = vector_shape(type_)
    return shape[1] if shape else type_


def with_element(type_: str, element: str) -> str:
    """A vector as long as `type_`, or a scalar if that is one."""
    shape = vector_shape(type_)
    return f"<{shape[0]} x {element}>" if shape else element
