"""The stand-in catches a breach of each of Metal's rules. The calls here are made by hand, as a back end would."""

import ctypes
import gc

import numpy as np
import pytest
from metal import standin

SOURCE = """
#include <metal_stdlib>
struct Pointers { device uint* out; };
kernel void bump(device uint* a, uint i [[thread_position_in_grid]]) { a[i] += 1; }
kernel void twice(device uint* a, uint i [[thread_position_in_grid]]) { a[i] *= 2; }
kernel void narrow(constant uchar* a) {}
kernel void wide(const device uint4* a) {}
kernel void through(constant Pointers& p) { *p.out = 1; }
kernel void paint(metal::texture2d<float, metal::access::write> t) {}
kernel void update(metal::texture2d<float, metal::access::read_write> t) {}
vertex float4 corner() { return 0; }
fragment float4 colour() { return 0; }
"""
ONE, NONE = (1, 1, 1), (0, 0, 0)
READ, READ_WRITE = 1, 3


class Mac:
    def __init__(self, model="m3"):
        self.metal, self.objc = standin.modules(model)
        self.gpu = self.metal.gpu
        self.queue, self.buffer = self.gpu.newCommandQueue(), self.gpu.newBufferWithLength_options_(64, 0)
        self.numbers = np.frombuffer(self.buffer.contents().as_buffer(64), np.uint32)
        with self.objc.autorelease_pool():
            self.commands = self.queue.commandBuffer()

    def new(self, name, **settings):
        descriptor = getattr(self.metal, name).alloc().init()
        for key, value in settings.items():
            getattr(descriptor, f"set{key}_")(value)
        return descriptor

    def compile(self, source=SOURCE):
        options = self.new("MTLCompileOptions", LanguageVersion=self.metal.MTLLanguageVersion3_1)
        return self.gpu.newLibraryWithSource_options_error_(source, options, None)

    def pipeline(self, name="bump", indirect=False):
        function = self.compile()[0].newFunctionWithName_(name)
        wanted = self.new(
            "MTLComputePipelineDescriptor", ComputeFunction=function, SupportIndirectCommandBuffers=indirect
        )
        return self.gpu.newComputePipelineStateWithDescriptor_options_reflection_error_(
            wanted, 0, None, None
        )[0]

    def encoder(self, name="bump", offset=0):
        encoder = self.commands.computeCommandEncoder()
        encoder.setComputePipelineState_(self.pipeline(name))
        encoder.setBuffer_offset_atIndex_(self.buffer, offset, 0)
        return encoder

    def texture(self, **settings):
        return self.gpu.newTextureWithDescriptor_(self.new("MTLTextureDescriptor", **settings))

    def dispatch_on(self, name, texture):
        encoder = self.encoder(name)
        encoder.setTexture_atIndex_(texture, 0)
        encoder.dispatchThreads_threadsPerThreadgroup_(ONE, ONE)

    def empty_indirect(self, count=1, **changes):
        settings = {"CommandTypes": 32, "InheritBuffers": False, "InheritPipelineState": False}
        wanted = self.new(
            "MTLIndirectCommandBufferDescriptor", **settings | changes, MaxKernelBufferBindCount=2
        )
        return self.gpu.newIndirectCommandBufferWithDescriptor_maxCommandCount_options_(wanted, count, 0)

    def command(self):
        indirect = self.empty_indirect()
        indirect.resetWithRange_((0, 1))
        return indirect.indirectComputeCommandAtIndex_(0)

    def indirect(self, *names, barriers=True):
        self.pipelines = [self.pipeline(name, indirect=True) for name in names]
        indirect = self.empty_indirect(len(names))
        indirect.resetWithRange_((0, len(names)))
        for index, pipeline in enumerate(self.pipelines):
            self.last_command = command = indirect.indirectComputeCommandAtIndex_(index)
            command.setComputePipelineState_(pipeline)
            command.setKernelBuffer_offset_atIndex_(self.buffer, 0, 0)
            if barriers:
                command.setBarrier()
            command.concurrentDispatchThreadgroups_threadsPerThreadgroup_(ONE, ONE)
        return indirect

    def execute(self, indirect, usage=READ_WRITE):
        encoder = self.commands.computeCommandEncoder()
        if usage:
            encoder.useResources_count_usage_([self.buffer], 1, usage)
        encoder.executeCommandsInBuffer_withRange_(indirect, (0, len(indirect.slots)))
        encoder.endEncoding()
        self.commands.commit()

    def run(self, indirect, usage=READ_WRITE):
        self.execute(indirect, usage)
        self.commands.waitUntilCompleted()

    def render(self, texture, store=1):
        descriptor = self.new("MTLRenderPassDescriptor")
        descriptor.colorAttachments().objectAtIndexedSubscript_(0).setTexture_(texture)
        descriptor.colorAttachments().objectAtIndexedSubscript_(0).setStoreAction_(store)
        return self.commands.renderCommandEncoderWithDescriptor_(descriptor)


