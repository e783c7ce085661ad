"""Where the tools are, and which builds they are, found without running or importing them."""

import os
import shlex
from importlib.util import find_spec
from pathlib import Path

from metalloid._errors import CompileError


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
