"""Exported loops, views by Counters, fills and copies of textures, and whole solvers equal `graph.run`."""

import re
import sys
from ctypes import c_int64
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from metal.app import App, Failure

import metalloid as mt

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
import solvers
from solvers.hosts import kernels_of

SOURCE = """
#include <metal_logging>
using namespace metal;
void debug(uint i) { os_log_default.log("%u", i); }  // which no kernel calls

kernel void stir(device uint* a, constant int& k, uint i [[thread_position_in_grid]]) { a[i] = 3 * a[i] + k; }
kernel void add(device uint* a, const device uint* b, uint i [[thread_position_in_grid]]) { a[i] += b[i]; }
kernel void paint(texture2d<uint, access::read_write> t, uint2 p [[thread_position_in_grid]]) {
    t.write(3 * t.read(p) + p.x, p);
}
"""


@pytest.fixture(scope="module")
def lib(cpu):
    return cpu.compile(SOURCE)


def numbers(*shape):
    return np.random.default_rng(shape).integers(1, 1000, shape, dtype=np.uint32)


def assert_same(own, named):
    for key, each in vars(own).items():
        np.testing.assert_array_equal(each.numpy(), named[key].numpy(), err_msg=key)


def test_loops_and_counters(cpu, lib, built):
    a, table, film = (cpu.array(numbers(*shape)) for shape in [(8,), (3, 8), (5, 8)])
    frame, phase = mt.Counter(1), mt.Counter(99)
    with cpu.record() as graph:
        phase.value = 7
        with cpu.repeat(3) as j:
            with cpu.repeat(70) as k:
                lib.stir(a, k, threads=8)
                lib.stir(a, phase, threads=8)
                phase.advance()
            lib.add(a, table[j], threads=8)
            lib.stir(table[j], j, threads=5)
        film[frame].copy_from(a)
        phase.value = -2
        lib.stir(film[frame], phase, threads=3)
        film[frame][7:].fill(frame)
        frame.advance()
    named = {"a": a, "film": film, "frame": frame}
    export = built(graph, "loops", **named)
    assert export.path.read_text().count("STORE(row") < 100  # of more than 800, the rest of which are loops
    with App(export, "m1") as player:  # whose Metal has no os_log
        own, values = player.start(named), export.initial_values(("frame", c_int64))
        for repeat in (1, 2):
            player.run(repeat, values)
            graph.run(repeat)
            assert_same(own, named)
        with pytest.raises(Failure, match="'frame' would leave the range"):
            player.encode(2, values)
        assert values.frame == frame.value == 4


@pytest.mark.parametrize("recorder", ["cpu", "metal"])
def test_fills_and_copies_of_textures(cpu, lib, built, recorder):
    dev = cpu if recorder == "cpu" else App(None).dev  # only on Metal is a texture no plain memory
    lib = lib if dev is cpu else dev.compile(SOURCE)
    canvas, source, kept, shown, flat = (dev.texture(numbers(4, 6) + n, format="r32uint") for n in range(5))
    film, first, last = (dev.array(numbers(*shape)) for shape in [(3, 4, 6), (4, 6), (4, 6)])
    frame = mt.Counter()
    with dev.record(optimize=False) as graph:
        first.copy_from(source)  # which no kernel takes
        lib.paint(canvas, threads=canvas)
        film[frame].copy_from(canvas)
        last.copy_from(kept)
        kept.copy_from(canvas)
        shown.copy_from(film[frame])
        canvas.fill(frame)
        flat.fill(9)
        frame.advance()
    named = {"film": film, "first": first, "last": last, "shown": shown, "flat": flat}
    with App(built(graph, "textures", **named)) as player:
        own = player.start(named)
        for repeat in (1, 2):
            player.run(repeat)
            graph.run(repeat)
            assert_same(own, named)
        np.testing.assert_array_equal(own.shown.numpy().reshape(4, 6), np.tile(3 + np.arange(6), (4, 1)))


def test_an_inner_graph_that_must_not_be_merged(cpu, lib, built):
    a = cpu.array(numbers(8))
    with cpu.record(optimize=False) as inner:
        lib.stir(a, 1, threads=8)
        lib.stir(a, 2, threads=8)
    with cpu.record() as graph:
        inner.run(5)
        for k in range(4):
            lib.stir(a, k, threads=8)
    with App(built(graph, "inner", a=a)) as player:
        own = player.start({"a": a})
        player.run(1)
        graph.run()
        assert_same(own, {"a": a})
        assert player.gpu.dispatches == 10 + 1


@pytest.mark.parametrize(
    ("solver", "merged"),
    [
        (solvers.ConjugateGradients(n=16, iterations=6), ""),
        (solvers.Multigrid(n=9, cycles=2), "relax.*residual.*coarsen"),
        (solvers.Waves(n=37, steps=24), "emit, listen"),
    ],
    ids=["conjugate gradients", "multigrid", "waves"],
)
@pytest.mark.slow
def test_a_solver(cpu, built, solver, merged):
    named = {}

    def naming(make):
        return lambda *arguments: named.setdefault(f"array{len(named)}", make(*arguments))

    def repeat(count, body, until=None):  # the kernels test that flag too
        with cpu.repeat(count):
            body()

    lib, array, zeros = cpu.load(kernels_of(solver, ".metal")), naming(cpu.array), naming(cpu.zeros)
    calls, results = solver.job(
        SimpleNamespace(lib=lib, array=array, zeros=zeros, counter=mt.Counter, repeat=repeat)
    )
    starts = [(each, cpu.array(each)) for each in named.values()]
    with cpu.record() as graph:
        for each, start in starts:  # so that all are used, which a keyword must be
            each.copy_from(start)
        calls()
    export = built(graph, "solver", **named)
    assert not merged or re.search(rf"// merged \(.*{merged}", export.path.read_text())
    with App(export) as player:
        own = player.start(named)
        player.run(2)
        graph.run(2)
        assert_same(own, named)
    assert all(np.isfinite(each).all() and each.any() for each in results())
