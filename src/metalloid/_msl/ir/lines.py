"""Source lines in IR: the least debug info that keeps them through inlining, and how to read or drop them."""

from .debuginfo import DebugInfo, Position
from .module import Function, Module
from .syntax import attachment, without_attachments


class LineTable:
    def __init__(self, module: Module) -> None:
        self._add = module.add_metadata
        self._shared: dict[str, str] = {}
        self._root = self._file("<library>")  # LLVM drops all debug info if a unit has no name
        self._unit = self._add(
            f"distinct !DICompileUnit(language: DW_LANG_C_plus_plus, file: {self._root}, "
            "emissionKind: LineTablesOnly)"
        )
        version = self._add('!{i32 2, !"Debug Info Version", i32 3}')
        module.add(f"!llvm.dbg.cu = !{{{self._unit}}}\n!llvm.module.flags = !{{{version}}}")

    def _share(self, node: str) -> str:
        if node not in self._shared:
            self._shared[node] = self._add(node)
        return self._shared[node]

    def _file(self, name: str) -> str:
        escaped = "".join(
            chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in name.encode()
        )
        return self._share(f'!DIFile(filename: "{escaped}", directory: "")')

    def function(self) -> str:
        type_ = self._share("!DISubroutineType(types: null)")
        return self._add(
            f"distinct !DISubprogram(file: {self._root}, type: {type_}, spFlags: DISPFlagDefinition, "
            f"unit: {self._unit})"
        )

    def location(self, function: str, position: Position) -> str:
        file = self._file(position.file)
        scope = self._share(f"!DILexicalBlockFile(scope: {function}, file: {file}, discriminator: 0)")
        return self._share(f"!DILocation(line: {position.line}, scope: {scope})")

    def loop(self, hint: str) -> str:
        property_ = self._share(hint)
        return self._add(f"distinct !{{!self, {property_}}}")


def source_position(module: Module, instruction: str) -> Position:
    """Line 0 of no file if it has none. Where merging has left line 0, the call that was inlined stands in."""
    debug, location = DebugInfo(module), attachment(instruction, "dbg")
    while location:
        position = debug.position(location)
        if position.line and position.file:
            return position
        location = debug.node(location).get("inlinedAt")
    return Position("", 0)


def drop_lines(module: Module) -> None:
    """Code generation is quicker without them, and what nothing refers to is dropped when LLVM reads it."""
    for name, function in module.functions.items():
        module.functions[name] = Function(without_attachments(str(function), "dbg"))
    module.metadata.pop("llvm.dbg.cu", None)
    for name, node in module.metadata.items():
        if node.startswith(f"!{name} = distinct !DICompileUnit("):
            module.metadata[name] = node.replace("emissionKind: LineTablesOnly", "emissionKind: NoDebug")


def without_lines(module: Module) -> Module:
    copy = module.copy()
    drop_lines(copy)
    return copy
