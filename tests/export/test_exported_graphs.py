"""Exported graphs, compiled and run against the stand-in, equal `graph.run`."""

from ctypes import c_float, c_int64, c_uint8
from types import SimpleNamespace

import numpy as np
import pytest
from metal import app
from metal.app import App, Failure

import metalloid as mt
from metalloid._backends import chunks
from metalloid._demos import heat, plasma, sort

SOURCE = """
#include <metal_stdlib>
using namespace metal;
#define THREAD uint i [[thread_position_in_grid]]
constant int SHIFT [[function_constant(0)]];
struct Push { float2 by; half scale; uint when; };
float twice(float value) { return 2 * value; }

kernel void step(device float* a, const device float* table, constant Push& push, constant int& n, THREAD) {
    a[i] = twice(a[i]) * push.scale + table[i] + push.by.y + push.when + n + SHIFT + step(0.5f, table[i]);
}
kernel void turn(device float* out, const device float* in, threadgroup float* tile, constant uchar& n,
                 constant ulong& turns, THREAD) {
    tile[i] = in[i];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    out[i] = (out[i] + tile[7 - i] + n + turns) / 2;
}
kernel void blur(texture2d<float> in, texture2d<float, access::write> out, sampler how, constant float& by,
                 uint2 p [[thread_position_in_grid]]) {
    out.write(in.sample(how, float2(p) + by), p);
}
"""
# It has the first one's names, with other meanings.
OTHER = """
constant float SHIFT [[function_constant(0)]];
float twice(float value) { return 3 * value; }
template <typename T> kernel void scale(device T* a, uint i [[thread_position_in_grid]]) { a[i] = twice(a[i]) / SHIFT; }
template [[host_name("step")]] kernel decltype(scale<float>) scale<float>;
template [[host_name("unused")]] kernel decltype(scale<int>) scale<int>;
"""


@pytest.fixture(scope="module")
def sorting(cpu, built):
    lib, unsorted = cpu.load(sort.SOURCE), np.random.default_rng(0).integers(0, 2**32, 50, dtype=np.uint32)
    keys = cpu.array(unsorted)
    with cpu.record() as graph:
        for stride, mask in sort.stages(64):
            lib.sort_stage(keys, 50, stride, mask, threads=32)
    export = built(graph, "sort", keys=keys)
    graph.run()
    np.testing.assert_array_equal(keys.numpy(), np.sort(unsorted))
    return SimpleNamespace(export=export, unsorted=unsorted, keys=keys.numpy(), dispatches=graph.dispatches)


@pytest.mark.parametrize("model", ["m3", "m1", "validated-m1", "paravirtual"])
def test_sort(sorting, model):
    with App(sorting.export, model) as player:
        own = player.start({"keys": sorting.unsorted})
        player.run(1)
        np.testing.assert_array_equal(own.keys.numpy(), sorting.keys)
        assert player.gpu.dispatches < sorting.dispatches / 4
        assert bool(player.gpu.ranges) == (model in ("m3", "m1"))  # whether it used indirect commands


@pytest.mark.parametrize("refusal", ["merged", "refuses_indirect_pipelines", "refuses_indirect_buffers"])
def test_it_does_without_what_a_gpu_refuses(sorting, refusal):
    with App(sorting.export) as player:
        if refusal == "merged":
            player.gpu.thread_limits["merged"] = 16
        else:
            setattr(player.gpu, refusal, True)
        own = player.start({"keys": sorting.unsorted})
        player.run(1)
        np.testing.assert_array_equal(own.keys.numpy(), sorting.keys)
        assert (
            (player.gpu.dispatches == sorting.dispatches) == bool(player.gpu.ranges) == (refusal == "merged")
        )


def test_the_app_may_build_the_library(sorting):
    with App(sorting.export) as player:
        options = player.dev._backend._builder._compile_options(is_fast=False)
        text = sorting.export.path.with_suffix(".metal").read_text()
        wrong, right = (
            player.gpu.newLibraryWithSource_options_error_(each, options, None)[0] for each in ("", text)
        )
        keys = player.copy(sorting.unsorted)
        with pytest.raises(Failure, match="sort: the library has no kernel 'sort_stage'"):
            player.create(wrong, keys=keys)
        player.create(right, keys=keys)
        player.run(1)
        assert len(player.gpu.sources) == 2
        np.testing.assert_array_equal(keys.numpy(), sorting.keys)


