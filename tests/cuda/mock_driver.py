"""NVIDIA's driver as each of its generations shows itself, under the real cuda-bindings.

Its memory is the host's, and it copies and fills that, but it only counts the kernels that it is given. So it shows
that the back end asks each driver for nothing that it lacks, and says nothing of results or of speed.

To teach it a call, add a method with the driver's name and parameters. `@since` lists the versions of CUDA at which
the call got a new form, as cudaTypedefs.h has them. A parameter is 64 bits wide unless it is annotated, and a method
returns a status or, for success, nothing. A call that only has to succeed goes in `ACCEPTED`.
Then have on_mock_drivers.py reach it.
"""

import ctypes
import inspect
import itertools
import re
import subprocess
import time
import traceback
from collections import Counter
from ctypes import c_char_p, c_float, c_int, c_uint, c_uint64
from functools import partial
from pathlib import Path

import numpy as np
import ziglang
from cuda.bindings.driver import CUdevice_attribute

from metalloid._backends.cuda.shapes import MAX_THREADS

# The version of CUDA that each branch of the driver came with.
GENERATIONS = {
    525: 12000, 530: 12010, 535: 12020, 545: 12030, 550: 12040, 555: 12050,
    560: 12060, 565: 12070, 570: 12080, 575: 12090, 580: 13000,
}  # fmt: skip
ACCEPTED = {
    "cuInit": [2000], "cuCtxPushCurrent": [4000], "cuCtxPopCurrent": [4000], "cuCtxSynchronize": [2000, 13000],
    "cuCtxRecordEvent": [12050], "cuStreamQuery": [2000], "cuStreamSynchronize": [2000], "cuStreamWaitEvent": [3020],
    "cuEventQuery": [2000], "cuEventRecord": [2000], "cuEventDestroy": [4000], "cuMemFree": [3020],
    "cuMemFreeAsync": [11020], "cuMemPoolSetAttribute": [11020], "cuModuleUnload": [2000], "cuLinkDestroy": [5050],
    "cuFuncSetAttribute": [9000], "cuGraphUpload": [11010], "cuGraphDestroy": [10000], "cuGraphExecDestroy": [10000],
}  # fmt: skip
# Those that give a new handle through their first parameter.
MAKERS = {
    "cuDevicePrimaryCtxRetain": [7000], "cuStreamCreate": [2000], "cuEventCreate": [2000],
    "cuMemPoolCreate": [11020], "cuGraphCreate": [10000],
}  # fmt: skip
ATTRIBUTES = {
    "MULTIPROCESSOR_COUNT": 80,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 96 << 10,
    "L2_CACHE_SIZE": 6 << 20,
    "MEMORY_POOLS_SUPPORTED": 1,
}
INVALID_VALUE, UNSUPPORTED_PTX_VERSION, NOT_FOUND, NOT_SUPPORTED = 1, 222, 500, 801

_SHIM = """
int (*look_up)(const char*, void**, int, unsigned long, int*);
int cuGetProcAddress_v2(const char* name, void** address, int version, unsigned long flags, int* found) {
    return look_up(name, address, version, flags, found);
}
"""


def build_library(folder):
    """A libcuda.so.1 with the one function that cuda-bindings looks for by name."""
    zig, library = Path(ziglang.__file__).with_name("zig"), folder / "libcuda.so.1"
    compile_ = [zig, "clang", "-c", "-fPIC", "-x", "c", "-", "-o", "shim.o"]
    subprocess.run(compile_, input=_SHIM, text=True, cwd=folder, check=True)
    subprocess.run(
        [zig, "ld.lld", "-shared", "-soname", library.name, "shim.o", "-o", library], cwd=folder, check=True
    )
    return library


def since(*versions):
    def mark(method):
        method.versions = versions
        return method

    return mark


def put(address, value, type_=c_uint64):
    type_.from_address(address).value = value


def get(address, type_=c_uint64):
    return type_.from_address(address).value


def view(address, nbytes):
    return np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address))