def commit_twice(mac):
    mac.commands.commit()
    mac.commands.commit()


def use_ended_encoder(mac):
    encoder = mac.encoder()
    encoder.endEncoding()
    encoder.dispatchThreads_threadsPerThreadgroup_(ONE, ONE)


def exceed_threadgroup_memory(mac):
    encoder = mac.encoder()
    encoder.setThreadgroupMemoryLength_atIndex_(32768 + 16, 0)
    encoder.dispatchThreads_threadsPerThreadgroup_(ONE, ONE)


def exceed_pipeline_limit(mac):
    mac.gpu.thread_limits["bump"] = 384
    mac.encoder().dispatchThreads_threadsPerThreadgroup_((512, 1, 1), (512, 1, 1))


def hide_a_buffer(mac):
    encoder = mac.encoder("through")
    encoder.setBytes_length_atIndex_(mac.buffer.gpuAddress().to_bytes(8, "little"), 8, 0)
    encoder.dispatchThreads_threadsPerThreadgroup_(ONE, ONE)
    encoder.endEncoding()
    mac.commands.commit()
    mac.commands.waitUntilCompleted()


def drop(attribute):
    def breach(mac):
        mac.execute(mac.indirect("bump"))
        delattr(mac, attribute)
        gc.collect()
        mac.commands.waitUntilCompleted()

    return breach


def change_in_flight(mac):
    indirect = mac.indirect("bump")
    mac.execute(indirect)
    indirect.resetWithRange_((0, 1))


def draw_to_another_format(mac):
    library = mac.compile()[0]
    vertex, fragment = map(library.newFunctionWithName_, ("corner", "colour"))
    wanted = mac.new("MTLRenderPipelineDescriptor", VertexFunction=vertex, FragmentFunction=fragment)
    state, _ = mac.gpu.newRenderPipelineStateWithDescriptor_error_(wanted, None)
    mac.render(mac.texture(Usage=4)).setRenderPipelineState_(state)


def blit(mac, offset, image):
    name = "copyFromBuffer_sourceOffset_sourceBytesPerRow_sourceBytesPerImage_sourceSize_"
    copy = getattr(
        mac.commands.blitCommandEncoder(),
        name + "toTexture_destinationSlice_destinationLevel_destinationOrigin_",
    )
    copy(mac.buffer, offset, 4, image, ONE, mac.texture(), 0, 0, NONE)


def dispatch_with_bytes(mac, name, length):
    encoder = mac.encoder(name)
    encoder.setBytes_length_atIndex_(bytes(length), length, 0)
    encoder.dispatchThreads_threadsPerThreadgroup_(ONE, ONE)


def bind_less_than_an_element(mac):
    mac.buffer = mac.gpu.newBufferWithLength_options_(8, 0)
    mac.encoder("wide").dispatchThreads_threadsPerThreadgroup_(ONE, ONE)


