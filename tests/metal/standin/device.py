"""The GPU: what kind it is, the objects that it makes, and what tests can set up and look at."""

from collections import Counter, deque
from typing import NamedTuple
from weakref import WeakValueDictionary

from metalloid import CompileError
from metalloid._backends import open_backend
from metalloid._backends.cpu.pool import the_pool

from .bridge import Error, Object, name_of, require, selector, value
from .indirect import IndirectBuffer
from .libraries import ComputePipeline, RenderPipeline, compile_library
from .queues import CommandQueue, LogState
from .resources import Buffer, Sampler, Texture


class Model(NamedTuple):
    name: str
    family: int  # 7 for Apple7, and 0 for none of Apple's
    macos: tuple[int, int]
    argument_buffers: bool = True  # of tier 2
    read_write_tier: int = 2
    is_validated: bool = False  # as with MTL_DEBUG_LAYER=1
    has_default_device: bool = True

    @property
    def is_virtual(self):
        return "virtual" in self.name


MODELS = {
    "m3": Model("Apple M3", 9, (15, 0)),
    "m1": Model("Apple M1", 7, (14, 0)),
    "validated-m1": Model("Apple M1", 7, (14, 0), is_validated=True),
    "over-ssh": Model("Apple M3", 9, (15, 0), has_default_device=False),
    "paravirtual": Model("Apple Paravirtual device", 5, (15, 0), argument_buffers=False, read_write_tier=1),
    "intel": Model("Intel(R) Iris(TM) Plus Graphics", 0, (15, 0)),
    "ventura": Model("Apple M1", 7, (13, 0)),
}


class Device(Object):
    receiver = "MTLDevice"

    def __init__(self, model):
        super().__init__(self)
        self.model, self.cpu = model, open_backend("cpu")
        self.polls = 0
        self.buffers = WeakValueDictionary()  # by their pointers
        # For tests to look at.
        self.calls = Counter()
        self.dispatches = 0  # that have run
        self.longest_seconds = 0.0  # of a command buffer
        self.sources = deque(maxlen=16)
        self.ranges = deque(maxlen=16)  # of indirect commands: whether each has a barrier
        self.breaches = []  # those that could not be raised
        # For tests to set.
        self.thread_limits = {}  # by kernel
        self.refuses_source = lambda text: False
        self.refuses_indirect_pipelines = self.refuses_indirect_buffers = self.refuses_log_states = False
        self.dispatch_seconds = None  # what the GPU's clock shows for each, in place of the true time
        self.has_clock = True
        self.free_bytes = 1 << 40
        self.failures = []  # of the next command buffers

    def note_call(self, name):
        self.calls[name] += 1
        self.polls = self.polls + 1 if name == "status" else 0

    def take_messages(self):
        """Those that kernels have logged, of which a full log says nothing."""
        return the_pool().log.take()[0]

    @selector
    def name(self):
        return self.model.name

    @selector
    def supportsFamily_(self, family):
        spelled = name_of("MTLGPUFamily", family)
        return spelled.startswith("Apple") and int(spelled[5:]) <= self.model.family

    @selector
    def hasUnifiedMemory(self):
        return True

    @selector
    def argumentBuffersSupport(self):
        return value(f"ArgumentBuffersTier{1 + self.model.argument_buffers}")

    @selector
    def readWriteTextureSupport(self):
        return value(f"ReadWriteTextureTier{self.model.read_write_tier}")

    @selector
    def maxThreadgroupMemoryLength(self):
        return 32768

    @selector
    def maxBufferLength(self):
        return 8 << 30

    @selector
    def newCommandQueue(self):
        return CommandQueue(self)

    @selector
    def newLogStateWithDescriptor_error_(self, descriptor, _):
        require(1 << 10 <= descriptor.settings["BufferSize"] <= 1 << 30, "a log has 1 KB to 1 GB")
        require(descriptor.settings["Level"] == value("LogLevelDebug"), "the stand-in logs at every level")
        return (None, Error("no log here")) if self.refuses_log_states else (LogState(self), None)

    @selector
    def newBufferWithLength_options_(self, length, options):
        require(0 < length <= 8 << 30, "a buffer has 1 to maxBufferLength bytes")
        require(options == value("ResourceStorageModeShared"), "the stand-in's buffers are shared")
        return Buffer(self, length) if length <= self.free_bytes else None

    @selector
    def newTextureWithDescriptor_(self, descriptor):
        return Texture(self, descriptor.settings)

    @selector
    def newSamplerStateWithDescriptor_(self, descriptor):
        return Sampler(self, descriptor.settings)

    @selector
    def newLibraryWithSource_options_error_(self, text, options, _):
        return compile_library(self, text, options.settings)

    @selector
    def newComputePipelineStateWithDescriptor_options_reflection_error_(self, descriptor, options, *_):
        function, for_indirect = (
            descriptor.settings[key] for key in ("ComputeFunction", "SupportIndirectCommandBuffers")
        )
        require(function and function.entry, "a compute pipeline needs a kernel")
        takes_textures = any(
            each.kind in ("texture", "sampler") for each in function.entry.signature.parameters
        )
        if for_indirect and (takes_textures or self.refuses_indirect_pipelines):
            return None, Error("Compute function cannot be used with indirect command buffers")
        try:
            return ComputePipeline(self, function, for_indirect), None
        except CompileError as error:
            return None, Error(str(error))

    @selector
    def newRenderPipelineStateWithDescriptor_error_(self, descriptor, _):
        functions = (descriptor.settings[key] for key in ("VertexFunction", "FragmentFunction"))
        return RenderPipeline(self, *functions, descriptor.attachments.first.settings["PixelFormat"]), None

    @selector
    def newIndirectCommandBufferWithDescriptor_maxCommandCount_options_(self, descriptor, count, options):
        return None if self.refuses_indirect_buffers else IndirectBuffer(self, descriptor.settings, count)


class MTLDebugDevice(Device):
    """PyObjC names a proxy's class after the Objective-C one."""