def test_errors_are_reported(sorting):
    with App(sorting.export) as player:
        keys, untracked = player.copy(sorting.unsorted), player.gpu.newBufferWithLength_options_(200, 0)
        untracked.tracking = "Untracked"
        for given, message in [
            (None, "'keys' is nil"),
            (player.gpu.newBufferWithLength_options_(199, 0), "'keys' has 199 bytes, but needs 200"),
            (untracked, "'keys' is untracked"),
        ]:
            with pytest.raises(Failure, match=message):
                player.create(keys=given)
        for setting, value, message in [
            ("free_bytes", 0, "no memory for a buffer"),
            ("refuses_source", lambda text: True, "refused sort.metal: .*refused for the test"),
            ("thread_limits", {"sort_stage": 16}, "groups of 32 threads, but its registers allow 16"),
        ]:
            with pytest.MonkeyPatch.context() as patch, pytest.raises(Failure, match=message):
                patch.setattr(player.gpu, setting, value)
                player.create(keys=keys)
        with pytest.raises(Failure, match="the graph is NULL"):
            player.encode(1)
        player.create(keys=keys)
        with pytest.raises(Failure, match="committed already"):
            player.encode(1, buffer=player.encode(0))
        with pytest.raises(Failure, match="negative"):
            player.encode(2**64 - 1)


@pytest.mark.parametrize("language", ["c", "c++", "objective-c++"])
def test_the_header_suits_other_languages(sorting, headers, tmp_path, language):
    (tmp_path / "main").write_text('#include "sort.h"\nbool f(void) { return sort_create(0, 0, 0, 0); }')
    code = app.compile_for_a_mac(
        tmp_path / "main", headers, "-x", language, f"-I{sorting.export.path.parent}"
    )
    assert b"\0_sort_create\0" in code


def test_heat(cpu, built):
    lib, (start, _) = cpu.load(heat.SOURCE), heat.standing_wave(70, 100)
    u, v = cpu.array(start), cpu.array(start + 1)
    with cpu.record() as graph:
        lib.heat_step(u, v, 70, heat.RATE, threads=(70, 70))
        lib.heat_step(v, u, 70, heat.RATE, threads=(70, 70))
    export = built(graph, "heat", u=u)  # the edges of v are read, so its contents must come along
    with App(export) as player:
        own = player.start({"u": u})
        player.run(515)
        assert player.gpu.calls["executeCommandsInBuffer_withRange_"] == 2
        assert player.gpu.ranges[-1] == [False, *[True] * 5]
        graph.run(515)
        np.testing.assert_array_equal(own.u.numpy(), u.numpy())


@pytest.mark.slow
def test_plasma(cpu, built):
    simulation = plasma.Simulation(cpu, particles=2000, cells=64, steps=12)
    simulation.restart()
    with cpu.record() as graph:
        simulation.step()
    named = {key: getattr(simulation, key) for key in ("position", "velocity", "history", "time_step")}
    export = built(graph, "plasma", **named)
    with App(export) as player:
        own, values = player.start(named), export.initial_values(("time_step", c_int64))
        player.encode(5, values)  # which is still to run when the next is encoded
        player.run(7, values)
        graph.run(12)
        assert values.time_step == simulation.time_step.value == 12
        for key, each in vars(own).items():  # float atomics add in any order
            np.testing.assert_allclose(each.numpy(), named[key].numpy(), rtol=1e-4, atol=1e-6)
        assert simulation.history.numpy().all()
        values.time_step = 2**32 - 3
        with pytest.raises(Failure, match="'time_step' would leave the range"):
            player.encode(4, values)
        assert values.time_step == 2**32 - 3