CONSTANT = "constant int n [[function_constant(0)]]; kernel void k(device int* a) { *a = n; }"
BREACHES = {
    # The bridge.
    "has no selector newQueue": lambda mac: mac.gpu.newQueue(),
    "has no selector setWidth_": lambda mac: mac.new("MTLSamplerDescriptor", Width=1),
    "takes 2 arguments": lambda mac: mac.gpu.newBufferWithLength_options_(4),
    "takes MTLPixelFormat": lambda mac: mac.texture(PixelFormat=9999),
    "takes MTLTextureUsage": lambda mac: mac.texture(Usage=1 << 20),
    "takes uint": lambda mac: mac.gpu.newBufferWithLength_options_(np.int64(4), 0),
    "takes MTLBuffer": lambda mac: mac.encoder().setBuffer_offset_atIndex_(mac.texture(), 0, 0),
    "takes bytes": lambda mac: mac.encoder().setBytes_length_atIndex_(b"ab", 4, 0),
    "takes address": lambda mac: mac.new("MTLFunctionConstantValues").setConstantValue_type_atIndex_(
        b"abcd", 3, 0
    ),
    "needs macOS 15": lambda mac: Mac("m1").new("MTLCompileOptions", MathMode=0),
    "longer than the buffer": lambda mac: mac.buffer.contents().as_buffer(65),
    # Libraries.
    "language version must be set": lambda mac: mac.gpu.newLibraryWithSource_options_error_(
        "", mac.new("MTLCompileOptions"), None
    ),
    "lacks that language version": lambda mac: mac.gpu.newLibraryWithSource_options_error_(
        "", mac.new("MTLCompileOptions", LanguageVersion=4 << 16), None
    ),
    "must be specialised": lambda mac: mac.compile(CONSTANT)[0].newFunctionWithName_("k"),
    "needs a kernel": lambda mac: mac.pipeline("corner"),
    "a vertex and a fragment": lambda mac: mac.gpu.newRenderPipelineStateWithDescriptor_error_(
        mac.new("MTLRenderPipelineDescriptor"), None
    ),
    "0 to 65535": lambda mac: mac.new("MTLFunctionConstantValues").setConstantValue_type_atIndex_(
        mac.numbers.ctypes.data, 3, 65536
    ),
    # Command buffers and encoders.
    "has been committed": commit_twice,
    "still open": lambda mac: (mac.encoder(), mac.commands.commit()),
    "has ended": use_ended_encoder,
    "never ends": lambda mac: mac.commands.waitUntilCompleted(),
    "64 command buffers": lambda mac: [mac.queue.commandBuffer() for _ in range(64)],
    # Bindings and dispatches.
    "1 to maxBufferLength": lambda mac: mac.gpu.newBufferWithLength_options_(0, 0),
    "1 to 4096 bytes": lambda mac: mac.encoder().setBytes_length_atIndex_(bytes(4097), 4097, 0),
    "only 31 buffer": lambda mac: mac.encoder().setBuffer_offset_atIndex_(mac.buffer, 0, 31),
    "only 128 texture": lambda mac: mac.encoder().setTexture_atIndex_(mac.texture(), 128),
    "less than its length": lambda mac: mac.encoder(offset=64),
    "multiple of 4": lambda mac: mac.encoder("narrow", 2).dispatchThreads_threadsPerThreadgroup_(ONE, ONE),
    "multiple of 16": lambda mac: mac.encoder().setThreadgroupMemoryLength_atIndex_(20, 0),
    "no room for one element": bind_less_than_an_element,
    "cannot be written": lambda mac: dispatch_with_bytes(mac, "bump", 4),
    "less than one element": lambda mac: dispatch_with_bytes(mac, "wide", 4),
    "a dispatch needs a pipeline": lambda mac: (
        mac.commands.computeCommandEncoder().dispatchThreads_threadsPerThreadgroup_(ONE, ONE)
    ),
    "needs at least one": lambda mac: mac.encoder().useResources_count_usage_([], 0, READ),
    "over 32 KB": exceed_threadgroup_memory,
    "maxTotalThreadsPerThreadgroup": exceed_pipeline_limit,
    "nothing is bound at texture": lambda mac: mac.encoder("paint").dispatchThreads_threadsPerThreadgroup_(
        ONE, ONE
    ),
    "is empty": lambda mac: mac.encoder().dispatchThreadgroups_threadsPerThreadgroup_(NONE, NONE),
    "a group is empty": lambda mac: (
        Mac("validated-m1").encoder().dispatchThreadgroups_threadsPerThreadgroup_(NONE, NONE)
    ),
    "only 16 sampler": lambda mac: mac.encoder().setSamplerState_atIndex_(
        mac.gpu.newSamplerStateWithDescriptor_(mac.new("MTLSamplerDescriptor")), 16
    ),
    "in an argument buffer was freed, or not declared": hide_a_buffer,
    "need tier 2": lambda mac: Mac("paravirtual").buffer.gpuAddress(),
    # Textures and draws.
    "side is too long": lambda mac: mac.texture(Width=16385),
    "no empty side": lambda mac: mac.texture(Width=0),
    "lacks must be 1": lambda mac: mac.texture(Depth=2),
    "cannot be a render target": lambda mac: mac.texture(TextureType=0, Usage=4),
    "that is no": lambda mac: mac.dispatch_on("paint", mac.texture(TextureType=7, Usage=2)),
    "lacks ShaderRead": lambda mac: mac.dispatch_on("update", mac.texture(Usage=2)),
    "a draw needs a pipeline": lambda mac: mac.render(
        mac.texture(Usage=4)
    ).drawPrimitives_vertexStart_vertexCount_(3, 0, 3),
    "lacks ShaderWrite": lambda mac: mac.dispatch_on("paint", mac.texture()),
    "not read_write": lambda mac: (old := Mac("paravirtual")).dispatch_on("update", old.texture(Usage=3)),
    "supportArgumentBuffers": lambda mac: mac.gpu.newSamplerStateWithDescriptor_(
        mac.new("MTLSamplerDescriptor")
    ).gpuResourceID(),
    "multiple of the texel": lambda mac: blit(mac, 2, 0),
    "bytes per image": lambda mac: blit(mac, 0, 4),
    "leaves its buffer": lambda mac: blit(mac, 64, 0),
    "lacks RenderTarget": lambda mac: mac.render(mac.texture()),
    "not stored": lambda mac: mac.render(mac.texture(Usage=4), store=0),
    "pixel format is not the target's": draw_to_another_format,
    # Indirect command buffers.
    "lacks supportIndirectCommandBuffers": lambda mac: mac.command().setComputePipelineState_(mac.pipeline()),
    "set their own state": lambda mac: mac.empty_indirect(InheritBuffers=True),
    "mixing command types": lambda mac: mac.empty_indirect(CommandTypes=32 | 64),
    "types lack": lambda mac: mac.command().concurrentDispatchThreads_threadsPerThreadgroup_(ONE, ONE),
    "cannot be empty": lambda mac: mac.empty_indirect(0),
    "range leaves": lambda mac: mac.empty_indirect().resetWithRange_((0, 2)),
    "index leaves": lambda mac: mac.empty_indirect().indirectComputeCommandAtIndex_(1),
    "must be reset": lambda mac: mac.empty_indirect().indirectComputeCommandAtIndex_(0),
    "maxKernelBufferBindCount": lambda mac: mac.command().setKernelBuffer_offset_atIndex_(mac.buffer, 0, 2),
    "has 32 bits": lambda mac: mac.command().setKernelBuffer_offset_atIndex_(mac.buffer, 2**32, 0),
    "has no selector setBytes": lambda mac: mac.command().setBytes_length_atIndex_(b"a", 1, 0),
    "after all its settings": lambda mac: (mac.indirect("bump"), mac.last_command.setBarrier()),
    "16,384": lambda mac: mac.run(mac.empty_indirect(16385)),
    "was not declared with useResource": lambda mac: mac.run(mac.indirect("bump"), usage=0),
    "only for reading": lambda mac: mac.run(mac.indirect("bump"), usage=READ),
    "pipeline was freed": drop("pipelines"),
    "buffer was freed": drop("buffer"),
    "changed under work in flight": change_in_flight,
    "before the M3": lambda mac: (old := Mac("m1")).run(old.indirect("bump")),
    "crash a paravirtual": lambda mac: Mac("paravirtual").empty_indirect(),
}


