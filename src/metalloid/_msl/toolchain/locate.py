"""Where the tools are, and which builds they are, found without running or importing them."""

import os
import shlex
from importlib.util import find_spec
from pathlib import Path

from metalloid._errors import CompileError

_OLDEST_MACOS = 15  # as its binary declares. The name of its wheel says 13


def clang_command() -> list[str]:
    """The words that start clang."""
    chosen = os.environ.get("METALLOID_CLANG", "").strip()
    if chosen:
        try:
            return shlex.split(chosen)
        except ValueError as error:
            raise CompileError(f"METALLOID_CLANG={chosen!r} is not a command: {error}.") from None
    folder = _package_folder("ziglang")
    if folder is None:
        raise CompileError(
            "clang was not found. Install it with 'pip install ziglang', "
            "or set METALLOID_CLANG to a command that runs clang 22."
        )
    return [str(folder / "zig"), "clang"]


def obstacle() -> str | None:
    """Why the clang of `ziglang` may not start on this system, if there is a known reason."""
    import platform

    version = platform.mac_ver()[0]
    if not version or int(version.partition(".")[0]) >= _OLDEST_MACOS or os.environ.get("METALLOID_CLANG"):
        return None
    return (
        f"clang did not start: the one in the ziglang package is built for macOS {_OLDEST_MACOS} or later, and this "
        f"is {version}.\nUpdate macOS, or set METALLOID_CLANG to a command that runs clang 22."
    )


def identity() -> str:
    """Text that changes whenever clang or llvmlite does."""
    program, *arguments = clang_command()
    if not os.path.dirname(program):
        import shutil

        program = shutil.which(program) or program
    files = [program, *arguments]
    if llvmlite := _package_folder("llvmlite"):
        files.append(str(llvmlite / "_version.py"))
    return repr([(file, _stamp(file)) for file in files])


def _package_folder(name: str) -> Path | None:
    spec = find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def _stamp(path: str) -> tuple[int, int] | None:
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
