"""Reads types and source positions from clang's debug info."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, get_args

from metalloid._msl.types import (
    SCALARS,
    Access,
    Atomic,
    Field,
    FixedArray,
    Matrix,
    Opaque,
    Pointer,
    SamplerType,
    Scalar,
    Space,
    Struct,
    TextureType,
    Type,
    Vector,
)

from .module import Module
from .syntax import split_list, unescape

_FIELD = re.compile(r'(\w+): ("[^"]*"|[^,]*?(?=,|\)$))')
_KIND = re.compile(r"!(DI\w+)\(")
_FIELD_ATTRIBUTE = re.compile(r"__mt_field_(\w+?)__(\w+)")
_SPACES: dict[str, Space] = {"5": "device", "4": "constant", "8": "threadgroup"}  # DWARF's numbers on NVPTX
_SCALAR_KINDS = {"boolean": "bool", "signed_char": "signed", "unsigned_char": "unsigned"}
_CPP_NAMES = {"_Float16": "half", "signed char": "char"}
_TRANSPARENT = ("typedef", "const_type", "volatile_type", "restrict_type", "atomic_type", "template_alias")
_RECORDS = ("structure_type", "class_type", "union_type")


def _spelled_type(spelling: str) -> Type | None:
    """One of the library's types, from its name, which is all there is of a template that no code has used."""
    name, _, rest = spelling.removeprefix("metal::").partition("<")
    if name == "sampler":
        return SamplerType()
    if not rest:
        return SCALARS.get(_CPP_NAMES.get(name, name.replace("unsigned ", "u")))
    first, *others = split_list(rest)
    element, numbers = _spelled_type(first), [int(n) for n in re.findall(r"\b\d+", " ".join(others))]
    if name == "array" and element:
        return FixedArray(element, numbers[0])
    if not isinstance(element, Scalar):
        return None
    if name in ("vec", "packed_vec"):
        return Vector(element, numbers[0], packed=name == "packed_vec")
    if name.startswith(("texture", "depth")):
        access = re.findall(r"\w+", others[0])[-1]  # "metal::access::read" or "(metal::access)1"
        return TextureType(name, element, get_args(Access)[int(access)] if access.isdigit() else access)
    if name == "matrix":
        return Matrix(Vector(element, numbers[1]), numbers[0])
    return Atomic(element) if name == "atomic" else None


