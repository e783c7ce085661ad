"""The self-test's jobs for what goes in and out of Metalloid: MLX's kernel bodies, exported graphs and printing."""

import ctypes
import io
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr
from ctypes import POINTER, byref, c_bool, c_char_p, c_uint64, c_void_p
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import metalloid as mt

from .cases import Result, Unavailable, case, summary
from .plans import COUNT, NUMBERS

_XCODE_CLANG = (
    "xcrun",
    "clang",
    "-dynamiclib",
    "-fobjc-arc",
    "-framework",
    "Foundation",
    "-framework",
    "Metal",
)


@case("MLX's kernel bodies")
def _bodies(dev: mt.Device, lib: mt.Library) -> Result:
    def call(name: str, value: str, x: object) -> Any:
        body = f"uint i = thread_position_in_grid.x; y[i] = {value};"
        kernel = mt.metal_kernel(name=name, input_names=["x"], output_names=["y"], source=body)
        return kernel(
            inputs=[x],
            output_shapes=[(COUNT,)],
            output_dtypes=[np.uint32],
            grid=(COUNT, 1, 1),
            threadgroup=(256, 1, 1),
            template=[("T", np.uint32)],
        )[0]

    x = dev.array(NUMBERS.reshape(-1, 64))
    with dev.record() as graph:
        y = call(
            "triple", "T(3) * x[i]", call("locate", "x[elem_to_loc(i, x_shape, x_strides, x_ndim)] + 1", x)
        )
    graph.run()
    return Result(y.numpy(), 3 * (NUMBERS + 1), note=summary(graph))


def _built(source: Path) -> tuple[Any, Any, Any]:
    """The three functions of an export."""
    if sys.platform != "darwin" or subprocess.run(["xcode-select", "-p"], capture_output=True).returncode:
        raise Unavailable("It needs Xcode's command line tools.")
    library = source.with_suffix(".dylib")
    build = subprocess.run([*_XCODE_CLANG, source, "-o", library], capture_output=True, text=True)
    if build.returncode:
        raise mt.CompileError(build.stderr)
    code = ctypes.CDLL(str(library))
    return code.steps_create, code.steps_encode, code.steps_free


@case("an exported graph", "plans.metal", only_on="metal")
def _export(dev: mt.Device, lib: mt.Library) -> Result:
    """Plays the app, so it uses Metal itself."""
    a, b = dev.zeros(COUNT, np.uint32), dev.zeros(COUNT, np.uint32)
    with dev.record() as graph:
        lib.step(b, threads=COUNT)
        lib.step(b, threads=COUNT)
        lib.chase(a, b, threads=COUNT)
    with tempfile.TemporaryDirectory() as folder:
        create, encode, free = _built(graph.export(folder, "steps", a=a)[-1])
    create.restype, create.argtypes = c_void_p, (c_void_p, c_void_p, c_void_p, POINTER(c_char_p))
    encode.restype, encode.argtypes = c_bool, (c_void_p, c_void_p, c_uint64, POINTER(c_char_p))
    free.restype, free.argtypes = None, (c_void_p,)

    metal, objc = import_module("Metal"), import_module("objc")
    with objc.autorelease_pool():
        gpu, message = metal.MTLCopyAllDevices()[0], c_char_p()
        buffer = gpu.newBufferWithLength_options_(a.nbytes, metal.MTLResourceStorageModeShared)
        queue = gpu.newCommandQueue()
        commands = queue.commandBuffer()
        made = create(objc.pyobjc_id(gpu), None, objc.pyobjc_id(buffer), byref(message))
        if not made or not encode(made, objc.pyobjc_id(commands), 2, byref(message)):
            raise mt.DeviceError((message.value or b"").decode())
        commands.commit()
        commands.waitUntilCompleted()
        free(made)
        got = np.frombuffer(buffer.contents().as_buffer(a.nbytes), np.uint32).copy()
    stepped = 40 * NUMBERS  # four steps from 0
    return Result(got, stepped[stepped % COUNT] + NUMBERS)


# Once a kernel has logged, each of Metal's command buffers carries a log state, which may cost time.
@case("os_log", "logging.metal", after_timings=True)
def _logging(dev: mt.Device, lib: mt.Library) -> Result:
    if not lib.kernels:
        raise Unavailable("It needs Metal 3.2.")
    with dev.record() as graph:
        lib.speak(1, threads=64)
    with redirect_stderr(io.StringIO()) as printed:
        lib.speak(0, threads=64)
        graph.run()
        dev.wait()
    lines = sorted(printed.getvalue().splitlines())
    expected = [f"turn {turn}, thread {i}: {i}.0,0.5" for turn in (0, 1) for i in (1, 33)]
    return Result(lines == expected, True, note="" if lines == expected else f"It printed {lines}.")
