"""Makes an arm64 Linux build Mach-O code for an M1, link it as macOS would, and run it. See .ci/arm64.

python -m as_m1 selftest
python -m pytest -p as_m1 --device cpu tests/conformance/test_barriers.py
"""

import ctypes
import struct
import sys
from types import SimpleNamespace

import llvmlite.binding as binding

from metalloid import Kernel
from metalloid._arguments.call_cache import with_native_call
from metalloid._cli import main
from metalloid._msl.toolchain import jit

_MACH_O, _SYMBOL_TABLE, _UNDEFINED_EXTERNAL = 0xFEEDFACF, 2, 1
_LIBC = ctypes.CDLL(None)


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
def _memset_pattern16(target, pattern, nbytes):
    ctypes.memmove(target, ctypes.string_at(pattern, 16) * (nbytes // 16 + 1), nbytes)


def _undefined_symbols(code):
    magic, count = struct.unpack_from("<I12xI", code)
    assert magic == _MACH_O
    command = 32
    for _ in range(count):
        kind, size, symbols, total, strings = struct.unpack_from("<5I", code, command)
        for number in range(total if kind == _SYMBOL_TABLE else 0):
            name, flags = struct.unpack_from("<IB", code, symbols + 16 * number)
            if flags == _UNDEFINED_EXTERNAL:
                yield code[strings + name : code.index(0, strings + name)].decode()
        command += size


def _load(self, code, exports):
    """A JIT for Linux links Mach-O too, but knows nothing of the underscore before each name."""
    builder = binding.JITLibraryBuilder().add_object_img(code)
    for symbol in _undefined_symbols(code):
        function = _memset_pattern16 if symbol == "_memset_pattern16" else _LIBC[symbol[1:]]
        builder.import_symbol(symbol, ctypes.cast(function, ctypes.c_void_p).value)
    for name in exports:
        builder.export_symbol(f"_{name}")
    self._library = builder.link(_JIT, f"m1.{next(jit._library_numbers)}")
    self._tracker = {name: self._library[f"_{name}"] for name in exports}


# The call cache stays Linux's code: it calls Python's variadic functions, whose arguments macOS passes differently.
with_native_call(Kernel)
_JIT = jit._jit(0)
jit.LoadedCode.__init__ = _load
binding.get_process_triple = lambda: "arm64-apple-darwin24.0.0"
binding.get_host_cpu_name = lambda: "apple-m1"
binding.get_host_cpu_features = lambda: SimpleNamespace(flatten=str)
jit.this_processor.cache_clear()

if __name__ == "__main__":
    sys.exit(main())
