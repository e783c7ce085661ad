"""What `graph.export` refuses, which files it replaces, and which contents it keeps."""

from dataclasses import dataclass, make_dataclass

import numpy as np
import pytest

import metalloid as mt
from metalloid._backends.commands import Loop
from metalloid._export import resources
from metalloid._export.liveness import read_before_written
from metalloid._export.names import comment, literal

SOURCE = """
#include <metal_logging>
#define THREAD uint i [[thread_position_in_grid]]
struct Parts { device float* out; };
struct Bits { uint low : 4; };
inline float exp(float x) { return x; }

kernel void copy(device float* out, const device float* in, THREAD) { out[i] = in[i]; }
kernel void copy4(device float4* out, const device float4* in, uint3 p [[thread_position_in_grid]]) {
    out[p.x] = in[p.x];
}
kernel void add(device float* out, const device float* in, THREAD) { out[i] += in[i]; }
kernel void some(device float* out, const device float* in, THREAD) { if (in[i] > 0) out[i] = 1; }
kernel void lane(device float2* out, const device float* in, THREAD) { out[i].x = in[i]; }
kernel void moved(device float* out, const device float* in, uint2 p [[thread_position_in_grid]]) {
    p.x /= 2;
    out[p.x] = in[0];
}
kernel void through(constant Parts& parts, THREAD) { parts.out[i] = 1; }
kernel void values(constant Bits& bits, constant float2& two, constant int2& pair) {}
kernel void says() { metal::os_log_default.log("here"); }
vertex float4 corner(uint i [[vertex_id]]) { return float4(i, i / 2, 0, 1); }
fragment float4 white() { return 1; }
"""


@pytest.fixture(scope="module")
def check():
    """Its graphs build no code until they run."""
    return mt.device("check")


@pytest.fixture(scope="module")
def lib(check):
    return check.compile(SOURCE)


@pytest.fixture
def refused(tmp_path):
    def refuse(graph, message, name="job", **named):
        with pytest.raises(mt.ArgumentError, match=message):
            graph.export(tmp_path / "out", name, **named)
        assert not (tmp_path / "out").exists()

    return refuse


def recorded(dev, call, *arguments, **keywords):
    with dev.record(optimize=False) as graph:
        call(*arguments, **keywords)
    return graph


def test_names_that_do_not_fit(check, lib, refused):
    a, b = check.zeros(16), check.zeros(16)
    graph = recorded(check, lib.copy4, a[4:], b, threads=2)
    refused(graph, "the name is '../job'", name="../job")
    refused(graph, "'class' cannot be a name", **{"class": a})
    refused(graph, "'größe' cannot be a name", größe=a)
    refused(graph, "'a' is a NumPy array", a=np.zeros(4))
    for unused in (
        check.zeros(4),
        a[:4],
        check.texture(shape=(2, 2), format="r32float"),
        mt.Variable(1),
        mt.Counter(),
    ):
        refused(graph, "does not use 'c'", c=unused)
    refused(graph, "'again' overlaps 'a'", a=a, again=a[8:])
    refused(graph, r"'in' of copy4\(\) lies partly outside 'b'", b=b[:8])
    refused(graph, r"'out' of copy4\(\) starts 12 bytes into", a=a[1:])


def test_what_cannot_be_expressed(check, lib, refused, monkeypatch):
    a, both, bits = check.array(np.arange(64.0), np.float32), mt.Variable((1, 2)), mt.Variable((1,))
    refused(recorded(check, lib.through, (a,), threads=1), r"'parts' of through\(\) is an argument buffer")
    refused(recorded(check, lib.says, threads=1), r"says\(\) calls os_log")
    line = check.texture(shape=(4,), format="r32float", kind="buffer")
    refused(recorded(check, line.fill, 1), "'line' is a 'buffer' texture", line=line)
    target = check.texture(shape=(2, 2), format="rgba8unorm")
    refused(recorded(check, check.draw, lib.corner, lib.white, target=target, vertices=3), "has a draw")
    graph = recorded(check, lib.values, bits, both, both, threads=1)
    refused(graph, "'both' stands for arguments of the types 'float2', 'int2'", both=both)
    refused(graph, "'bits' is a 'Bits', which has a union, a bit field", bits=bits)
    monkeypatch.setattr(resources, "_MAX_EMBEDDED", 100)
    refused(
        recorded(check, lib.copy, check.zeros(64), a, threads=64), r"largest is the argument 'in' of copy\(\)"
    )


