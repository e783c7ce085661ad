"""Indirect command buffers, which keep nothing alive and order nothing that has no barrier."""

from weakref import ref

from .bindings import Tables
from .bridge import Object, autoreleased, require, selector, value
from .encoders import checked_dispatch, run_dispatch, threads_in


class Slot:
    def __init__(self):
        self.pipeline, self.buffers, self.lengths = None, {}, {}
        self.has_barrier, self.threads, self.group = False, None, None

    def run(self, residency):
        pipeline, tables = self.pipeline(), Tables()
        require(pipeline, "an indirect command's pipeline was freed")
        for index, (buffer, offset) in self.buffers.items():
            require(buffer(), "an indirect command's buffer was freed")
            tables.set_buffer(buffer(), offset, index)
        for index, length in self.lengths.items():
            tables.set_threadgroup_length(length, index)
        grid, arguments = checked_dispatch(pipeline, tables, self.threads, self.group)
        for parameter, argument in zip(pipeline.entry.signature.parameters, arguments, strict=True):
            if parameter.kind == "buffer":
                residency.require(argument[0], parameter.type.writable)
        run_dispatch(pipeline, grid, arguments, residency)


class IndirectBuffer(Object):
    receiver = "MTLIndirectCommandBuffer"

    def __init__(self, gpu, settings, count):
        super().__init__(gpu)
        require(not gpu.model.is_virtual, "indirect command buffers can crash a paravirtual device")
        require(count, "an indirect command buffer cannot be empty")
        require(
            not settings["InheritBuffers"] and not settings["InheritPipelineState"],
            "commands set their own state",
        )
        self.types, self.most_buffers = settings["CommandTypes"], settings["MaxKernelBufferBindCount"]
        require(self.types.bit_count() == 1, "mixing command types is not known to work")
        self.slots = [None] * count  # None until it has been reset
        self.executions = 0  # that are encoded and have not run

    def require_idle(self):
        require(not self.executions, "an indirect command buffer was changed under work in flight")

    @selector
    def resetWithRange_(self, span):
        start, length = span
        self.require_idle()
        require(start + length <= len(self.slots), "the range leaves the indirect command buffer")
        self.slots[start : start + length] = (Slot() for _ in range(length))

    @selector
    def indirectComputeCommandAtIndex_(self, index):
        require(index < len(self.slots), "the index leaves the indirect command buffer")
        require(self.slots[index], "an indirect command must be reset before it is encoded")
        return autoreleased(IndirectCommand(self, self.slots[index]))

    def execution(self, span, residency, dispatched):
        """`span` gives the range when the GPU comes to it."""
        self.executions += 1
        dispatched = set(dispatched)

        def run():
            self.executions -= 1
            start, length = span()
            require(length <= 16384, "a range has at most 16,384 commands")
            require(start + length <= len(self.slots), "the range leaves the indirect command buffer")
            slots = [slot for slot in self.slots[start : start + length] if slot and slot.threads]
            if self.gpu.model.family < 9:
                require(
                    {slot.pipeline() for slot in slots} <= dispatched,
                    "before the M3, the encoder must use each pipeline",
                )
            self.gpu.ranges.append([slot.has_barrier for slot in slots])
            # The worst order allowed: only a command with a barrier waits for those before it.
            for slot in reversed(slots):
                if not slot.has_barrier:
                    slot.run(residency)
            for slot in slots:
                if slot.has_barrier:
                    slot.run(residency)

        return run


class IndirectCommand(Object):
    receiver = "MTLIndirectComputeCommand"

    def __init__(self, owner, slot):
        super().__init__(owner.gpu)
        self.owner, self.slot = owner, slot

    def editable(self):
        self.owner.require_idle()
        require(self.slot.threads is None, "an indirect command's dispatch must come after all its settings")
        return self.slot

    @selector
    def setComputePipelineState_(self, pipeline):
        require(pipeline.is_for_indirect, "the pipeline lacks supportIndirectCommandBuffers")
        self.editable().pipeline = ref(pipeline)

    @selector
    def setKernelBuffer_offset_atIndex_(self, buffer, offset, index):
        require(offset < 2**32, "an indirect command's offset has 32 bits")
        require(index < self.owner.most_buffers, "the index is beyond maxKernelBufferBindCount")
        self.editable().buffers[index] = ref(buffer), offset

    @selector
    def setThreadgroupMemoryLength_atIndex_(self, length, index):
        self.editable().lengths[index] = length

    @selector
    def setBarrier(self):
        self.editable().has_barrier = True

    @selector
    def concurrentDispatchThreadgroups_threadsPerThreadgroup_(self, groups, group):
        self.dispatch("ConcurrentDispatch", threads_in(groups, group), group)

    @selector
    def concurrentDispatchThreads_threadsPerThreadgroup_(self, threads, group):
        self.dispatch("ConcurrentDispatchThreads", threads, group)

    def dispatch(self, kind, threads, group):
        require(self.owner.types & value(f"IndirectCommandType{kind}"), f"the command types lack {kind}")
        slot = self.editable()
        require(slot.pipeline, "a dispatch needs a pipeline")
        slot.threads, slot.group = threads, group
