"""Encoders. Each checks a command at once, and leaves a function that runs it later."""

from functools import partial
from math import prod

from metalloid._backends.commands import Dispatch, Draw, Grid
from metalloid._backends.draws import as_dispatches

from .bindings import Residency, Tables, bindings_of
from .bridge import Object, name_of, require, selector, value


def checked_dispatch(pipeline, tables, threads, group):
    """The grid and the arguments."""
    require(pipeline, "a dispatch needs a pipeline")
    require(min(*threads, *group) > 0, "a grid or a group is empty")
    require(max(threads) < 2**32, "a grid's side has 32 bits")
    require(
        prod(group) <= pipeline.thread_limit,
        "the group is larger than the pipeline's maxTotalThreadsPerThreadgroup",
    )
    require(
        pipeline.entry.threadgroup_bytes + tables.threadgroup_bytes <= 32768,
        "threadgroup memory is over 32 KB",
    )
    return Grid(threads, group), tables.arguments(pipeline.gpu, pipeline.entry.signature)


def run_dispatch(pipeline, grid, arguments, residency):
    gpu, entry = pipeline.gpu, pipeline.entry
    gpu.dispatches += 1
    gpu.cpu.submit(Dispatch(entry, grid, bindings_of(gpu, entry.signature, arguments, residency)))
    if not pipeline.has_logging:
        gpu.take_messages()


def threads_in(groups, group):
    return tuple(count * size for count, size in zip(groups, group, strict=True))


def indirect_words(buffer, offset, count):
    """What reads them, as the GPU does when it comes to the command."""
    require(offset % 4 == 0, "an indirect buffer's offset must be a multiple of 4")
    words = buffer.part(offset, 4 * count).view("u4")
    return lambda kept=buffer: tuple(words.tolist())


class Encoder(Object):
    def __init__(self, gpu, actions):
        super().__init__(gpu)
        self.actions, self.is_open = actions, True

    def __del__(self):
        if self.is_open:
            self.gpu.breaches.append("an encoder was freed without endEncoding")

    def add(self, action):
        require(self.is_open, "the encoder has ended")
        self.actions.append(action)

    @selector
    def endEncoding(self):
        require(self.is_open, "the encoder has ended")
        self.is_open = False


class ComputeEncoder(Encoder):
    """A serial one."""

    receiver = "MTLComputeCommandEncoder"

    def __init__(self, gpu, actions):
        super().__init__(gpu, actions)
        self.tables, self.residency = Tables(), Residency()
        self.pipeline, self.dispatched = None, set()

    @selector
    def setComputePipelineState_(self, pipeline):
        self.pipeline = pipeline

    @selector
    def setBuffer_offset_atIndex_(self, buffer, offset, index):
        self.tables.set_buffer(buffer, offset, index)

    @selector
    def setBytes_length_atIndex_(self, data, length, index):
        self.tables.set_bytes(data, length, index)

    @selector
    def setTexture_atIndex_(self, texture, index):
        self.tables.set("texture", index, texture)

    @selector
    def setSamplerState_atIndex_(self, sampler, index):
        self.tables.set("sampler", index, sampler)

    @selector
    def setThreadgroupMemoryLength_atIndex_(self, length, index):
        self.tables.set_threadgroup_length(length, index)

    @selector
    def useResource_usage_(self, resource, usage):
        self.residency.declare(resource, usage)

    @selector
    def useResources_count_usage_(self, resources, count, usage):
        require(count, "useResources needs at least one")
        for resource in resources[:count]:
            self.residency.declare(resource, usage)

    @selector
    def dispatchThreadgroups_threadsPerThreadgroup_(self, groups, group):
        self.dispatched.add(self.pipeline)
        may_be_empty = self.pipeline and self.gpu.model.family < 9 and not self.gpu.model.is_validated
        if groups != (0, 0, 0) or not may_be_empty:
            self.dispatch(threads_in(groups, group), group)

    @selector
    def dispatchThreads_threadsPerThreadgroup_(self, threads, group):
        self.dispatched.add(self.pipeline)
        self.dispatch(threads, group)

    @selector
    def dispatchThreadgroupsWithIndirectBuffer_indirectBufferOffset_threadsPerThreadgroup_(
        self, buffer, offset, group
    ):
        counts, pipeline = indirect_words(buffer, offset, 3), self.pipeline
        self.dispatched.add(pipeline)
        _, arguments = checked_dispatch(pipeline, self.tables, group, group)

        def run(residency=self.residency):
            if min(groups := counts()):
                require(max(threads := threads_in(groups, group)) < 2**32, "a grid's side has 32 bits")
                run_dispatch(pipeline, Grid(threads, group), arguments, residency)

        self.add(run)

    def dispatch(self, threads, group):
        grid, arguments = checked_dispatch(self.pipeline, self.tables, threads, group)
        self.add(partial(run_dispatch, self.pipeline, grid, arguments, self.residency))

    @selector
    def executeCommandsInBuffer_withRange_(self, commands, span):
        self.add(commands.execution(lambda: span, self.residency, self.dispatched))

    @selector
    def executeCommandsInBuffer_indirectBuffer_indirectBufferOffset_(self, commands, buffer, offset):
        self.add(commands.execution(indirect_words(buffer, offset, 2), self.residency, self.dispatched))