def test_what_the_device_decides(check, lib, refused):
    a, flag = check.zeros(4), check.zeros(1, np.uint32)
    with check.record() as condition, check.when(flag):
        a.fill(1)
    refused(condition, r"has dev\.when\(\) or until=")
    with check.record() as stopping, check.repeat(2), check.repeat(3, until=flag):
        a.fill(1)
    refused(stopping, r"has dev\.when\(\) or until=")
    refused(recorded(check, recorded(check, a.fill, 1).run, 3, until=flag), "until=")
    with check.record() as indirect, check.repeat(2):
        lib.add(a, a, groups=flag, group_size=4)
    refused(indirect, "has groups=array")


def test_counters_and_variables_that_the_app_cannot_follow(check, lib, refused):
    rows, n, level = check.zeros((3, 4)), mt.Counter(), mt.Variable(1.0)
    with check.record() as graph:
        rows[n].fill(level)
    refused(graph, "'row' is a view by a Counter", row=rows[n])
    refused(graph, "a fill takes 'level'", level=level)
    n.value = 3
    refused(graph, "(?s)even one pass.*axis of length 3")
    n.value = 0
    with check.record() as late:
        rows[n].fill(1)
        n.value = 1
    refused(late, "a Counter that it sets after using it")
    with check.record() as looping, check.repeat(3) as k:
        rows[k].fill(1)
    refused(looping, "the graph sets 'k' itself", k=k)
    with check.record() as overlapping, check.repeat(2) as k:
        lib.add(rows[k], rows[0], threads=4)
    refused(overlapping, "a view by a Counter that may overlap")


def test_a_command_that_is_not_known(check, lib, refused, monkeypatch):
    @dataclass(frozen=True)
    class Condition:
        flag: int

    graph = recorded(check, check.zeros(4).fill, 1)
    graph._recording.commands.append(Loop((Condition(1),), 2))
    refused(graph, "has a Condition, which cannot be exported")
    stopping = make_dataclass("Loop", [("until", int, None)], bases=(Loop,), frozen=True)
    monkeypatch.setitem(resources._KNOWN, stopping, resources._KNOWN[Loop])
    graph._recording.commands[1] = stopping((), 2, until=1)
    refused(graph, "has a Loop with 'until'")


def test_one_librarys_overload_is_kept_from_another(check, lib, refused):
    other = check.compile("using namespace metal; kernel void grow(device float* a) { *a = exp(*a); }")
    a, b = check.zeros(1), check.zeros(1)
    with check.record(optimize=False) as graph:
        lib.copy(a, b, threads=1)
        other.grow(a, threads=1)
    refused(graph, "the 'exp' of <source> would also apply")


def test_an_open_recording(check, refused):
    with check.record() as graph:
        refused(graph, "still open")


def test_only_unedited_exports_are_replaced(check, tmp_path):
    counter = mt.Counter(41)
    graph = recorded(check, counter.advance)
    metal, header, code = paths = graph.export(tmp_path / "a" / "b", "job", turn=counter)
    assert [path.name for path in paths] == ["job.metal", "job.h", "job.m"]
    header.write_bytes(b"\xef\xbb\xbf" + header.read_bytes().replace(b"\n", b"\r\n"))
    counter.value = 42
    graph.export(metal.parent, "job", turn=counter)
    assert ".turn = 42," in code.read_text()

    counter.value = 43
    for text in (header.read_bytes() + b"// mine\n", b"kernel void mine() {}", b"\xff\xfe", b""):
        header.write_bytes(text)
        before = {path: path.read_bytes() for path in paths}
        with pytest.raises(mt.ArgumentError, match=r"job\.h exists"):
            graph.export(metal.parent, "job", turn=counter)
        assert {path: path.read_bytes() for path in metal.parent.iterdir()} == before
    with pytest.raises(mt.ArgumentError, match="cannot be written"):
        graph.export(code, "job", turn=counter)


@pytest.mark.parametrize(
    ("kernel", "threads", "is_kept"),
    [
        ("copy", 16, False),
        ("copy4", 4, False),
        ("copy", 15, True),
        ("add", 16, True),
        ("some", 16, True),
        ("lane", 8, True),
        ("moved", 16, True),
    ],
)
def test_contents_are_kept_only_if_they_may_be_read(check, lib, kernel, threads, is_kept):
    source, between, filled, target = arrays = [check.zeros(16) for _ in range(4)]
    with check.record(optimize=False) as graph:
        lib[kernel](between, source, threads=threads)
        filled.fill(1)
        lib.add(filled, between, threads=16)
        lib.some(target, filled, threads=16)
    read = read_before_written(graph._recording.commands, {each._region.memory for each in arrays})
    assert [each._region.memory in read for each in arrays] == [True, is_kept, False, False]


def test_texts_stay_texts():
    assert literal('a"??/\\\n\x001é') == r'"a\"\?\?/\\\n\0001\303\251"'
    assert comment("a\nint b;??/ \\") == "// a int b; ?/"