@pytest.fixture(scope="module", autouse=True)
def compiled():
    """The stand-in shares the code of a compilation for as long as that lives."""
    return Mac().compile()


@pytest.fixture
def mac():
    mac = Mac()
    with mac.objc.autorelease_pool():
        yield mac


@pytest.mark.parametrize("rule", BREACHES)
def test_a_breach_is_caught(mac, rule):
    with pytest.raises(standin.Breach, match=rule):
        BREACHES[rule](mac)


def test_a_command_buffer_needs_an_autorelease_pool():
    with pytest.raises(standin.Breach, match="outside an autorelease pool"):
        Mac().queue.commandBuffer()


def test_an_encoder_that_is_never_ended_is_noted(mac):
    mac.encoder()
    del mac.commands
    gc.collect()
    assert mac.gpu.breaches == ["an encoder was freed without endEncoding"]


def test_nothing_has_run_before_the_wait(mac):
    mac.execute(mac.indirect("bump"))
    assert (mac.numbers[0], mac.commands.status(), mac.commands.GPUEndTime()) == (0, 2, 0)
    mac.commands.waitUntilCompleted()
    assert (mac.numbers[0], mac.commands.status()) == (1, 4)


@pytest.mark.parametrize(("barriers", "result"), [(True, 2), (False, 1)])
def test_a_missing_barrier_changes_the_order(mac, barriers, result):
    mac.run(mac.indirect("bump", "twice", barriers=barriers))
    assert mac.numbers[0] == result


