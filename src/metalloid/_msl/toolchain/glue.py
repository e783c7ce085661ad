"""The package's own C++ files, as IR that any of our targets can take."""

import re
from functools import cache
from pathlib import Path

from metalloid._msl.ir.module import Module

from .clang import compile_glue

_TARGET_SPECIFIC = re.compile(
    r' "(?:target-cpu|target-features|frame-pointer)"="[^"]*"|,? comdat(?:\([^)]*\))?|^(?:target |\$).*'
    r"|^!llvm\.(?:module\.flags|ident) .*| dso_local",
    re.MULTILINE,
)


@cache
def load_glue(path: Path, *, for_gpu: bool = False) -> str:
    ir = _TARGET_SPECIFIC.sub("", compile_glue(path))
    return ir if for_gpu else _without_convergence(ir)


def drop_convergence(module: Module) -> None:
    """clang marks every function for NVPTX as convergent, which on a CPU only keeps loops from being transformed."""
    for table in (module.declarations, module.attributes):
        table.update({name: _without_convergence(line) for name, line in table.items()})
    for function in module.functions.values():
        function.header = _without_convergence(function.header)


def _without_convergence(ir: str) -> str:
    ir = re.sub(r" convergent\b", "", ir)
    return re.sub(r"^(attributes #\d+ = \{) \}", r"\1 nounwind }", ir, flags=re.MULTILINE)


def with_stack_probes(ir: str) -> str:
    """A large frame then touches each of its pages, so it cannot step over the fence at a stack's end."""
    return re.sub(
        r"^(attributes #\d+ = \{)(?!.* naked )", r'\1 "probe-stack"="inline-asm"', ir, flags=re.MULTILINE
    )


def constants(**values: int) -> str:
    """A module that defines `extern "C" const int __mt_<name>` for glue to read."""
    return "".join(f"@__mt_{name} = constant i32 {int(value)}\n" for name, value in values.items())


def pause(*, is_x86: bool) -> str:
    """A module that defines `__mt_pause`, the processor's hint for a loop that spins."""
    hint = "call void @llvm.x86.sse2.pause()" if is_x86 else "call void @llvm.aarch64.hint(i32 1)"
    return f"define void @__mt_pause() alwaysinline {{\n  {hint}\n  ret void\n}}\n"