class Driver:
    """Make one before cuda-bindings first looks for a driver. A process can have only one."""

    def __init__(self, library, generation, capability):
        self.version, self.capability = GENERATIONS[generation], capability
        self.calls = Counter()  # by name
        self.kernels = Counter()  # that would have run, by their symbols
        self.complaints = []
        self._handles, self._objects, self._kept = itertools.count(0x1000, 16), {}, []
        look_up = self._callback("cuGetProcAddress", self.cuGetProcAddress)
        c_uint64.in_dll(ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL), "look_up").value = look_up

    def _callback(self, name, method):
        def call(*arguments):
            self.calls[name] += 1
            try:
                return method(*arguments) or 0
            except Exception:
                self.complaints.append(traceback.format_exc())
                return INVALID_VALUE

        parameters = inspect.signature(method).parameters.values()
        types = [c_uint64 if each.annotation is each.empty else each.annotation for each in parameters]
        self._kept.append(ctypes.CFUNCTYPE(c_int, *types)(call))
        return ctypes.cast(self._kept[-1], ctypes.c_void_p).value

    def _new(self, out, value=None):
        put(out, handle := next(self._handles))
        self._objects[handle] = value

    def _unknown(self, name):
        self.complaints.append(f"{name} was called: teach it to tests/cuda/mock_driver.py")
        return NOT_SUPPORTED

    @since(12000)
    def cuGetProcAddress(self, name: c_char_p, out, version: c_int, flags, found):
        name = name.decode()
        put(out, 0)
        if found:
            put(found, 0, c_int)
        if version > self.version:
            return INVALID_VALUE
        if name in ACCEPTED:
            versions, method = ACCEPTED[name], lambda: None
        elif name in MAKERS:
            versions, method = MAKERS[name], lambda out: self._new(out, [])
        else:
            method = getattr(self, name, lambda: self._unknown(name))
            versions = getattr(method, "versions", [0])
        if forms := [each for each in versions if each <= version]:
            takes_form = "form" in inspect.signature(method).parameters
            put(out, self._callback(name, partial(method, max(forms)) if takes_form else method))

    @since(6000)
    def cuGetErrorString(self, status: c_int, out):
        self._kept.append(text := ctypes.create_string_buffer(b"said by the mock"))
        put(out, ctypes.addressof(text))

    @since(2020)
    def cuDriverGetVersion(self, out):
        put(out, self.version, c_int)

    @since(2000)
    def cuDeviceGetCount(self, out):
        put(out, 1, c_int)

    @since(2000)
    def cuDeviceGet(self, out, ordinal: c_int):
        put(out, ordinal, c_int)

    @since(2000)
    def cuDeviceGetName(self, out):
        ctypes.memmove(out, b"Mock GPU\0", 9)

    @since(2000)
    def cuDeviceGetAttribute(self, out, attribute: c_int):
        major, minor = divmod(self.capability, 10)
        values = {**ATTRIBUTES, "COMPUTE_CAPABILITY_MAJOR": major, "COMPUTE_CAPABILITY_MINOR": minor}
        put(out, values[CUdevice_attribute(attribute).name.removeprefix("CU_DEVICE_ATTRIBUTE_")], c_int)

    @since(3020)
    def cuDeviceTotalMem(self, out):
        put(out, 1 << 30)

    @since(4000)
    def cuCtxGetCurrent(self, out):
        put(out, 0)

    # Memory

    @since(3020)
    def cuMemAlloc(self, out, nbytes):
        self._kept.append(memory := np.zeros(nbytes + 256, np.uint8))
        put(out, memory.ctypes.data + -memory.ctypes.data % 256)

    @since(11020)
    def cuMemAllocFromPoolAsync(self, out, nbytes):
        self.cuMemAlloc(out, nbytes)

    @since(2020)
    def cuMemHostAlloc(self, out, nbytes):
        self.cuMemAlloc(out, nbytes)

    @since(3020)
    def cuMemHostGetDevicePointer(self, out, address):
        put(out, address)

    @since(2030)
    def cuMemHostGetFlags(self):
        return INVALID_VALUE  # it is not pinned

    @since(3020)
    def _copy(self, target, source, nbytes):
        ctypes.memmove(target, source, nbytes)

    cuMemcpyHtoD = cuMemcpyDtoH = cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = cuMemcpyDtoDAsync = _copy

    def _fill(self, size, address, pitch, value, width, height):
        for row in range(height):
            view(address + row * pitch, width * size).view(f"u{size}")[:] = value % 256**size

    @since(3020)
    def cuMemsetD8Async(self, address, value: c_uint, count):
        self._fill(1, address, 0, value, count, 1)

    @since(3020)
    def cuMemsetD2D8Async(self, address, pitch, value: c_uint, width, height):
        self._fill(1, address, pitch, value, width, height)

    @since(3020)
    def cuMemsetD2D16Async(self, address, pitch, value: c_uint, width, height):
        self._fill(2, address, pitch, value, width, height)

    @since(3020)
    def cuMemsetD2D32Async(self, address, pitch, value: c_uint, width, height):
        self._fill(4, address, pitch, value, width, height)

    # Code

    def _check_ptx(self, ptx):
        """CUDA 12.n takes PTX up to 8.n as far as 12.5, and every later one takes 8.5."""
        major, minor = map(int, re.search(rb"\.version (\d+)\.(\d+)", ptx).groups())
        target = int(re.search(rb"\.target sm_(\d+)", ptx)[1])
        is_known = (major, minor) <= (8, min((self.version - 12000) // 10, 5))
        return None if is_known and target <= self.capability else UNSUPPORTED_PTX_VERSION

    @since(6050)
    def cuLinkCreate(self, count: c_uint, names, values, out):
        self._new(out)

    @since(6050)
    def cuLinkAddData(self, state, kind: c_int, ptx: c_char_p):
        self._objects[state] = ctypes.create_string_buffer(ptx)
        return self._check_ptx(ptx)

    @since(5050)
    def cuLinkComplete(self, state, out, size):
        put(out, ctypes.addressof(self._objects[state]))
        put(size, len(self._objects[state]))

    @since(2000)
    def cuModuleLoadData(self, out, ptx: c_char_p):
        self._new(out, ptx)
        return self._check_ptx(ptx)

    @since(2000)
    def cuModuleGetFunction(self, out, module, name: c_char_p):
        self._new(out, name.decode())
        return None if name in self._objects[module] else NOT_FOUND

    @since(3020)
    def cuModuleGetGlobal(self, out, size, module, name: c_char_p):
        if name not in self._objects[module]:
            return NOT_FOUND
        self.cuMemAlloc(out, 16)
        put(size, 16)

    @since(2020)
    def cuFuncGetAttribute(self, out, attribute: c_int):
        put(out, MAX_THREADS if attribute == 0 else 32, c_int)

    # Work

    def _kernel(self, function, parameters):
        """What its launch does. Only the profiler's kernel does anything: it writes down the time."""
        name = self._objects[function]
        slot = get(get(parameters)) if name == "metalloid_stamp" else None

        def run():
            self.kernels[name] += 1
            if slot:
                put(slot, time.monotonic_ns())

        return run

    @since(4000)
    def cuLaunchKernel(self, function, _x, _y, _z, _width, _height, _depth, _shared, stream, parameters):
        self._kernel(function, parameters)()

    def _add_node(self, out, graph, run):
        self._new(out)
        self._objects[graph].append(run)

    @since(10000, 12000)
    def cuGraphAddKernelNode(self, out, graph, _after, _count, node):
        self._add_node(out, graph, self._kernel(get(node), get(node + 40)))

    @since(10000)
    def cuGraphAddMemsetNode(self, out, graph, _after, _count, node):
        address, pitch, _, width, height = view(node, 40).view(np.uint64).tolist()
        value, size = get(node + 16, c_uint), get(node + 20, c_uint)
        self._add_node(out, graph, partial(self._fill, size, address, pitch, value, width, height))

    @since(10000)
    def cuGraphAddMemcpyNode(self, out, graph, _after, _count, node):
        source, target, nbytes = get(node + 48), get(node + 136), get(node + 176)
        self._add_node(out, graph, partial(self._copy, target, source, nbytes))

    @since(10000, 12030)
    def cuGraphAddDependencies(self, form):
        assert form == 12030, "before 12.3 this call takes no data for its edges"

    @since(11040)
    def cuGraphInstantiateWithFlags(self, out, graph):
        self._new(out, self._objects[graph])

    @since(10000)
    def cuGraphLaunch(self, graph):
        for run in self._objects[graph]:
            run()

    @since(2000, 12080)
    def cuEventElapsedTime(self, out):
        put(out, 1.0, c_float)