class BlitEncoder(Encoder):
    receiver = "MTLBlitCommandEncoder"

    def views(self, buffer, offset, row, image, size, texture, layer, level, origin):
        """The same texels in the buffer and in the texture."""
        (width, height, depth), layers = texture.sides, texture.layers
        require(not texture.buffer, "the stand-in copies a texture buffer only as a buffer")
        texel = texture.image.format.texel_bytes
        require(
            (level, origin, size) == (0, (0, 0, 0), (width, height, depth)),
            "the stand-in copies whole slices",
        )
        require(layer < layers, "the texture has no such slice")
        require(offset % texel == 0, "the buffer's offset must be a multiple of the texel's size")
        require(row == width * texel, "the stand-in copies rows without gaps")
        require(
            image == (row * height if depth > 1 else 0), "bytes per image are 0, unless the copy has depth"
        )
        return buffer.part(offset, row * height * depth), texture.texels[layer : layer + depth].reshape(-1)

    def copy(self, target, source, *resources):
        self.add(lambda kept=resources: target.__setitem__(..., source))

    @selector
    def copyFromBuffer_sourceOffset_toBuffer_destinationOffset_size_(
        self, source, start, target, offset, size
    ):
        require(start % 4 == offset % 4 == size % 4 == 0, "on macOS a blit copies whole words")
        self.copy(target.part(offset, size), source.part(start, size), source, target)

    @selector
    def copyFromBuffer_sourceOffset_sourceBytesPerRow_sourceBytesPerImage_sourceSize_toTexture_destinationSlice_destinationLevel_destinationOrigin_(  # noqa: E501
        self, buffer, offset, row, image, size, texture, layer, level, origin
    ):
        in_buffer, in_texture = self.views(buffer, offset, row, image, size, texture, layer, level, origin)
        self.copy(in_texture, in_buffer, buffer, texture)

    @selector
    def copyFromTexture_sourceSlice_sourceLevel_sourceOrigin_sourceSize_toBuffer_destinationOffset_destinationBytesPerRow_destinationBytesPerImage_(  # noqa: E501
        self, texture, layer, level, origin, size, buffer, offset, row, image
    ):
        in_buffer, in_texture = self.views(buffer, offset, row, image, size, texture, layer, level, origin)
        self.copy(in_buffer, in_texture, buffer, texture)


class RenderEncoder(Encoder):
    receiver = "MTLRenderCommandEncoder"

    def __init__(self, gpu, actions, attachment):
        super().__init__(gpu, actions)
        self.target, self.state = attachment["Texture"], None
        self.vertex, self.fragment = Tables(), Tables()
        self.residencies = {"Vertex": Residency(), "Fragment": Residency()}
        require(self.target and self.target.allows("RenderTarget"), "the texture's usage lacks RenderTarget")
        require(attachment["StoreAction"] == value("StoreActionStore"), "the target is not stored")
        if attachment["LoadAction"] != value("LoadActionLoad"):
            self.add(partial(self.target.texels.fill, 0xCD))

    @selector
    def setRenderPipelineState_(self, state):
        require(
            state.pixel_format == self.target.pixel_format, "the pipeline's pixel format is not the target's"
        )
        self.state = state

    @selector
    def setVertexBuffer_offset_atIndex_(self, buffer, offset, index):
        self.vertex.set_buffer(buffer, offset, index)

    @selector
    def setVertexBytes_length_atIndex_(self, data, length, index):
        self.vertex.set_bytes(data, length, index)

    @selector
    def setVertexTexture_atIndex_(self, texture, index):
        self.vertex.set("texture", index, texture)

    @selector
    def setVertexSamplerState_atIndex_(self, sampler, index):
        self.vertex.set("sampler", index, sampler)

    @selector
    def setFragmentBuffer_offset_atIndex_(self, buffer, offset, index):
        self.fragment.set_buffer(buffer, offset, index)

    @selector
    def setFragmentBytes_length_atIndex_(self, data, length, index):
        self.fragment.set_bytes(data, length, index)

    @selector
    def setFragmentTexture_atIndex_(self, texture, index):
        self.fragment.set("texture", index, texture)

    @selector
    def setFragmentSamplerState_atIndex_(self, sampler, index):
        self.fragment.set("sampler", index, sampler)

    @selector
    def useResource_usage_stages_(self, resource, usage, stages):
        for stage, residency in self.residencies.items():
            if stages & value(f"RenderStage{stage}"):
                residency.declare(resource, usage)

    @selector
    def drawPrimitives_vertexStart_vertexCount_(self, primitive, start, count):
        require(self.state, "a draw needs a pipeline")
        kind = {"Triangle": "triangle", "TriangleStrip": "triangle_strip"}[
            name_of("MTLPrimitiveType", primitive)
        ]
        require(start == 0 and count >= 3, "the stand-in draws triangles from vertex 0")
        gpu, pipeline, target = self.gpu, self.state.pipeline, self.target
        signatures = pipeline.vertex.signature, pipeline.fragment.signature
        arguments = self.vertex.arguments(gpu, signatures[0]), self.fragment.arguments(gpu, signatures[1])
        stages = list(zip(signatures, arguments, self.residencies.values(), strict=True))

        def run():
            draw = Draw(pipeline, *(bindings_of(gpu, *stage) for stage in stages), target.image, count, kind)
            for dispatch in as_dispatches(draw, partial(gpu.cpu.allocate, zeroed=False)):
                gpu.cpu.submit(dispatch)

        self.add(run)
