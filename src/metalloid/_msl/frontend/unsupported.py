"""Sets aside code that needs what Metalloid does not have, so that the rest of its file still compiles.

A function's body is replaced by a call that carries the error, which is raised if a kernel can reach it. Any other
declaration is removed, and then so is whatever misses it.
"""

import copy
import re

from metalloid._msl.source import Source

from . import declarations
from .diagnostics import Diagnostic, Refusal, refusal_error
from .scopes import Kind, Place, Structure
from .tokens import Rendering, Tokens, is_word

# A name that ends in "<" counts only as a template, since it is also an everyday word. One that starts
# with "." counts only as a member.
_FEATURES = {
    r"ray_data|\w*acceleration_structure|intersection_(function_table|query|result|params)": "ray tracing",
    r"object_data|mesh<|mesh_grid_properties": "mesh shaders",
    r"threadgroup_imageblock|imageblock\w*": "tile shaders",
    r"patch_control_point|MTL\w+TessellationFactorsHalf": "tessellation",
    r"(cooperative_tensor|tensor|d?extents|matmul2d)<": "Metal 4 tensors",
    r"tensor_(handle|inline)|matmul2d_descriptor|mpp": "Metal 4 tensors",
    r"(compute|render)_(command|pipeline_state)|command_buffer": "indirect commands",
    r"visible_function_table": "function tables",
    r"rasterization_rate_map_\w+": "rasterization rate maps",
    r"\.atomic_\w+": "atomics on textures",
    r"\.calculate_(un)?clamped_lod": "mipmaps",
    r"get_num_samples|get_sample_position": "multisampling",
    r"bicubic": "bicubic filtering",
    r"interpolant": "pull-model interpolation",
    r"__metal_\w+": "Apple's private built-ins",
}
_RAY_TRACING = re.compile(r"ray|intersect(or|ion)\w*|\w+_data|instancing|\w+_(type|opacity|cull_mode)")
_SPACES = frozenset({"ray_data", "object_data", "threadgroup_imageblock"})
_ASSEMBLY = frozenset({"asm", "__asm", "__asm__"})
_MISSING_NAME = re.compile(
    r"(?:no \w+ named|unknown type name|undeclared identifier|no matching function for call to"
    r"|explicit instantiation of(?: undeclared template \w+)?) '(\w+)'"
)


def _is_of_declared_texture(note: Diagnostic) -> bool:
    """Their methods take any arguments but a list in braces."""
    return note.file.endswith("texture/unsupported.h") and note.message.startswith("candidate template")


class Unsupported:
    def __init__(self, tokens: Tokens, source: Source) -> None:
        self._tokens, self._source = tokens, source
        self._removed: dict[str, str] = {}  # the error behind each name that is gone
        self._done: set[int] = set()
        self.entry_points: dict[str, tuple[str, str]] = {}  # likewise, with their stages

    def copy(self, tokens: Tokens) -> "Unsupported":
        """One that goes on from here, with a copy of the tokens."""
        other = copy.copy(self)
        other._tokens, other._done = tokens, self._done.copy()
        other._removed, other.entry_points = self._removed.copy(), self.entry_points.copy()
        return other

    def set_aside_keywords(self) -> None:
        """What can be recognised without clang."""
        tokens, errors = self._tokens, {}
        for index in tokens.positions(_SPACES | _ASSEMBLY):
            if not tokens.output[index].strip():
                continue
            if tokens[index] in _SPACES:
                if is_word(tokens[index + 1]) and tokens[index - 1] not in ("struct", "class", ".", "->"):
                    errors[index] = self._error(index, self._explanation(tokens[index]) or "")
            elif tokens[index - 1] in (";", "{", "}") or tokens[index + 1] != "(":
                errors[index] = self._error(index, "inline assembly is not supported in Metal")
            else:  # a label, which must not bind to a symbol of LLVM's or of ours
                tokens.output[index] = "__asm__"
                tokens.append(index + 1, '"mt.label." ')
        for index in tokens.positions({"coherent"}):
            if tokens.texts[index + 1 : index + 4] == ["(", "system", ")"]:
                errors[index] = self._error(index, "Apple's private coherent(system) is not supported")
        self._set_aside(errors)

    def set_aside_unknown_names(self, found: list[Diagnostic], rendering: Rendering) -> bool:
        """Says whether anything changed."""
        errors = {}
        for diagnostic in found:
            if not diagnostic.is_in_input or diagnostic.severity != "error":
                continue
            index = rendering.token_at(diagnostic.line, diagnostic.column)
            if any(_is_of_declared_texture(note) for note in diagnostic.notes):
                errors[index] = self._error(index, "cube, depth and multisampled textures are not supported")
            elif missing := _MISSING_NAME.search(diagnostic.message):
                if missing[1] in self._removed:
                    errors[index] = self._removed[missing[1]]
                elif not missing[0].startswith("no matching"):
                    before, after = self._tokens[index - 1], self._tokens[index + 1]
                    if why := self._explanation(missing[1], before, after):
                        errors[index] = self._error(index, why)
        return self._set_aside(errors)

    def _explanation(self, name: str, before: str = "", after: str = "") -> str | None:
        spellings = (name, f"{name}<" if after == "<" else name, f".{name}" if before == "." else name)
        features = [
            what for names, what in _FEATURES.items() if any(re.fullmatch(names, s) for s in spellings)
        ]
        if _RAY_TRACING.fullmatch(name) and "raytracing" in self._tokens.texts:
            features.append("ray tracing")
        return f"'{name}' belongs to {features[0]}, which Metalloid does not support" if features else None

    def _error(self, index: int, message: str) -> str:
        return str(refusal_error(Refusal(index, message), self._tokens, self._source))

    def _set_aside(self, errors: dict[int, str]) -> bool:
        before = len(self._done)
        if errors:
            for index, place in Structure(self._tokens, set(errors)).places.items():
                if not self._replace_body(place, errors[index]):
                    self._remove_declaration(place, errors[index])
        return len(self._done) > before

    def _replace_body(self, place: Place, error: str) -> bool:
        tokens, scope = self._tokens, place.scope
        while scope.parent is not None and scope.parent.kind is Kind.CODE:
            scope = scope.parent
        if scope.kind is not Kind.CODE or not declarations.is_function_body(
            tokens, scope.statement, scope.brace
        ):
            return False
        if scope.brace not in self._done and tokens.output[scope.brace].strip():
            self._done.add(scope.brace)
            tokens.erase(scope.brace, tokens.after(scope.brace) - 1)
            text = "".join(f"\\{byte:03o}" for byte in error.encode("utf-8", "replace"))
            tokens.output[scope.brace] = f'{{ __mt_refuse("{text}");'
        return True

    def _remove_declaration(self, place: Place, error: str) -> None:
        tokens, scope, statement = self._tokens, place.scope, place.statement
        while scope.parent is not None and scope.kind is not Kind.NAMESPACE:
            scope, statement = scope.parent, scope.statement
        start = declarations.first_token(tokens, statement)
        if start in self._done:
            return
        self._done.add(start)
        if (name := declarations.name_of(tokens, start)) is not None:
            self._removed[tokens[name]] = error
            host_name = declarations.host_name(tokens, start)
            stage = declarations.stage_of(tokens, start)
            if host_name or (stage and tokens[start] != "template"):
                self.entry_points[host_name or tokens[name]] = stage or "kernel", error
        tokens.erase(start, declarations.last_token(tokens, start) + 1)
