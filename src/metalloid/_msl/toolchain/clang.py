"""Runs clang, within limits on its time, memory and output."""

import contextlib
import functools
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from metalloid._errors import CompileError

from . import cache, locate

if TYPE_CHECKING:
    from subprocess import Popen

INCLUDE_DIR = Path(__file__).parents[1] / "include"

# This target's numbered address spaces convert to the generic one, as MSL's types need.
TARGET_FLAGS = ("--target=nvptx64-nvidia-cuda", "-x", "c++", "-nostdinc", "-fno-crash-diagnostics")

IR_FLAGS = (
    *TARGET_FLAGS,
    *("-std=c++23", "-S", "-emit-llvm", "-o", "-"),
    *("-O2", "-Xclang", "-disable-llvm-passes"),  # IR that is fit for optimising, but not yet optimised
    *("-Xclang", "-cl-single-precision-constant"),
    "-fdeclspec",
    "-fno-builtin",
    "-fno-exceptions",
    "-fno-finite-loops",
    "-fno-rtti",
    "-fno-strict-aliasing",
    "-fno-strict-float-cast-overflow",
    "-fno-strict-return",
    "-fno-threadsafe-statics",
    "-Wno-c++11-narrowing",
    "-Wno-static-float-init",
)

_POLL_SECONDS = 0.002
_MEMORY_POLL_SECONDS = 0.5
_CRASHED = "error: clang frontend command failed"
_CANNOT_GENERATE = re.compile("error in backend: (?!IO failure)")
_TOO_LARGE = (
    "The kernel is too large: look for long loops that are unrolled, and for long functions called often."
)
_RUNAWAY = "Look for a macro, an include or a template that expands without end."


class OverrunError(CompileError):
    """The compiler passed one of its limits, which with cheaper settings it may not."""


class Limits(NamedTuple):
    seconds: float = 60
    memory: int = 2 << 30
    output: int = 512 << 20
    # Seconds of a core where that can be capped, so that a busy machine does not count.
    effort: int | None = None


class Result(NamedTuple):
    succeeded: bool
    data: bytes
    messages: str

    @property
    def output(self) -> str:
        return _text(self.data)


class Ending(NamedTuple):
    status: int
    data: bytes = b""
    messages: str = ""
    excess: str | None = None  # the limit that the process passed


def compile_glue(path: Path) -> str:
    """Unoptimised IR of one of the package's own C++ files."""
    return _compile_glue(path, path.read_bytes())


@functools.cache
def _compile_glue(path: Path, content: bytes) -> str:
    def make() -> bytes:
        result = run([*IR_FLAGS, "-ffp-contract=on", str(path)], subject=path.name)
        if not result.succeeded:
            raise CompileError(f"Metalloid's own {path.name} did not compile:\n{result.messages}")
        return result.output.encode()

    return cache.cached("glue", [str(path), content], make).decode()


def compile_ir(
    ir: str, triple: str, cpu: str, features: str, options: Sequence[str], effort: int | None = None
) -> bytes:
    """Code for a target. In this process, LLVM would abort at anything that the target cannot do."""
    arguments = ["-cc1", "-triple", triple, "-target-cpu", cpu, "-O3", "-mrelocation-model", "pic"]
    for feature in filter(None, features.split(",")):
        arguments += ["-target-feature", feature]
    arguments += [*options, "-fno-verbose-asm", "-x", "ir", "-", "-o", "-"]
    result = run(
        arguments, subject="the kernel", text=ir, limits=Limits(600, effort=effort), advice=_TOO_LARGE
    )
    if not result.succeeded:
        raise CompileError(
            f"The kernel could not be compiled for {cpu}: {result.messages.strip()[:500]}\n"
            "Look for a type or a built-in function that Metal does not have."
        )
    return result.data


def version() -> str:
    """The first line of `clang --version`."""
    result = run(["--version"], subject="--version")
    if not result.succeeded:
        raise CompileError(f"clang did not give its version: {result.messages.strip()}")
    return result.output.partition("\n")[0].strip()