class Position(NamedTuple):
    """A line of the user's source. The line is 0 where it is not known."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class DebugInfo:
    """Nodes are named by their references, such as "!12"."""

    def __init__(self, module: Module) -> None:
        self._metadata = module.metadata
        self._nodes: dict[str, dict[str, str]] = {}
        self._records: dict[str, Type] = {}

    def node(self, reference: str) -> dict[str, str]:
        """A node's fields, and its class under "kind"."""
        if reference not in self._nodes:
            line = self._metadata[reference[1:]]
            fields = {key: value.strip('"') for key, value in _FIELD.findall(line)}
            kind = _KIND.search(line)
            fields["kind"] = kind[1] if kind else ""
            fields["tag"] = fields.get("tag", "").removeprefix("DW_TAG_")
            self._nodes[reference] = fields
        return self._nodes[reference]

    def members(self, reference: str | None) -> list[dict[str, str]]:
        """The nodes of a list."""
        if reference in (None, "null"):
            return []
        return [self.node(member) for member in re.findall(r"!\d+", self._metadata[str(reference)[1:]])[1:]]

    def file_of(self, node: dict[str, str]) -> str:
        return unescape(self.node(node["file"])["filename"]) if "file" in node else ""

    def position(self, location: str) -> Position:
        node = self.node(location)
        return Position(self.file_of(self.node(node["scope"])), int(node.get("line", 0)))

    def named_structs(self) -> Iterator[tuple[str, Struct]]:
        """Users' structs, under their own names and those of their typedefs."""
        for number, line in self._metadata.items():
            if not any(f"DW_TAG_{tag}, name: " in line for tag in (*_RECORDS, "typedef")):
                continue
            node = self.node(f"!{number}")
            if self._in_library(node) or node["name"].startswith("__"):
                continue
            if isinstance(type_ := self.type(f"!{number}"), Struct):
                yield unescape(node["name"]), type_

    def type(self, reference: str | None) -> Type:
        if reference is None or reference == "null":
            return Opaque("void")
        node = self.node(reference)
        tag = node["tag"]
        if node["kind"] == "DIBasicType":
            return self._scalar(node)
        if tag in _TRANSPARENT:
            inner = self.type(node.get("baseType"))
            unnamed = isinstance(inner, Struct) and not inner.name
            return (
                replace(inner, name=node.get("name", "")) if isinstance(inner, Struct) and unnamed else inner
            )
        if tag == "enumeration_type":
            return self.type(node["baseType"]) if "baseType" in node else SCALARS["int"]
        if tag in ("pointer_type", "reference_type", "rvalue_reference_type"):
            target = node.get("baseType")
            space = _SPACES.get(node.get("dwarfAddressSpace", ""), "thread")
            return Pointer(self.type(target), space, self._is_const(target), tag != "pointer_type")
        if tag == "array_type":
            array = self.type(node["baseType"])
            for subrange in reversed(self.members(node["elements"])):
                array = FixedArray(array, max(int(subrange.get("count", 0)), 0))
            return array
        if tag in _RECORDS:
            if reference not in self._records:
                self._records[reference] = Opaque(node.get("name", ""))  # what a pointer to itself sees
                self._records[reference] = self._library_type(node) or self._struct(node)
            return self._records[reference]
        return Opaque(node.get("name", "function"))

    def _scalar(self, node: dict[str, str]) -> Type:
        encoding = node.get("encoding", "").removeprefix("DW_ATE_")
        shape = _SCALAR_KINDS.get(encoding, encoding), int(node.get("size", 0)) // 8
        matches = (scalar for scalar in SCALARS.values() if (scalar.kind, scalar.size) == shape)
        return next(matches, Opaque(node["name"]))

    def _is_const(self, reference: str | None) -> bool:
        while reference and reference != "null":
            node = self.node(reference)
            if node["tag"] not in (*_TRANSPARENT, "array_type"):
                break
            if node["tag"] == "const_type":
                return True
            reference = node.get("baseType")
        return False

    def _in_library(self, node: dict[str, str]) -> bool:
        while "scope" in node and node["scope"] != "null":
            node = self.node(node["scope"])
        return node["kind"] == "DINamespace" and node.get("name") == "metal"

    def _library_type(self, node: dict[str, str]) -> Type | None:
        if not self._in_library(node):
            return None
        name, parameters = node.get("name", ""), self.members(node.get("templateParams"))
        if name.startswith("array<") and parameters:
            return FixedArray(self.type(parameters[0].get("type")), int(parameters[1]["value"].split()[-1]))
        return _spelled_type(name)

    def _struct(self, node: dict[str, str]) -> Type:
        name = unescape(node.get("name", ""))
        if "DIFlagFwdDecl" in node.get("flags", ""):
            return Opaque(name)
        members = self.members(node.get("elements"))
        attributes: dict[str, list[tuple[str, int]]] = {}
        for member in members:
            if marker := _FIELD_ATTRIBUTE.fullmatch(member.get("name", "")):
                value = int(member.get("extraData", "i32 0").split()[-1])
                attributes.setdefault(marker[2], []).append((marker[1], value))
        fields: list[Field] = []
        alignment = int(node.get("align", 8)) // 8
        for member in members:
            flags = member.get("flags", "")
            if member["tag"] not in ("member", "inheritance") or "DIFlagStaticMember" in flags:
                continue
            type_, first_bit = self.type(member["baseType"]), int(member.get("offset", 0))
            alignment = max(alignment, type_.alignment, int(member.get("align", 8)) // 8)
            if "name" in member:
                offset, bits = first_bit // 8, None
                if "DIFlagBitField" in flags:
                    offset = offset // type_.size * type_.size
                    bits = first_bit - 8 * offset, int(member["size"])
                fields.append(
                    Field(member["name"], type_, offset, tuple(attributes.get(member["name"], ())), bits)
                )
            elif isinstance(type_, Struct):
                fields += [replace(inner, offset=inner.offset + first_bit // 8) for inner in type_.fields]
        size = int(node.get("size", 8)) // 8
        if size % alignment or any(field.offset % field.type.alignment for field in fields):
            alignment = int(node.get("align", 8)) // 8  # declared packed
        return Struct(name, size, alignment, tuple(fields))
