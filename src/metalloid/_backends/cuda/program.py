"""A kernel loaded into a GPU."""

import ctypes
import re
import struct
import weakref
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from math import prod

from metalloid._backends.assertions import REPORT_SYMBOL
from metalloid._backends.base import PreparedLaunch, Program
from metalloid._backends.block import GRID, Layout, Variant, pack_grid
from metalloid._backends.commands import Dispatch
from metalloid._backends.gates import Gate
from metalloid._backends.log import LOG_SYMBOL
from metalloid._errors import CompileError
from metalloid._msl.compiler import Entry
from metalloid._msl.toolchain import cache
from metalloid._util import align_up

from .driver import Gpu, check, cu, raise_status
from .shapes import (
    MAX_THREADS,
    SIGNAL_BYTES,
    STEERING,
    Form,
    Shape,
    as_coarse,
    as_groups,
    as_indirect,
    as_privatized,
    assumed_by,
    is_whole,
    may_signal,
)
from .symbols import symbol_of

LAUNCH = struct.Struct("<2Q8I")
_USUAL_SHARED_BYTES = 48 << 10  # a kernel must ask for more


class CudaProgram(Program):
    def __init__(self, gpu: Gpu, entry: Entry, variant: Variant) -> None:
        self._gpu, self._entry, self._variant = gpu, weakref.ref(entry), variant
        self.layout = Layout(entry, variant.inline)
        self._functions: dict[Form, int] = {}  # built when a grid first needs them
        self._thread_limits: dict[Form, int] = {}
        self._shared_limits: dict[int, int] = {}  # by function

    @cached_property
    def _steered(self) -> "CudaProgram":
        """Built apart, so that other launches pay nothing for gates."""
        entry = self._entry()
        assert entry
        return CudaProgram(
            self._gpu,
            entry,
            replace(self._variant, shape=assumed_by(self._variant)._replace(is_steered=True)),
        )

    def _load(self, entry: Entry, form: Form) -> int:
        """0 if the kernel has no such form."""
        if form not in self._functions:
            gpu, symbol = self._gpu, symbol_of(entry)

            def build() -> bytes:
                from .codegen import generate_ptx

                ptx = generate_ptx(entry, self._variant, gpu.architecture, symbol, form)
                return _assemble(entry, ptx) if ptx else b""

            with gpu:
                target = repr((self._variant, form, gpu.capability, gpu.driver_version))
                code = cache.cached("cuda", [entry.key, target], build)
                function = self._function_in(code, entry) if code else 0
            self._thread_limits[form] = function and self._attribute(function, "MAX_THREADS_PER_BLOCK")
            self._functions[form] = function
        return self._functions[form]

    def _function_in(self, code: bytes, entry: Entry) -> int:
        gpu, module = self._gpu, self._gpu.load_module(self, code)
        missing, report, size = cu.cuModuleGetGlobal(module, REPORT_SYMBOL.encode())
        if not missing:
            check(cu.cuMemcpyHtoD(report, gpu.assertions.report_for(entry.signature), size))
        missing, log, size = cu.cuModuleGetGlobal(module, LOG_SYMBOL.encode())
        if not missing:
            check(cu.cuMemcpyHtoD(log, gpu.open_log().pointer, size))
        return int(check(cu.cuModuleGetFunction(module, symbol_of(entry).encode())))

    def _attribute(self, function: int, name: str) -> int:
        with self._gpu:
            attribute = getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
            return int(check(cu.cuFuncGetAttribute(attribute, function)))

    @property
    def max_group_size(self) -> int:
        return MAX_THREADS

    def statistics(self) -> dict[str, int]:
        from .codegen import generate_ptx

        entry = self._entry()
        assert entry
        ptx = generate_ptx(entry, self._variant, self._gpu.architecture, symbol_of(entry))
        function = self._load(entry, Form.PLAIN)
        return {
            "instructions": len(re.findall(r"^\t[@a-z].*;$", ptx, re.MULTILINE)),
            "registers": self._attribute(function, "NUM_REGS"),
            "local bytes": self._attribute(function, "LOCAL_SIZE_BYTES"),
        }

    def _shapes(self, dispatch: Dispatch, shared_bytes: int) -> tuple[int, Iterable[Shape]]:
        """The function to launch, and how."""
        grid = dispatch.grid
        if grid.counts:
            function = self._fitting(dispatch, Form.INDIRECT, Form.LOW_REGISTER_INDIRECT)
            self._allow(function, shared_bytes)
            with self._gpu:
                resident = check(
                    cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, prod(grid.group), shared_bytes)
                )
            return function, [as_indirect(grid, self._gpu.multiprocessors, resident)]
        if dispatch.privatized:
            return self._load(dispatch.entry, Form.PLAIN), [as_privatized(grid, self._gpu.multiprocessors)]
        if (coarse := as_coarse(grid)) and (function := self._load(dispatch.entry, Form.COARSE)):
            return function, [coarse]
        form = Form.FULL_BLOCKS if is_whole(grid) else Form.PLAIN
        return self._fitting(dispatch, form, Form.LOW_REGISTER), as_groups(grid)

    def _fitting(self, dispatch: Dispatch, form: Form, spilling: Form) -> int:
        """A kernel may take too many registers for such a block. A build that spills instead can run it."""
        function = self._load(dispatch.entry, form)
        return (
            function
            if prod(dispatch.grid.group) <= self._thread_limits[form]
            else self._load(dispatch.entry, spilling)
        )

    def _allow(self, function: int, shared_bytes: int) -> None:
        if shared_bytes > self._shared_limits.get(function, _USUAL_SHARED_BYTES):
            attribute = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            with self._gpu:
                check(cu.cuFuncSetAttribute(function, attribute, shared_bytes))
            self._shared_limits[function] = shared_bytes

    def launches(self, dispatch: Dispatch, gate: Gate | None = None) -> list[bytes]:
        """One, unless the grid is past CUDA's limits."""
        arguments, shared_bytes = self.layout.pack(dispatch)
        shared_bytes += sum(each.nbytes for each in dispatch.privatized)
        program = self
        if gate or dispatch.grid.counts:
            program = self._steered
            arguments = arguments.ljust(align_up(len(arguments), 8), b"\0") + self._steering(dispatch, gate)
        (function, shapes), launches = program._shapes(dispatch, shared_bytes), []
        program._allow(function, shared_bytes)
        for blocks, block, first_group in shapes:
            arguments[: GRID.size] = pack_grid(dispatch.grid, first_group)
            launches.append(
                LAUNCH.pack(self._gpu.table_address, function, *blocks, *block, shared_bytes, 0) + arguments
            )
        return launches

    def direct_launches(self, dispatch: Dispatch) -> list[bytes]:
        grid = dispatch.grid
        function = self._load(dispatch.entry, Form.SIGNALLING) if may_signal(grid) and not grid.counts else 0
        if not function or prod(grid.group) > self._thread_limits[Form.SIGNALLING]:
            return self.launches(dispatch)
        (arguments, shared_bytes), (shape,) = self.layout.pack(dispatch), as_groups(grid)
        self._allow(function, shared_bytes)
        tail = align_up(len(arguments), 8)
        head = LAUNCH.pack(self._gpu.table_address, function, *shape.blocks, *shape.block, shared_bytes, tail)
        return [head + arguments.ljust(tail + SIGNAL_BYTES, b"\0")]

    def _steering(self, dispatch: Dispatch, gate: Gate | None) -> bytes:
        word, turn, only_opens = (gate.word.address, *gate[1:]) if gate else (0, 0, False)
        if not (counts := dispatch.grid.counts):
            return STEERING.pack(word, 0, 0, turn, 0, 0, only_opens)
        number = self._gpu.refusals.number_of(dispatch.entry.signature.name, dispatch.grid)
        return STEERING.pack(
            word, counts.address, self._gpu.refusals_address, turn, counts.nbytes // 4, number, only_opens
        )

    def prepared_launch(self, dispatch: Dispatch) -> PreparedLaunch | None:
        blank, *more = self.direct_launches(dispatch)
        if more:
            return None
        gpu = self._gpu
        return PreparedLaunch(
            blank,
            [LAUNCH.size + slot.offset for slot in self.layout.slots],
            gpu.launch,
            gpu.native_launch,
            raise_status,
        )


def _assemble(entry: Entry, ptx: str) -> bytes:
    """Machine code, from the compiler inside the driver."""
    log, option = bytearray(4096), cu.CUjit_option
    names = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    state = check(cu.cuLinkCreate(len(names), names, [log, len(log)]))
    try:
        text = ptx.encode() + b"\0"
        result = cu.cuLinkAddData(
            state, cu.CUjitInputType.CU_JIT_INPUT_PTX, text, len(text), b"kernel", 0, [], []
        )
        result = result if result[0] else cu.cuLinkComplete(state)
        if result[0] and log[0]:
            reason = log.partition(b"\0")[0].decode(errors="replace")
            raise CompileError(f"cuda: the driver could not build '{entry.signature.name}':\n{reason}")
        address, size = check(result)
        return ctypes.string_at(int(address), size)
    finally:
        cu.cuLinkDestroy(state)