def run(
    arguments: Sequence[str],
    *,
    subject: str,
    text: str = "",
    limits: Limits | None = None,
    advice: str = _RUNAWAY,
) -> Result:
    """Run clang with `text` as its input. `subject` names the work in errors."""
    limits = limits or Limits()
    command = locate.clang_command()
    try:
        ending = run_within_limits([*command, *arguments], text, limits)
    except OSError as error:
        raise CompileError(
            locate.obstacle()
            or f"clang could not be run as {' '.join(command)!r}: {error}. It needs a writable temporary "
            "folder, and either the ziglang package or a working command in METALLOID_CLANG."
        ) from None
    if ending.excess:
        raise OverrunError(f"{subject}: the compiler {ending.excess} and was stopped. {advice}")
    if ending.status and "dyld" in ending.messages and (obstacle := locate.obstacle()):
        raise CompileError(obstacle)
    crashed = ending.status not in (0, 1) or _CRASHED in ending.messages
    if crashed and not _CANNOT_GENERATE.search(ending.messages):
        raise OverrunError(
            f"{subject}: the compiler crashed or ran out of memory (its limit is {limits.memory >> 20} MiB). "
            f"{advice}"
        )
    return Result(ending.status == 0, ending.data, ending.messages)


def run_within_limits(command: Sequence[str], text: str, limits: Limits) -> Ending:
    import subprocess
    import tempfile

    # Files, not pipes: a fork in another thread would hold a pipe open, and the process would wait for ever.
    with (
        tempfile.TemporaryFile() as stdin,
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
    ):
        stdin.write(text.encode("utf-8", "replace"))
        stdin.seek(0)
        process = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr, env=_environment())
        try:
            with _ending_with_us(process):
                excess = _supervise(process, (stdout, stderr), limits)
        finally:
            process.kill()
            process.wait()
        if excess:
            return Ending(process.returncode, excess=excess)
        stdout.seek(0)
        stderr.seek(0)
        return Ending(process.returncode, stdout.read(), _text(stderr.read()))


@contextlib.contextmanager
def _ending_with_us(process: "Popen[bytes]") -> Iterator[None]:
    """A shell waits for the end of its input, which comes only if this process is killed."""
    import subprocess

    script = f"read _; kill -9 {process.pid}"
    with subprocess.Popen(
        ["/bin/sh", "-c", script], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def _environment() -> dict[str, str]:
    """Ours, less the variables through which the host's C headers would reach clang."""
    hidden = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "CCC_OVERRIDE_OPTIONS")
    return {name: value for name, value in os.environ.items() if name not in hidden}


def _supervise(process: "Popen[bytes]", outputs: Sequence[IO[bytes]], limits: Limits) -> str | None:
    """Wait for the process to end, or say which limit it passed."""
    is_capped = _cap(process.pid, limits)
    seconds = limits.seconds if is_capped else limits.effort or limits.seconds
    started = memory_polled = time.monotonic()
    while process.poll() is None:
        time.sleep(_POLL_SECONDS)
        now = time.monotonic()
        if now - started > seconds:
            return f"ran for more than {seconds:g} s"
        if any(os.fstat(file.fileno()).st_size > limits.output for file in outputs):
            return f"wrote more than {limits.output >> 20} MiB"
        if not is_capped and now - memory_polled > _MEMORY_POLL_SECONDS:
            memory_polled = now
            if _resident_bytes(process.pid) > limits.memory:
                return f"used more than {limits.memory >> 20} MiB of memory"
    return None


def _cap(pid: int, limits: Limits) -> bool:
    """Set from outside, because code run between fork and exec can deadlock a threaded program."""
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(OSError, ValueError):
            resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
            resource.prlimit(pid, resource.RLIMIT_DATA, (limits.memory, limits.memory))
            if limits.effort:
                resource.prlimit(pid, resource.RLIMIT_CPU, (limits.effort, limits.effort))
            return True
    return False


def _resident_bytes(pid: int) -> int:
    """0 where there is no `ps` to ask."""
    import subprocess

    try:
        listing = subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True, timeout=5)
        return int(listing.stdout) * 1024
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return 0


def _text(data: bytes) -> str:
    return data.decode("utf-8", "replace").replace("\r\n", "\n")
