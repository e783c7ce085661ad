"""The solvers as one CUDA graph each: the same calls of the same kernels, captured by CuPy."""

from math import prod

import cupy
import numpy as np
from cuda.bindings import driver as cu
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
        return self if isinstance(index, str) else Array(self.data[index])  # a field stands for its struct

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
    counter, more_kernels = Counter, ""

    def __init__(self, solver, blocks):
        self._module = cupy.RawModule(
            code=PRELUDE + kernels_of(solver, ".cu").read_text() + self.more_kernels
        )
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

    def repeat(self, count, body, until=None):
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


class CapturedWhile(Captured):
    """Conjugate gradients, with the loop as a `while` node that makes a few steps in each turn."""

    more_kernels = """
    extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);
    KERNEL turn_and_test(float* v, const float* r, const Scalars* s, unsigned long long handle, uint3 size) {
        THREAD;
        if (!s->done) v[p.x] = r[p.x] + s->beta * v[p.x];
        else if (p.x == 0) cudaGraphSetConditional(handle, 0);
    }
    """

    def __init__(self, solver, blocks, steps):
        super().__init__(solver, blocks)
        graph, context = _checked(cu.cuGraphCreate(0)), _checked(cu.cuCtxGetCurrent())
        node = cu.CUgraphNodeParams()
        node.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        handle = _checked(
            cu.cuGraphConditionalHandleCreate(graph, context, 1, cu.CU_GRAPH_COND_ASSIGN_DEFAULT)
        )
        node.conditional.handle, node.conditional.size, node.conditional.ctx = handle, 1, context
        node.conditional.type = cu.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
        edges = (None, None) if cu.CUDA_VERSION >= 13000 else (None,)
        _checked(cu.cuGraphAddNode(graph, *edges, 0, node))
        self.turn = lambda *arguments, threads: self.turn_and_test(
            *arguments, np.uint64(int(handle)), threads=threads
        )
        body, mode = node.conditional.phGraph_out[0], cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        with self._stream:
            _checked(cu.cuStreamBeginCaptureToGraph(self._stream.ptr, body, None, None, 0, mode))
            super().repeat(steps, self._body)
            _checked(cu.cuStreamEndCapture(self._stream.ptr))
        self._loop = _checked(cu.cuGraphInstantiate(graph, 0))

    def repeat(self, count, body, until=None):
        self._body = body

    def run(self):
        self._graph.launch(self._stream)
        cu.cuGraphLaunch(self._loop, self._stream.ptr)
        self._stream.synchronize()


def _checked(result):
    assert not result[0], result[0]
    return result[-1]


def _plain(argument):
    if isinstance(argument, Counter):
        return np.uint32(argument.value)
    return argument.data if isinstance(argument, Array) else argument
