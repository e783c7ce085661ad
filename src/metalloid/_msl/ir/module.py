"""Modules, functions and blocks of LLVM IR, as text with just enough structure to edit it.

llvmlite cannot edit the instructions of a parsed module, so our passes work on this model. A function's body is
split only when someone looks inside, so a library with hundreds of kernels costs little until one is called.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from .instruction import Instruction, instructions
from .syntax import NAME, attachment, mentioned_globals, split_list
from .variable import Global

_LABEL = re.compile(rf"({NAME}):")
_NUMBERED = re.compile(r"%(\d+)\b")
_DEFINED = re.compile(rf"@({NAME})\(")
_NODE = re.compile(r"!(\d+)")
_PRIVATE = ("define internal ", "define private ")


@dataclass
class Block:
    label: str
    instructions: list[Instruction]

    @property
    def successors(self) -> list[str]:
        return list(dict.fromkeys(self.instructions[-1].targets))

    @property
    def phi_count(self) -> int:
        return next(i for i, instruction in enumerate(self.instructions) if instruction.opcode != "phi")


class Function:
    """Numbered values are renamed (%7 to %v0.7 or so), so that edits need not keep them in sequence."""

    def __init__(self, text: str) -> None:
        self._source = text
        found = _DEFINED.search(text)
        assert found, text
        self.name = found[1]

    @cached_property
    def _prefix(self) -> str:
        return next(f"v{n}." for n in range(99) if f"v{n}." not in self._source)

    def _renamed(self, text: str) -> str:
        return _NUMBERED.sub(rf"%{self._prefix}\1", text)

    @cached_property
    def header(self) -> str:
        """The `define` line, without its brace."""
        return self._renamed(self._source[: self._source.index(" {\n")])

    @property
    def parameters(self) -> list[str]:
        found = _DEFINED.search(self.header)
        assert found
        return split_list(self.header[found.end() :])

    @property
    def is_private(self) -> bool:
        return self.header.startswith(_PRIVATE)

    def export(self) -> None:
        """Keeps LLVM from deleting it when nothing calls it."""
        self.header = self.header.replace("define internal ", "define ", 1)

    @property
    def debug_node(self) -> str | None:
        return attachment(self.header, "dbg")

    def copy(self, name: str) -> Function:
        """Its values keep their names, since none of them is a number any more."""
        return Function(str(self).replace(f"@{self.name}(", f"@{name}(", 1))

    @cached_property
    def blocks(self) -> list[Block]:
        body = self._renamed(self._source[self._source.index(" {\n") + 3 : self._source.rindex("}")])
        unnamed = sum(f"%{self._prefix}" in parameter for parameter in self.parameters)
        blocks = [Block(f"{self._prefix}{unnamed}", [])]
        for line in body.split("\n"):
            current = blocks[-1].instructions
            if not line or line.startswith("    #dbg_"):
                continue
            if line.startswith(("    ", "  ]")):  # the cases of a switch
                current[-1] = Instruction(f"{current[-1]} {line.strip()}")
            elif line.startswith("  "):
                current.append(Instruction(line[2:]))
            elif label := _LABEL.match(line):
                if not current:
                    blocks.pop()
                blocks.append(Block(self._prefix + label[1] if label[1].isdigit() else label[1], []))
        return blocks

    @property
    def source(self) -> str:
        """The text as it was parsed, debug records included."""
        return self._source

    def __iter__(self) -> Iterator[Instruction]:
        for block in self.blocks:
            yield from block.instructions

    def __len__(self) -> int:
        """The number of instructions."""
        return sum(len(block.instructions) for block in self.blocks)

    def __bool__(self) -> bool:
        return True

    def definitions(self) -> dict[str, Instruction]:
        return {name: each for each in self if (name := each.result)}

    def rewrite(self, edit: Callable[[Instruction], Iterable[str] | None]) -> None:
        """Replaces each instruction with what `edit` gives; None keeps it."""
        for block in self.blocks:
            edited: list[Instruction] = []
            for instruction in block.instructions:
                replacement = edit(instruction)
                edited += [instruction] if replacement is None else instructions(*replacement)
            block.instructions = edited

    def split(self, block: Block, index: int, label: str) -> Block:
        """Moves the instructions from `index` on into a new block, to which `block` then branches."""
        tail = Block(label, block.instructions[index:])
        block.instructions[index:] = instructions(f"br label %{label}")
        successors = tail.successors
        self.blocks.insert(next(i for i, other in enumerate(self.blocks) if other is block) + 1, tail)
        for other in self.blocks:
            if other.label in successors:
                for i in range(other.phi_count):
                    phi = other.instructions[i].replace(f", %{block.label} ]", f", %{label} ]")
                    other.instructions[i] = Instruction(phi)
        return tail

    def end_at(self, block: Block, index: int, label: str) -> None:
        """Returns before the instruction at `index`. It and the rest stay, unreached, in a block named `label`."""
        self.split(block, index, label)
        block.instructions[-1] = Instruction("ret void")

    def __str__(self) -> str:
        if "blocks" not in self.__dict__ and "header" not in self.__dict__:
            return self._source
        body = "".join(
            f"{block.label}:\n  " + "\n  ".join(block.instructions) + "\n" for block in self.blocks
        )
        return f"{self.header} {{\n{body}}}"


@dataclass
class Module:
    """Each table maps a name, without its sigil, to the whole line that defines it."""

    types: dict[str, str] = field(default_factory=dict)
    variables: dict[str, Global] = field(default_factory=dict)
    declarations: dict[str, str] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> Module:
        module = cls()
        module.add(text)
        return module

    def copy(self) -> Module:
        return Module.parse(str(self))

    def add_metadata(self, node: str) -> str:
        """Gives its reference. A distinct list may start with "!self", which stands for that."""
        number = len(self.metadata)
        while str(number) in self.metadata:
            number += 1
        if node.startswith("distinct !{!self"):
            node = node.replace("!self", f"!{number}", 1)
        self.metadata[str(number)] = f"!{number} = {node}"
        return f"!{number}"

    def _loop_nodes(self, branch: Instruction) -> dict[str, str]:
        loop = attachment(branch.attachments, "llvm.loop")
        listed = _NODE.findall(self.metadata[loop[1:]].partition(" = ")[2]) if loop else []
        return {f"!{number}": self.metadata[number].partition(" = ")[2] for number in listed}

    def loop_hints(self, branch: Instruction) -> list[str]:
        """The nodes that a loop's last branch lists, such as the request of a `#pragma unroll`."""
        return list(self._loop_nodes(branch).values())

    def loop_span(self, branch: Instruction) -> list[str]:
        """The locations at which the loop's statement starts and ends, if its last branch gives them."""
        return [name for name, node in self._loop_nodes(branch).items() if node.startswith("!DILocation(")]

    def body_of(self, type_: str) -> str:
        """What a named type, given with its sigil, stands for."""
        return self.types[type_[1:]].partition(" = type ")[2]

    def add(self, text: str) -> None:
        """Adds definitions, which replace those of the same name. The target and comdats are dropped."""
        first, *pieces = f"\n{text}\n".split("\ndefine ")
        loose = [first]
        for piece in pieces:
            body, _, rest = f"{piece}\n".partition("\n}\n")
            function = Function(f"define {body}\n}}")
            self.functions[function.name] = function
            self.declarations.pop(function.name, None)
            loose.append(rest)
        tables = {"%": self.types, "!": self.metadata}
        for line in "\n".join(loose).split("\n"):
            if line[:1] in tables:
                tables[line[0]][line[1 : line.index(" = ")]] = line
            elif line.startswith("@"):
                self.variables[line[1 : line.index(" = ")]] = Global(line)
            elif line.startswith("declare "):
                name = mentioned_globals(line)[0]
                if name not in self.functions:
                    self.declarations[name] = line
            elif line.startswith("attributes #"):
                self.attributes[line[12 : line.index(" = ")]] = line

    def __str__(self) -> str:
        tables = (
            self.types,
            self.variables,
            self.declarations,
            self.functions,
            self.attributes,
            self.metadata,
        )
        return "".join(f"{entry}\n" for table in tables for entry in table.values())
