"""Compile times, long graphs and memory, each in a process of its own."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import Row, benchmark

from .whole_solvers import ON_GPU

PROBES = Path(__file__).parents[1] / "probes.py"


def probe(*arguments, environment=None):
    command = [sys.executable, str(PROBES), *map(str, arguments)]
    finished = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True, timeout=120)
    return json.loads(finished.stdout)


def cold_then_warm(*arguments, warm=3):
    with tempfile.TemporaryDirectory() as empty:
        # NVIDIA's driver keeps a cache of its own.
        caches = {"METALLOID_CACHE_DIR": f"{empty}/metalloid", "CUDA_CACHE_PATH": f"{empty}/driver"}
        return [probe(*arguments, environment=os.environ | caches) for _ in range(1 + warm)]


@benchmark("startup", "first-call")
def first_call(settings):
    cold, *warm = cold_then_warm("first_call", settings.device)
    yield Row("open device, empty cache", cold["open"])
    yield Row("first call, empty cache", cold["call"], "limit", 1.5, target=1)
    yield Row("open device, warm cache", statistics.median(run["open"] for run in warm))
    yield Row(
        "first call, warm cache", statistics.median(run["call"] for run in warm), "limit", 0.15, target=1
    )


@benchmark("startup", "plan-sort")
def plan_sort(settings):
    cold, *warm = (run["seconds"] for run in cold_then_warm("plan_sort", settings.device, 2**16))
    yield Row("plan sort 2^16, cold", cold, "limit", 3.0, target=1)
    yield Row("plan sort 2^16, cached", statistics.median(warm), "limit", 0.3, target=1)


def record_solver(number, name, settings):
    cold, warm = (run["seconds"] for run in cold_then_warm("record_solver", settings.device, number, warm=1))
    yield Row(f"record {name}, cold", cold, "limit", 8.0, target=1)
    yield Row(f"record {name}, cached", warm, "limit", 0.5, target=1)


for number, solver in enumerate(ON_GPU):
    benchmark("startup", f"record-{solver.name.replace(' ', '-')}")(
        partial(record_solver, number, solver.name)
    )


@benchmark("startup", "long-graph")
def long_graph(settings):
    seconds = probe("long_graph", settings.device, 10_000)["seconds"]
    yield Row("10,000 dispatches ready", seconds, "limit", 1.0, target=1)


@benchmark("startup", "repeat-memory")
def repeat_memory(settings):
    # The first process fills the cache, so that the compiler's own peak hides nothing in the other two.
    _, few, many = (probe("peak_memory", settings.device, repeat)["bytes"] for repeat in (1000, 1000, 10**6))
    yield Row("memory, repeat=1,000,000", many, "repeat=1000", few, target=0.95, unit="bytes")
