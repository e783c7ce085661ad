"""Has Apple's compiler build libraries and pipelines from the text of source.py, and builds each only once."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from metalloid._backends.base import Program
from metalloid._errors import CompileError
from metalloid._formats import Format
from metalloid._msl.compiler import Compilation, Entry
from metalloid._msl.reflect.annotations import Unit
from metalloid._msl.reflect.constants import Constant
from metalloid._msl.types import Scalar, Vector
from metalloid._observers import compiling

from .driver import Gpu, reason
from .logs import logs, may_log, without_logging
from .memory import pixel_format

if TYPE_CHECKING:
    from metalloid._msl.draw.kernels import Pipeline


class ComputePipeline:
    def __init__(self, state: Any) -> None:
        self.state = state
        self.max_group_size: int = state.maxTotalThreadsPerThreadgroup()
        self.threadgroup_bytes: int = state.staticThreadgroupMemoryLength()


class MetalProgram(Program):
    def __init__(self, gpu: Gpu, name: str, function: Any, *, is_logging: bool) -> None:
        self._gpu, self._name, self._function, self.is_logging = gpu, name, function, is_logging
        direct = self._pipeline(for_indirect=False)
        if isinstance(direct, str):
            raise CompileError(f"{name}: Metal cannot make a pipeline of this kernel: {direct}")
        self.direct = direct

    @cached_property
    def indirect(self) -> ComputePipeline | str:
        """A pipeline for indirect command buffers, or Metal's reason for refusing one."""
        with compiling(f"kernel {self._name}"):
            return self._pipeline(for_indirect=True)

    def _pipeline(self, *, for_indirect: bool) -> ComputePipeline | str:
        gpu = self._gpu
        with gpu.pool():
            descriptor = gpu.metal.MTLComputePipelineDescriptor.alloc().init()
            descriptor.setComputeFunction_(self._function)
            descriptor.setSupportIndirectCommandBuffers_(for_indirect)
            # The reflection comes between them if another package has told PyObjC of it.
            state, *_, error = gpu.device.newComputePipelineStateWithDescriptor_options_reflection_error_(
                descriptor, gpu.metal.MTLPipelineOptionNone, None, None
            )
            return reason(error) if state is None else ComputePipeline(state)

    @property
    def max_group_size(self) -> int:
        return self.direct.max_group_size

    def statistics(self) -> dict[str, int]:
        return {"threadgroup bytes": self.direct.threadgroup_bytes}


