"""Machine code for this processor, and loading it into the process."""

import ctypes
import itertools
import json
import platform
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import llvmlite.binding as binding

from metalloid._errors import CompileError

from . import cache as disk
from . import clang, llvm
from .glue import constants, load_glue, pause, with_stack_probes

VECTORISING = ("-vectorize-loops", "-vectorize-slp")
_HALF_CONVERSIONS = Path(__file__).with_name("half.cpp")
_HALF_SYMBOLS = ("__truncsfhf2", "__extendhfsf2")
_LIBRARIES_PER_JIT = 32
_library_numbers = itertools.count()
_RUN_APART = Path(__file__).with_name("run_apart.py")
_APART_LIMITS = clang.Limits(seconds=20)
# llvmlite does not test its JIT on macOS, which may also kill a process that runs code it has not signed.
_NEEDS_TRIAL = sys.platform == "darwin"
_TRIAL = """@found = global i32 0
declare i32 @getpid()
define void @trial() {
  %number = call i32 @getpid()
  store i32 %number, ptr @found
  ret void
}
"""


@dataclass(frozen=True)
class Processor:
    triple: str
    cpu: str
    features: str = ""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def fused_types(self) -> tuple[str, ...]:
        """Those for which it has a fused multiply-add."""
        return ("float",) if not self.is_x86 or "+fma" in self.features.split(",") else ()

    def machine(self) -> llvm.Machine:
        return llvm.machine(self.triple, self.cpu, self.features)

    def linked(self, *modules: str, exports: Collection[str]) -> llvm.Parsed:
        modules += (pause(is_x86=self.is_x86), constants(is_x86=self.is_x86))
        if self.is_x86 and "+f16c" not in self.features:
            # Code generation adds the calls to these, after the optimiser would have dropped them.
            modules += (load_glue(_HALF_CONVERSIONS),)
            exports = (*exports, *_HALF_SYMBOLS)
        return llvm.link(self.machine(), *modules, exports=exports)

    def object_code(
        self,
        *modules: str,
        exports: Collection[str],
        options: Sequence[str] = VECTORISING,
        effort: int | None = None,
        as_text: bool = False,
    ) -> bytes:
        """By clang: llvmlite's LLVM has assertions, and one in its vectoriser ends the process on sound code."""
        target = self.triple, self.cpu, self.features
        ir = with_stack_probes(str(self.linked(*modules, exports=exports)))
        action = "-S" if as_text else "-emit-obj"
        return clang.compile_ir(ir, *target, [action, *options, "-mllvm", "-trap-unreachable"], effort)


@cache
def this_processor() -> Processor:
    features = binding.get_host_cpu_features().flatten()
    return Processor(binding.get_process_triple(), binding.get_host_cpu_name(), features)


@lru_cache(maxsize=1)
def _jit(generation: int) -> Any:
    """A JIT keeps some kilobytes for each library that it ever loaded, so now and then a new one takes over."""
    return binding.create_lljit_compiler(this_processor().machine(), use_jit_link=True)


def run_apart(function: str, request: str) -> clang.Ending:
    """Runs object code in another process. run_apart.py says what a request holds."""
    command = [sys.executable, "-I", str(_RUN_APART), str(Path(binding.__file__).parents[2]), function]
    try:
        return clang.run_within_limits(command, request, _APART_LIMITS)
    except OSError as error:
        raise CompileError(f"Running machine code apart needs to start {sys.executable}: {error}.") from None


def _try_apart() -> bytes:
    code = this_processor().object_code(_TRIAL, exports=["trial", "found"])
    ending = run_apart("trial", json.dumps([code.hex(), {"found": 4}]))
    if ending.status or ending.excess:
        last_words = ending.messages.strip().rpartition("\n")[2]
        raise CompileError(f"a trial {ending.excess or f'ended with status {ending.status}'}. {last_words}")
    return b""


@cache
def failure() -> str | None:
    """Why no machine code can run in this process, if none can."""
    try:
        if _NEEDS_TRIAL:
            disk.cached("trial", [sys.executable, sys.version, platform.platform()], _try_apart)
        _jit(0)
    except (CompileError, RuntimeError) as error:
        return f"LLVM's JIT does not work in this Python: {str(error).strip()}"
    return None


class LoadedCode:
    """Object code in memory, until the last reference to this goes."""

    def __init__(self, code: bytes, exports: Collection[str]) -> None:
        if reason := failure():
            raise CompileError(f"{reason}\nThe device 'metal' works without it, but merges no dispatches.")
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        number = next(_library_numbers)
        self._jit = _jit(number // _LIBRARIES_PER_JIT)  # must outlive the tracker, also at exit
        try:
            self._tracker = builder.link(self._jit, f"metalloid{number}")
        except RuntimeError as error:
            raise CompileError(
                f"The kernel's machine code could not be loaded: {error}.\n"
                "Look for a type or a built-in function that Metal does not have."
            ) from None

    def address(self, name: str) -> int:
        return int(self._tracker[name])

    def function(self, name: str, result: Any, *parameters: Any) -> Any:
        """A callable that releases the GIL. It does not keep this object alive."""
        return ctypes.CFUNCTYPE(result, *parameters)(self.address(name))


def load_runtime(path: Path, exports: Collection[str]) -> LoadedCode:
    """Compiles and loads one of the package's C++ files."""
    processor = this_processor()
    code = disk.cached(
        "runtime",
        [path.read_bytes(), repr(processor)],
        lambda: processor.object_code(load_glue(path), exports=exports),
    )
    return LoadedCode(code, exports)
