"""Command buffers, which run only when the host waits for them."""

from collections import deque
from threading import Lock
from time import perf_counter

from metalloid import KernelError
from metalloid._backends.metal.interrupts import held_back

from .bridge import Error, Object, autoreleased, require, selector, value
from .encoders import BlitEncoder, ComputeEncoder, RenderEncoder

_POLLS_OF_A_WAIT = 4  # with no other call between them


class CommandQueue(Object):
    receiver = "MTLCommandQueue"

    def __init__(self, gpu):
        super().__init__(gpu)
        self.committed = deque()
        self.unfinished = 0
        self.running = Lock()  # any thread may poll

    @selector
    def commandBuffer(self):
        require(self.unfinished < 64, "with 64 command buffers unfinished, asking for another blocks")
        buffer = autoreleased(CommandBuffer(self))
        self.unfinished += 1
        return buffer

    @selector
    def commandBufferWithDescriptor_(self, descriptor):
        buffer = self.commandBuffer()
        buffer.log_state = descriptor.settings["LogState"]
        return buffer


class LogState(Object):
    receiver = "MTLLogState"

    def __init__(self, gpu):
        super().__init__(gpu)
        self.handlers = []

    @selector
    def addLogHandler_(self, handler):
        self.handlers.append(handler)


class CommandBuffer(Object):
    receiver = "MTLCommandBuffer"

    def __init__(self, queue):
        super().__init__(queue.gpu)
        self.queue, self.state = queue, "NotEnqueued"
        self.actions, self.encoder = [], None
        self.times, self.failure = (0.0, 0.0), None
        self.log_state, self.messages = None, []

    def require_ready(self):
        require(self.state == "NotEnqueued", "the command buffer has been committed")
        require(not (self.encoder and self.encoder.is_open), "an encoder is still open")

    def begin(self, kind, *arguments):
        self.require_ready()
        self.encoder = kind(self.gpu, self.actions, *arguments)
        return autoreleased(self.encoder)

    @selector
    def computeCommandEncoder(self):
        return self.begin(ComputeEncoder)

    @selector
    def blitCommandEncoder(self):
        return self.begin(BlitEncoder)

    @selector
    def renderCommandEncoderWithDescriptor_(self, descriptor):
        return self.begin(RenderEncoder, descriptor.attachments.first.settings)

    @selector
    def commit(self):
        self.require_ready()
        self.state, self.encoder = "Committed", None
        self.queue.committed.append(self)

    @selector
    def status(self):
        if self.gpu.polls >= _POLLS_OF_A_WAIT:
            self.run_up_to_here()
        return value(f"CommandBufferStatus{self.state}")

    @selector
    def waitUntilCompleted(self):
        require(self.state != "NotEnqueued", "waiting for a command buffer that is not committed never ends")
        self.run_up_to_here()
        messages, self.messages = self.messages, []  # as late as Metal may hand them over
        for handler in self.log_state.handlers if self.log_state else ():
            for message in messages:
                handler(None, None, value("LogLevelNotice"), message)

    def run_up_to_here(self):
        with held_back(), self.queue.running:  # Ctrl-C does not stop a GPU
            while self.state == "Committed":
                self.queue.committed.popleft().run()
        self.gpu.polls = 0

    def run(self):
        self.queue.unfinished -= 1
        try:
            self.run_actions()
        finally:  # and no sooner, since another thread may be polling
            self.state = "Completed" if self.state == "Completed" else "Error"

    def run_actions(self):
        actions, self.actions = self.actions, []
        began, before = perf_counter(), self.gpu.dispatches
        if self.gpu.failures:
            self.failure = Error(self.gpu.failures.pop(0))
            return
        try:
            for action in actions:
                action()
            self.messages = self.gpu.take_messages()
            self.gpu.cpu.wait()
        except KernelError as error:
            self.failure = Error(str(error))
        else:
            each = self.gpu.dispatch_seconds
            seconds = each * (self.gpu.dispatches - before) if each else perf_counter() - began
            self.times = (began, began + seconds) if self.gpu.has_clock else (0.0, 0.0)
            self.state = "Completed"
            self.gpu.longest_seconds = max(self.gpu.longest_seconds, seconds)

    @selector
    def error(self):
        return self.failure

    @selector
    def GPUStartTime(self):
        return self.times[0]

    @selector
    def GPUEndTime(self):
        return self.times[1]
