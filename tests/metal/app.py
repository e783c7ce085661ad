"""Builds an exported graph and plays the app around it, on the stand-in."""

import ctypes
import platform
import re
from ctypes import POINTER, c_bool, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import llvmlite.binding as binding
import numpy as np
import ziglang

import metalloid as mt
from metalloid._backends import open_backend
from metalloid._backends.metal.memory import memory_of
from metalloid._msl.toolchain import clang, jit

from . import standin
from .messages import Runtime
from .standin.bridge import AutoreleasePool

_LIBC = Path(ziglang.__file__).parent / "lib" / "libc" / "include"
_STRICT = ("-Wall", "-Wextra", "-Wunguarded-availability", "-Werror", "-nostdinc")


def _run_clang(headers, systems, *arguments):
    folders = (headers, _LIBC.parent.parent / "include", *(_LIBC / each for each in systems))
    result = clang.run([*_STRICT, *(f"-isystem{each}" for each in folders), *arguments], subject="an export")
    assert result.succeeded, result.messages
    return result


def compile_for_a_mac(path, headers, *options):
    target = "--target=arm64-apple-macos14"
    return _run_clang(headers, ["any-darwin-any"], target, *options, "-c", "-o", "-", str(path)).data


@cache
def _runtime():
    runtime = Runtime()
    runtime.addresses = {name: ctypes.cast(each, c_void_p).value for name, each in runtime.symbols.items()}
    return runtime


class Export:
    """The code of `name.m`, loaded into this process."""

    def __init__(self, path, headers):
        self.path, self.name, processor = path, path.stem, jit.this_processor()
        systems = [f"{platform.machine()}-linux-musl", "generic-musl"]
        options = [f"--target={processor.triple}", "-fobjc-runtime=gcc", "-fPIC", "-fno-stack-protector"]
        options.append("-D__builtin_available(...)=({ extern bool has_macos_15(void); has_macos_15(); })")
        options += ["-mf16c"] * ("+f16c" in processor.features)
        code = _run_clang(headers, systems, *options, "-c", "-o", "-", str(path)).data
        header = path.with_suffix(".h").read_text()
        self.keywords = re.findall(r"\(MTL(?:Buffer|Texture)\) (\w+)", header)
        names = ["create", "encode", "free", *["initial_values"] * ("_initial_values" in header)]
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol, address in _runtime().addresses.items():
            builder.import_symbol(symbol, address)
        for symbol in set(
            re.findall(rb"__objc_class_name_\w+", code)
        ):  # which only make a linker find the class
            builder.import_symbol(symbol.decode(), 1)
        for name in names:
            builder.export_symbol(f"{self.name}_{name}")
        self._jit = binding.create_lljit_compiler(processor.machine(), use_jit_link=True)
        self._library = builder.link(self._jit, "export")
        self.addresses = {name: self._library[f"{self.name}_{name}"] for name in names}

    def initial_values(self, *fields):
        """`fields` are the struct's, for ctypes."""
        struct = type("Values", (ctypes.Structure,), {"_fields_": fields})
        return struct.from_buffer_copy(struct.from_address(self.addresses["initial_values"]))


class Failure(Exception):
    """What the exported code reported."""


class App:
    """`dev` only makes and reads the app's buffers and textures."""

    def __init__(self, export, model="m3"):
        self._export, self._runtime, self._graph = export, _runtime(), None
        with standin.installed(model) as metal:
            self.dev = mt.Device(open_backend("metal"))
        self.gpu, self._runtime.metal = metal.gpu, metal
        self.queue = self.gpu.newCommandQueue()

    def _call(self, name, result, *arguments):
        """Objects are lent for the call, as an app's are."""
        runtime, message = self._runtime, c_void_p()
        lent = [runtime.hold(each) if hasattr(each, "receiver") else None for each in arguments]
        raw = [pointer or each or 0 for pointer, each in zip(lent, arguments, strict=True)]
        function = ctypes.CFUNCTYPE(result, *[c_uint64] * len(raw), POINTER(c_void_p))
        returned = function(self._export.addresses[name])(*raw, ctypes.byref(message))
        for pointer in filter(None, lent):
            runtime.release(pointer)
        faults, runtime.faults = runtime.faults, []
        if faults:
            raise faults[0]
        if result and not returned:
            raise Failure(ctypes.string_at(message).decode())
        return returned

    def create(self, library=None, **supplied):
        resources = (_resource(supplied[keyword]) for keyword in self._export.keywords)
        self.dev.wait()
        self._graph = self._call("create", c_void_p, self.gpu, library, *resources)

    def start(self, named):
        """Makes the graph with its own copies of these arrays and textures, which it gives."""
        copies = {key: self.copy(each) for key, each in named.items() if key in self._export.keywords}
        self.create(**copies)
        return SimpleNamespace(**copies)

    def encode(self, repeat, values=None, buffer=None):
        """Gives the command buffer, committed. It runs when someone waits."""
        with AutoreleasePool():
            buffer = buffer or self.queue.commandBuffer()
            self._call(
                "encode", c_bool, self._graph, buffer, repeat, *[ctypes.addressof(values)] if values else []
            )
            buffer.commit()
        return buffer

    def run(self, repeat, values=None):
        buffer = self.encode(repeat, values)
        buffer.waitUntilCompleted()
        assert buffer.state == "Completed", buffer.error().localizedDescription()

    def copy(self, original):
        """An array or a texture with the same contents."""
        if isinstance(original, mt.Texture):
            return self.dev.texture(original.numpy(), format=original.format, kind=original.kind)
        return self.dev.array(np.asarray(original))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._call("free", None, self._graph)
        leaked, self._runtime.objects, self._runtime.counts = self._runtime.objects, {}, {}
        assert exception[0] or (not leaked and not self.gpu.breaches), (leaked, self.gpu.breaches)


def _resource(given):
    if isinstance(given, mt.Array | mt.Texture):
        return memory_of(given._region if isinstance(given, mt.Array) else given._image).resource
    return given
