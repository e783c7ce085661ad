"""The solvers as one CUDA graph each: the same calls of the same kernels, captured by CuPy."""

from math import prod

import cupy
import numpy as np
from solvers.hosts import kernels_of

PRELUDE = """
#define KERNEL extern "C" __global__ void
#define THREAD \\
    const uint3 p = {blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y, \\
                     blockIdx.z * blockDim.z + threadIdx.z}; \\
    if (p.x >= size.x || p.y >= size.y || p.z >= size.z) return
"""
# For grids of one, two and three dimensions.
BLOCKS = (
    ((64,), (32, 2), (16, 4, 1)),
    ((128,), (32, 4), (16, 4, 2)),
    ((256,), (32, 8), (16, 4, 4)),
    ((256,), (128, 2), (48, 4, 1)),
    ((512,), (32, 16), (16, 8, 4)),
)
_SIZE = np.dtype([("x", "u4"), ("y", "u4"), ("z", "u4")])


class Array:
    """The few methods of Metalloid's arrays and textures that the solvers use."""

    def __init__(self, data):
        self.data = data
        self._start = data.copy()  # a graph cannot copy from pageable memory

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        return Array(self.data[index])

    def view(self, _dtype):
        return self

    def fill(self, value):
        assert value == 0
        self.data.data.memset_async(0, self.data.nbytes)

    def copy_from(self, other):
        self.data.data.copy_from_device_async(other.data.data, self.data.nbytes)

    def write(self, _first_contents):
        self.data.data.copy_from_device_async(self._start.data, self.data.nbytes)

    def numpy(self):
        return self.data.get()


class Counter:
    """The whole job is one graph, so each launch has its own value built in."""

    value = 0

    def advance(self, by=1):
        self.value += by


class Captured:
    counter = Counter

    def __init__(self, solver, blocks):
        self._module = cupy.RawModule(code=PRELUDE + kernels_of(solver, ".cu").read_text())
        self._module.compile()
        self._blocks, self.lib = blocks, self
        self._calls, self.results = solver.job(self)  # the calls keep their arrays alive
        cupy.cuda.Device().synchronize()
        with cupy.cuda.Stream(non_blocking=True) as self._stream:
            self._stream.begin_capture()
            self._calls()
            self._graph = self._stream.end_capture()

    def run(self):
        self._graph.launch(self._stream)
        self._stream.synchronize()

    def array(self, data, kind=None):
        return Array(cupy.asarray(data))

    texture = array

    def zeros(self, shape, dtype=np.float32):
        if np.dtype(dtype).names:
            shape, dtype = shape * np.dtype(dtype).itemsize, np.uint8
        return Array(cupy.zeros(shape, dtype))

    def repeat(self, count, body):
        for _ in range(count):
            body()

    def __getattr__(self, name):
        def launch(*arguments, threads, group_size=None):
            sides = threads if isinstance(threads, tuple) else (threads,)
            block = (group_size,) if group_size else self._blocks[len(sides) - 1]
            block = sides if prod(sides) < prod(block) else block
            size = np.array((*sides, 1, 1)[:3], _SIZE)
            grid = tuple(-(-side // part) for side, part in zip(sides, block, strict=True))
            self._module.get_function(name)(grid, block, (*map(_plain, arguments), size))

        return launch


def _plain(argument):
    if isinstance(argument, Counter):
        return np.uint32(argument.value)
    return argument.data if isinstance(argument, Array) else argument