@pytest.fixture(scope="module")
def lib(cpu):
    return cpu.compile(SOURCE, constants={"SHIFT": 3})


@pytest.mark.slow
def test_a_texture_filter(cpu, lib, built):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 9, 13, 4), dtype=np.uint8)
    photo, between, result = (cpu.texture(each) for each in pixels)
    how, by = cpu.sampler(filter="linear", coord="pixel"), mt.Variable(0.25)
    with cpu.record() as graph:
        lib.blur(between, result, how, 0.75, threads=result)  # from its first contents, in the first pass
        lib.blur(photo, between, how, by, threads=(13, 5))
        photo.write(pixels[2])
    named = {"photo": photo, "result": result, "by": by}
    export = built(graph, "filter", **named)
    with App(export) as player:
        for wrong, message in [
            (player.dev.texture(pixels[0, :8]), "'photo' must be a 2d texture of 13 × 9 rgba8unorm"),
            (player.dev.texture(pixels[0], format="rgba8uint"), "'photo' must be"),
            (same := player.copy(result), "'photo' and 'result' are the same object"),
        ]:
            with pytest.raises(Failure, match=message):
                player.create(photo=wrong, result=same)
        app._resource(same).settings["Usage"] = 1
        with pytest.raises(Failure, match="'result' lacks MTLTextureUsageShaderWrite"):
            player.create(photo=player.copy(photo), result=same)
        own, values = player.start(named), export.initial_values(("by", c_float))
        for repeat in (1, 2):
            player.run(repeat, values)
            graph.run(repeat)
            np.testing.assert_array_equal(own.result.numpy(), result.numpy())
            values.by = by.value = 1.0


def test_a_whole_graph_that_merges_takes_many_passes_at_once(cpu, lib, built):
    whole, table = cpu.zeros(600), cpu.array(np.linspace(0, 1, 512), np.float32)
    a, time = whole[64:576], mt.Counter(7)
    by, scale = mt.Variable((1.0, 2.0)), mt.Variable(0.3)
    with cpu.record() as graph:
        lib.step(a, table, {"by": by, "scale": scale, "when": time}, mt.Variable(5), threads=512)
        time.advance(2)
    named = {"a": a, "by": by, "scale": scale, "time": time}
    export = built(graph, "chain", **named)
    with App(export) as player:
        own = player.start(named)
        values = export.initial_values(("by", c_float * 2), ("scale", c_float), ("time", c_int64))
        values.by[1], by.value = 9, (1.0, 9.0)
        player.run(256 + 16 + 3, values)
        graph.run(256 + 16 + 3)
        assert player.gpu.dispatches < 20 and values.time == time.value
        np.testing.assert_array_equal(own.a.numpy(), a.numpy())


def test_loops_copies_and_two_libraries_from_a_metal_recording(built, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_UNROLLED", 8)  # so that a short loop stays one
    dev = App(None).dev
    lib, other = dev.compile(SOURCE, constants={"SHIFT": 3}), dev.compile(OTHER, constants={"SHIFT": 4.0})
    a, spare, apart = dev.array(np.arange(8.0), np.float32), dev.empty(24), dev.zeros(8)
    turns, n = mt.Counter(1), mt.Variable(5)
    with dev.record(optimize=False) as inner:
        turns.advance(3)
        lib.turn(a, spare[4:12], 8, n, turns, threads=8)
    with dev.record(optimize=False) as graph:
        spare[:8].copy_from(a)
        apart.fill(2)
        spare[8:].write(np.arange(16))
        inner.run(11)
        lib.step(a, apart, ((0, 1), 0.25, 2), n, threads=8)
        other.step(a, threads=8)
    named = {"a": a, "n": n}
    export = built(graph, "mixed", **named)
    assert "unused" not in export.path.with_suffix(".metal").read_text()
    with App(export) as player:
        own, values = player.start(named), export.initial_values(("n", c_uint8))
        player.run(2, values)
        assert player.gpu.ranges[0] == [False, False, False]  # the copies and the fill touch different bytes
        graph.run(2)
        np.testing.assert_array_equal(own.a.numpy(), a.numpy())
