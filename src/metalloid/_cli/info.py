"""`metalloid info`: the facts that belong in a bug report. A broken part is reported, and hides no other."""

import argparse
import platform
import textwrap

import metalloid as mt
from metalloid import _backends

from . import options

_PACKAGES = ("numpy", "llvmlite", "ziglang", "cuda-bindings", "pyobjc-framework-Metal")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_device(parser)


def run(arguments: argparse.Namespace) -> int:
    print_versions()
    if arguments.device:
        print_device(mt.device(arguments.device))
        return 0
    for kind in _backends.PREFERENCE:
        try:
            for ordinal in range(_backends.count_devices(kind)):
                print_device(mt.device(f"{kind}:{ordinal}"))
        except mt.Error as error:
            print(f"\n{kind}: not available")
            print(textwrap.indent(str(error), "  "))
    print(f"\nDefault device: {mt.device().name}")
    return 0


def print_versions() -> None:
    from importlib import metadata

    from metalloid._msl.toolchain import clang

    print(f"metalloid {mt.__version__}")
    _print_fact("Python", f"{platform.python_version()} on {platform.platform()}")
    for package in _PACKAGES:
        try:
            _print_fact(package, metadata.version(package))
        except metadata.PackageNotFoundError:
            _print_fact(package, "not installed")
    try:
        _print_fact("compiler", clang.version())
    except mt.Error as error:
        _print_fact("compiler", f"not working: {error}")
    try:
        from metalloid._msl.toolchain import jit

        _print_fact("JIT", jit.failure() or "working")
    except (ImportError, OSError) as error:
        _print_fact("JIT", f"not working: {error}")


def print_device(dev: mt.Device) -> None:
    limits = dev.limits
    print(f"\n{dev.name}: {dev.description}")
    _print_fact("largest array", f"{limits.max_buffer_bytes / 2**30:.1f} GiB")
    _print_fact("largest threadgroup", f"{limits.max_group_size} threads")
    _print_fact("threadgroup memory", f"{limits.max_threadgroup_memory} bytes")
    _print_fact("SIMD width", f"{limits.simd_width} threads")


def _print_fact(name: str, value: str) -> None:
    print(f"  {name:<24}{value}")