def test_a_count_of_groups_is_not_one_of_threads(mac):
    encoder = mac.encoder()
    encoder.dispatchThreadgroups_threadsPerThreadgroup_((3, 1, 1), (2, 1, 1))
    encoder.dispatchThreads_threadsPerThreadgroup_((3, 1, 1), (2, 1, 1))
    encoder.endEncoding()
    mac.commands.commit()
    mac.commands.waitUntilCompleted()
    assert mac.numbers[:7].tolist() == [2, 2, 2, 1, 1, 1, 0]


def test_a_view_does_not_keep_its_buffer(mac):
    del mac.buffer
    assert mac.numbers[0] == 0xDDDDDDDD


def test_a_kernel_with_a_texture_is_refused_for_indirect_commands(mac):
    assert mac.pipeline("paint", indirect=True) is None


def test_math_is_fast_unless_both_switches_are_set(mac):
    def mode(**settings):
        options = mac.new("MTLCompileOptions", LanguageVersion=3 << 16, **settings)
        return mac.gpu.newLibraryWithSource_options_error_("", options, None)[0].compilation.options.math

    assert [mode(), mode(MathMode=0), mode(MathMode=0, MathFloatingPointFunctions=1)] == [
        "fast",
        "fast",
        "safe",
    ]


def test_a_constant_of_another_type_is_an_error(mac):
    values, number = mac.new("MTLFunctionConstantValues"), ctypes.c_float(1)
    values.setConstantValue_type_atIndex_(ctypes.addressof(number), mac.metal.MTLDataTypeFloat, 0)
    function, error = mac.compile(CONSTANT)[0].newFunctionWithName_constantValues_error_("k", values, None)
    assert function is None and "the value is a float" in error.localizedDescription()


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ('#include "local.h"', "file not found"),
        ("#include <metalloid/random.h>", "file not found"),
        ("kernel void a() {} kernel void b() { a(); }", "A kernel cannot be called"),
        ("[[kernel]] void a() {} kernel void b() { if (true) ::a(); }", "A kernel cannot be called"),
        (
            "kernel void a(device int* p) { int* q = p; }",
            "program_source:1: error: The pointer 'int*' has no",
        ),
        ("void a(device int* p [[buffer(0)]]) {}", "only for an entry point"),
        ("constant _Float16 x = 1;", "undeclared identifier"),
    ],
)
def test_source_that_only_our_compiler_takes_is_refused(mac, source, complaint):
    library, error = mac.compile(source)
    assert library is None and complaint in error.localizedDescription()
