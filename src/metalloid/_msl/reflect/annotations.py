"""Reads Metal's attributes, which the rewriter turned into annotations, back from a compiled file."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from metalloid._msl.ir.debuginfo import DebugInfo, Position
from metalloid._msl.ir.module import Function, Module
from metalloid._msl.ir.syntax import NAME, mentioned_globals, split_list, unescape
from metalloid._msl.types import Type

Attributes: TypeAlias = dict[str, list[int | str]]

THREADGROUP_SPACE = 3

_DECLARE = re.compile(rf"#dbg_declare\(ptr (%{NAME}), (!\d+),")
_ANNOTATE = re.compile(rf"@llvm\.var\.annotation[\w.]*\(ptr (%{NAME}), ([^\n]*)")


@dataclass(frozen=True)
class Declared:
    """A parameter or a program-scope variable, as the source declares it."""

    name: str | None
    type: Type
    attributes: Attributes
    position: Position


@dataclass(frozen=True)
class Manifest:
    """What the front end left out of a file's IR. It travels in a comment on the first line."""

    instances: list[str]  # the host names of template kernels
    # The stage and the error of each entry point that needs what is not supported.
    refused: dict[str, tuple[str, str]]

    def __str__(self) -> str:
        return f"; {json.dumps([self.instances, self.refused])}\n"


class Unit:
    """One compiled file."""

    def __init__(self, ir: str) -> None:
        self.manifest = Manifest(*json.loads(ir[1 : ir.index("\n")]))
        self.module = Module.parse(ir)
        self.debug = DebugInfo(self.module)

    @cached_property
    def has_threadgroup_variables(self) -> bool:
        return any(line.address_space == THREADGROUP_SPACE for line in self.module.variables.values())

    @cached_property
    def attributes(self) -> dict[str, Attributes]:
        """Those of functions and program-scope variables, by symbol."""
        found: dict[str, Attributes] = {}
        table = self.module.variables.get("llvm.global.annotations", "")
        for row in re.findall(r"\} \{ (ptr [^{}]*) \}", table):
            symbol, *annotation = split_list(row)
            found.setdefault(mentioned_globals(symbol)[0], {}).update(self._annotation(annotation))
        return found

    def _annotation(self, operands: list[str]) -> Attributes:
        label, _file, _line, arguments = operands
        name = str(self._constant(label))
        if not name.startswith("mt."):
            return {}
        values = []
        for symbol in mentioned_globals(arguments):
            type_, _, initial = self.module.variables[symbol].partition("{ ")[2].partition(" } ")
            if initial.startswith("{"):
                values = [self._constant(item) for item in split_list(initial[1:])]
            else:
                values = [0] * len(split_list(type_))
        return {name[3:]: values}

    def _constant(self, operand: str) -> int | str:
        for symbol in mentioned_globals(operand):
            text = self.module.variables[symbol].text if symbol in self.module.variables else None
            return symbol if text is None else unescape(text).rstrip("\0")
        value = operand.split()[-1]
        return int(value) if re.fullmatch(r"-?\d+", value) else int(value == "true")

    def _subprogram(self, function: Function) -> dict[str, str]:
        return self.debug.node(str(function.debug_node))

    def describe(self, symbol: str) -> tuple[str, Position]:
        """A function's name in the source, with its namespaces, and where it stands."""
        node = subprogram = self._subprogram(self.module.functions[symbol])
        names = [unescape(node["name"])]
        while node.get("scope", "null") != "null":
            node = self.debug.node(node["scope"])
            if node["kind"] == "DINamespace" and "name" in node:
                names.insert(0, node["name"])
        return "::".join(names), Position(self.debug.file_of(subprogram), int(subprogram.get("line", 0)))

    def host_name(self, symbol: str) -> str:
        """The name by which the host asks for an entry point."""
        given = self.attributes[symbol].get("host_name")
        return str(given[0]) if given else self.describe(symbol)[0]

    def entry_points(self, *stages: str) -> list[tuple[str, str]]:
        """The symbol and the stage of each function that is of one of the stages."""
        return [
            (symbol, stage)
            for symbol in self.module.functions
            for stage in stages
            if stage in self.attributes.get(symbol, ()) and not self._is_implicit_instance(symbol)
        ]

    def _is_implicit_instance(self, symbol: str) -> bool:
        """Such as a template kernel that another kernel calls."""
        is_implicit = self.module.functions[symbol].source.startswith("define linkonce_odr ")
        return is_implicit and self.describe(symbol)[0].endswith(">")

    @cached_property
    def initialisers(self) -> list[str]:
        """The functions that compute program-scope constants, in the order in which they must run."""
        names = []
        for name in mentioned_globals(self.module.variables.get("llvm.global_ctors", "")):
            is_list = name.startswith("_GLOBAL__")
            names += mentioned_globals(self.module.functions[name].source) if is_list else [name]
        return [name for name in names if name.startswith("__cxx_global_var_init")]

    @cached_property
    def function_constants(self) -> dict[str, Declared]:
        """By symbol."""
        symbols = (symbol for symbol, found in self.attributes.items() if "function_constant" in found)
        variables = (symbol for symbol in symbols if symbol in self.module.variables)
        return {symbol: declared for symbol in variables if (declared := self.variable(symbol))}

    def parameters(self, symbol: str) -> list[Declared]:
        source = self.module.functions[symbol].source
        attributes: dict[str, Attributes] = {}
        for slot, operands in _ANNOTATE.findall(source):
            attributes.setdefault(slot, {}).update(self._annotation(split_list(operands)))
        found = {}
        for slot, reference in _DECLARE.findall(source):
            node = self.debug.node(reference)
            if "arg" in node:
                position = Position(self.debug.file_of(node), int(node.get("line", 0)))
                name = unescape(node["name"]) if "name" in node else None
                type_ = self.debug.type(node["type"])
                found[int(node["arg"])] = Declared(name, type_, attributes.get(slot, {}), position)
        return [found[number] for number in sorted(found)]

    def local_names(self, symbol: str) -> dict[str, str]:
        """The names of a function's variables, by their stack slots."""
        declared = _DECLARE.findall(self.module.functions[symbol].source)
        return {slot: unescape(self.debug.node(node).get("name", "")) for slot, node in declared}

    def _variable_node(self, symbol: str) -> dict[str, str]:
        """Empty if it has no debug info."""
        reference = self.module.variables[symbol].debug_node if symbol in self.module.variables else None
        return self.debug.node(self.debug.node(reference)["var"]) if reference else {}

    def variable_name(self, symbol: str) -> str:
        return unescape(self._variable_node(symbol).get("name", ""))

    def variable(self, symbol: str) -> Declared | None:
        if not (node := self._variable_node(symbol)):
            return None
        position = Position(self.debug.file_of(node), int(node.get("line", 0)))
        return Declared(
            node.get("name"), self.debug.type(node["type"]), self.attributes.get(symbol, {}), position
        )