class Builder:
    """Builds each library and pipeline once. Metal keeps its own disk cache of compiled source."""

    def __init__(self, gpu: Gpu, open_log: Callable[[], bool]) -> None:
        self._gpu, self._open_log = gpu, open_log
        self._libraries: WeakKeyDictionary[Compilation, dict[Hashable, Any]] = WeakKeyDictionary()
        self._programs: WeakKeyDictionary[Entry, MetalProgram] = WeakKeyDictionary()
        self._render_states: WeakKeyDictionary[Pipeline, dict[Format, Any]] = WeakKeyDictionary()

    def program(self, entry: Entry) -> MetalProgram:
        if (program := self._programs.get(entry)) is None:
            entry.require_constants()
            with compiling(f"kernel {entry.signature.name}"), self._gpu.pool():
                is_logging = logs(entry) and self._open_log()
                function = self._function(
                    entry.compilation, entry.home, entry.name, entry.constants, entry.appendix, is_logging
                )
                program = MetalProgram(self._gpu, entry.name, function, is_logging=is_logging)
                program = self._programs.setdefault(entry, program)
        return program

    def render_state(self, pipeline: Pipeline, format_: Format) -> Any:
        states = self._render_states.setdefault(pipeline, {})
        if format_ not in states:
            with compiling(f"draw {pipeline.fragment.function.name}"), self._gpu.pool():
                states.setdefault(format_, self._new_render_state(pipeline, format_))
        return states[format_]

    def _new_render_state(self, pipeline: Pipeline, format_: Format) -> Any:
        vertex, fragment = pipeline.vertex.function, pipeline.fragment.function
        # Metal would take a constant without a value for zero. Making these kernels names the missing ones.
        if len(vertex.constants) < len(vertex.compilation.declared_constants):
            pipeline.vertex_kernel.require_constants()
        if len(fragment.constants) < len(fragment.compilation.declared_constants):
            pipeline.pixel_kernel(1).require_constants()
        is_logging = (may_log(vertex.unit) or may_log(fragment.unit)) and self._open_log()
        first, second = (
            self._function(each.compilation, each.unit, each.name, each.constants, "", is_logging)
            for each in (vertex, fragment)
        )
        descriptor = self._gpu.metal.MTLRenderPipelineDescriptor.alloc().init()
        descriptor.setVertexFunction_(first)
        descriptor.setFragmentFunction_(second)
        descriptor.colorAttachments().objectAtIndexedSubscript_(0).setPixelFormat_(
            pixel_format(self._gpu, format_)
        )
        state, error = self._gpu.device.newRenderPipelineStateWithDescriptor_error_(descriptor, None)
        if state is None:
            raise CompileError(
                f"Metal cannot draw with '{vertex.name}' and '{fragment.name}' to '{format_.name}': {reason(error)}"
            )
        return state

    def _function(
        self,
        compilation: Compilation,
        home: Unit,
        name: str,
        constants: Sequence[Constant],
        appendix: str,
        is_logging: bool,
    ) -> Any:
        files = compilation.files_for(home)
        libraries = {} if appendix else self._libraries.setdefault(compilation, {})
        if (key := (files, is_logging)) not in libraries:  # so that the kernels that do not log pay nothing
            libraries.setdefault(key, self._new_library(compilation, files, appendix, is_logging))
        library = libraries[key]
        if declared := {constant for file in files for constant in compilation.constants_of(file)}:
            values = self._constant_values([constant for constant in constants if constant in declared])
            function, error = library.newFunctionWithName_constantValues_error_(name, values, None)
        else:
            function, error = library.newFunctionWithName_(name), None
        if function is None:
            raise CompileError(
                f"{compilation.sources[files[0]].name}: Apple's compiler gave no function '{name}': {reason(error)}"
            )
        return function

    def _new_library(
        self, compilation: Compilation, files: tuple[int, ...], appendix: str, is_logging: bool
    ) -> Any:
        from .source import native_source

        source = native_source(compilation, files, appendix)
        options = self._compile_options(is_fast=compilation.options.math == "fast")
        if is_logging:
            options.setEnableLogging_(True)
        elif not self._gpu.has_macos_15:
            source = without_logging(source)
        library, error = self._gpu.device.newLibraryWithSource_options_error_(source, options, None)
        if library is None:  # the error is set for warnings too
            raise CompileError(
                f"{compilation.sources[files[0]].name}: Apple's compiler refused it:\n{reason(error)}"
            )
        return library

    def _compile_options(self, *, is_fast: bool) -> Any:
        metal = self._gpu.metal
        options = metal.MTLCompileOptions.alloc().init()
        # The default version is that of the SDK with which Python was built, and the default math is fast.
        if self._gpu.has_macos_15:
            options.setLanguageVersion_(metal.MTLLanguageVersion3_2)
            options.setMathMode_(metal.MTLMathModeFast if is_fast else metal.MTLMathModeSafe)
            options.setMathFloatingPointFunctions_(
                metal.MTLMathFloatingPointFunctionsFast
                if is_fast
                else metal.MTLMathFloatingPointFunctionsPrecise
            )
        else:
            options.setLanguageVersion_(metal.MTLLanguageVersion3_1)
            options.setFastMathEnabled_(is_fast)
        return options

    def _constant_values(self, constants: Sequence[Constant]) -> Any:
        values = self._gpu.metal.MTLFunctionConstantValues.alloc().init()
        for constant in constants:
            data = ctypes.create_string_buffer(constant.data)
            type_ = getattr(self._gpu.metal, data_type(constant))
            # PyObjC takes this pointer only as an integer. Metal copies the value.
            values.setConstantValue_type_atIndex_(ctypes.addressof(data), type_, constant.index)
        return values


def data_type(constant: Constant) -> str:
    """Such as MTLDataTypeUInt3."""
    type_ = constant.type
    scalar, length = (type_.element, str(type_.length)) if isinstance(type_, Vector) else (type_, "")
    assert isinstance(scalar, Scalar)
    capitals = 2 if scalar.kind == "unsigned" or scalar.name == "bfloat" else 1
    return f"MTLDataType{scalar.name[:capitals].upper()}{scalar.name[capitals:]}{length}"
