"""Many forms of each mistake about values and waits, and near twins that are correct. forms.txt lists them."""

import re
from pathlib import Path

import numpy as np
import pytest

HEADER = """
#define BARRIER threadgroup_barrier(mem_flags::mem_threadgroup)
#define load(...) atomic_load_explicit(__VA_ARGS__, RELAXED)
#define store(...) atomic_store_explicit(__VA_ARGS__, RELAXED)
#define exchange(...) atomic_exchange_explicit(__VA_ARGS__, RELAXED)
#define fetch_add(...) atomic_fetch_add_explicit(__VA_ARGS__, RELAXED)
#define fetch_or(...) atomic_fetch_or_explicit(__VA_ARGS__, RELAXED)
#define fetch_min(...) atomic_fetch_min_explicit(__VA_ARGS__, RELAXED)
#define cas(...) atomic_compare_exchange_weak_explicit(__VA_ARGS__, RELAXED, RELAXED)
struct Acc { float sum; int n; };
struct Pad { char c; float a; float3 v; float pad[3]; };
struct Bits { uint a : 3, b : 5, c : 10; };
struct Hit { float t; bool hit; };
union U { float f[2]; ulong l; uint u; };
constant float BIG = 1e9;
constant half HINF = INFINITY;
float4 part(float x) { float4 r; r.x = x; r.y = 1; r.z = 2; return r; }
uint hash(uint h) { h ^= h >> 16; h *= 0x7feb352du; return h ^ h >> 15; }
"""
PARAMETERS = """device float* x, device float* o, device half* h, device atomic_uint* a, constant uint& n,
    constant uint& z, uint i GRID, uint l LOCAL, uint g GROUP, uint lane [[thread_index_in_simdgroup]],
    uint sg [[simdgroup_index_in_threadgroup]]"""
# These bodies use their grid and their arrays in odd ways.
BESIDE_THE_POINT = {"partial-coverage", "idle-threads", "redundant-threads", "atomic-contention"}

_, *SECTIONS = Path(__file__).with_name("forms.txt").read_text().split("\n# ")
FORMS = [
    (set() if heading.startswith("silent") else set(heading.split()), body)
    for heading, *bodies in (re.split(r"\n(?=\S)", section.strip()) for section in SECTIONS)
    for body in bodies
]
SOURCE = HEADER + "".join(
    f"kernel void k{n}({PARAMETERS}) {{\n{body}\n}}\n" for n, (_, body) in enumerate(FORMS)
)


@pytest.mark.parametrize("number", range(len(FORMS)))
def test_form(lib, check, number):
    (expected, body), dev = FORMS[number], check.dev
    dev.timeout = 0.02 if "timeout" in expected else 10
    arrays = (
        dev.array(np.ones(512, np.float32)),
        dev.zeros(512),
        dev.zeros(512, np.float16),
        dev.zeros(512, np.uint32),
    )
    getattr(lib, f"k{number}")(*arrays, 40_005, 0, groups=2, group_size=256)
    assert {finding.kind for finding in dev.findings} - BESIDE_THE_POINT == expected, body
