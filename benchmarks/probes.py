"""Measurements that need a new process: `python probes.py PROBE DEVICE [NUMBER]` prints one as JSON."""

import json
import resource
import sys
import time
import timeit
from pathlib import Path

import jobs
import numpy as np

import metalloid as mt

SOURCE = """
#include <metal_stdlib>
using namespace metal;

kernel void add(device float* a, constant float& k, uint i [[thread_position_in_grid]]) {
    a[i] += k;
}
"""
THREADS = 256


def first_call(device):
    start = time.perf_counter()
    dev = mt.device(device)
    opened = time.perf_counter()
    a = dev.zeros(THREADS)
    dev.compile(SOURCE).add(a, 1.0, threads=THREADS)
    result = a.numpy()
    done = time.perf_counter()
    np.testing.assert_array_equal(result, 1)
    return {"open": opened - start, "call": done - opened}


def long_graph(device, dispatches):
    """Includes the first run, so that no preparation can hide in it."""
    dev = mt.device(device)
    add = dev.compile(SOURCE).add
    a = dev.zeros(THREADS)
    add(a, 0.0, threads=THREADS)
    dev.wait()
    # Arguments in no regular order keep the recording from being a loop in disguise.
    amounts = np.random.default_rng(6).integers(0, 1000, dispatches).tolist()
    start = time.perf_counter()
    with dev.record(optimize=False) as graph:
        for amount in amounts:
            add(a, float(amount), threads=THREADS)
    graph.run()
    dev.wait()
    seconds = time.perf_counter() - start
    np.testing.assert_array_equal(a.numpy(), sum(amounts))
    return {"seconds": seconds}


def plan_sort(device, count):
    """From the source file to the end of the first run, so that no preparation can hide in that."""
    job = jobs.sort(count)
    dev = mt.device(device)
    keys = dev.array(job.arrays[0])
    dev.wait()
    start = time.perf_counter()
    lib = dev.load(job.source)
    with dev.record() as graph:
        for call in job.calls:
            lib[call.kernel](keys, *call.scalars, threads=call.threads)
    graph.run()
    dev.wait()
    seconds = time.perf_counter() - start
    np.testing.assert_array_equal(keys.numpy(), job.expected)
    return {"seconds": seconds}


def record_solver(device, number):
    """From the source file to the end of the first run, less the time of a second."""
    from cases.whole_solvers import ON_GPU
    from solvers.hosts import Recorded, kernels_of

    solver, dev = list(ON_GPU)[number], mt.device(device)
    start = time.perf_counter()
    dev.load(kernels_of(solver, ".metal"))
    loading = time.perf_counter() - start
    host = Recorded(solver, dev)
    runs = [timeit.timeit(host.run, number=1) for _ in range(2)]
    return {"seconds": loading + host.recording_seconds + runs[0] - runs[1]}


def _peak_bytes():
    # On Linux, ru_maxrss starts from the parent process's peak and VmHWM does not.
    status = Path("/proc/self/status")
    for line in status.read_text().splitlines() if status.exists() else ():
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def peak_memory(device, repeat):
    dev = mt.device(device)
    add = dev.compile(SOURCE).add
    a = dev.zeros(THREADS)
    with dev.record() as graph:
        add(a, 1.0, threads=THREADS)
    graph.run(repeat=repeat)
    np.testing.assert_array_equal(a.numpy(), repeat)
    return {"bytes": _peak_bytes()}


if __name__ == "__main__":
    probe, device, *numbers = sys.argv[1:]
    print(json.dumps(globals()[probe](device, *map(int, numbers))))
