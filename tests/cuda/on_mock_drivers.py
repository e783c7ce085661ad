"""A script that uses each part of the CUDA back end on a mock of each driver, and prints what happened as JSON.

cuda-bindings looks for its calls once in a process, so each driver gets a child of its own.
"""

import gc
import json
import multiprocessing
import sys
import traceback

import numpy as np
from mock_driver import GENERATIONS, Driver

import metalloid as mt
from metalloid._backends.cuda import codegen, timing  # noqa: F401 (imported once, for all the children)
from metalloid._msl.toolchain import cache

SOURCE = "kernel void bump(device uint* a, uint i [[thread_position_in_grid]]) { a[i]++; }"
REPEAT = 3000


def use_every_part(driver):
    dev = mt.device("cuda")
    bump, a, b = (
        dev.compile(SOURCE).bump,
        dev.array(np.arange(256, dtype=np.uint32)),
        dev.zeros(256, np.uint32),
    )
    for _ in range(3):
        bump(a, threads=256)
    with dev.record(optimize=False) as graph:
        bump(a, threads=256)
        bump(a, threads=256)
        b.copy_from(a)
        b[:128].fill(7)
    graph.run(repeat=REPEAT)
    launches = driver.kernels.total()
    with mt.profile():
        bump(a, threads=256)
        graph.run(repeat=2)
    lent = dev.empty(4, np.uint32)
    lent.__dlpack__(stream=0x50)
    del lent
    gc.collect()
    return {"description": dev.description, "launches": launches, "values": b.numpy().tolist()}


def on_driver(library, generation, capability):
    driver = Driver(library, generation, capability)
    try:
        result = use_every_part(driver)
    except Exception:
        result = {"error": traceback.format_exc()}
    return result | {"complaints": driver.complaints, "calls": driver.calls}


def share_ptx(entry, *settings, generate=codegen.generate_ptx):
    """It does not depend on the driver, but the back end caches only what the driver makes of it."""
    return cache.cached(
        "ptx", [entry.key, repr(settings)], lambda: generate(entry, *settings).encode()
    ).decode()


if __name__ == "__main__":
    codegen.generate_ptx = share_ptx
    cases = [(generation, 90) for generation in GENERATIONS] + [(525, 70)]
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        results = pool.starmap(on_driver, [(sys.argv[1], *case) for case in cases], chunksize=1)
    json.dump(
        {f"{generation} sm_{sm}": each for (generation, sm), each in zip(cases, results, strict=True)},
        sys.stdout,
    )
