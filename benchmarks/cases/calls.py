"""What one call from Python costs: a tiny kernel with two arrays and a scalar."""

import numpy as np
import ours
from harness import Contestant, against_best, benchmark, race

import metalloid as mt

CALLS = 500
THREADS = 256
START = np.arange(THREADS, dtype=np.float32)
EXPECTED = START + CALLS * 2 * START


def _metalloid(device, wait_each):
    dev = mt.device(device)
    axpy = ours.library(device).axpy
    y, x = dev.array(START), dev.array(START)

    def reset():
        y.copy_from(x)
        dev.wait()

    def enqueue():
        for _ in range(CALLS):
            axpy(y, x, 2.0, threads=THREADS)
        dev.wait()

    def round_trips():
        for _ in range(CALLS):
            axpy(y, x, 2.0, threads=THREADS)
            dev.wait()

    return Contestant("metalloid", reset, round_trips if wait_each else enqueue, y.numpy)


def _cupy(name, stream, wait_each):
    from peers import on_cupy

    axpy = on_cupy.kernel("axpy")
    y, x = on_cupy.upload(START), on_cupy.upload(START)
    grid, block, a = (1,), (THREADS,), np.float32(2)

    def reset():
        on_cupy.copy(y, x, stream)
        stream.synchronize()

    def enqueue():
        with stream:
            for _ in range(CALLS):
                axpy(grid, block, (y, x, a))
            stream.synchronize()

    def round_trips():
        with stream:
            for _ in range(CALLS):
                axpy(grid, block, (y, x, a))
                stream.synchronize()

    return Contestant(name, reset, round_trips if wait_each else enqueue, y.get)


def _race(settings, wait_each):
    import cupy as cp

    contestants = [
        _metalloid(settings.device, wait_each),
        _cupy("RawKernel, null stream", cp.cuda.Stream.null, wait_each),
        _cupy("RawKernel, own stream", cp.cuda.Stream(non_blocking=True), wait_each),
    ]
    return race(settings, contestants, EXPECTED)


@benchmark("gpu", "call")
def call(settings):
    yield against_best("direct call", _race(settings, wait_each=False), target=1.25, per=CALLS)


@benchmark("gpu", "call-and-wait")
def call_and_wait(settings):
    yield against_best("call and wait", _race(settings, wait_each=True), target=1.2, per=CALLS)
