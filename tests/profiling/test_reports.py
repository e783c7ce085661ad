import json
import os
import re
import shutil
import subprocess
import threading
from collections import defaultdict
from html.parser import HTMLParser
from itertools import pairwise

import pytest

import metalloid as mt
from metalloid._profiling.timeline import Event, Track
from metalloid._profiling.tracks import Drawing
from metalloid._profiling.units import rate

HOSTILE = "</style><script>alert(1)</script><img src=x onerror='y'>&amp; $style \x1b[2J é \U0001f600"
SHOWN = HOSTILE.replace("\x1b", r"\x1b")
FILE_NAME = '<b onclick="x">\'&.metal'
SOURCE = """
template <class T> kernel void set(device T* a, uint i [[thread_position_in_grid]]) { a[i] = 1; }
template [[host_name("<i>set</i>&'")]] kernel void set<float>(device float*, uint);
"""
KERNEL = "<i>set</i>&'"


@pytest.fixture
def recorded(dev, tmp_path):
    path = tmp_path / FILE_NAME
    path.write_text(SOURCE)
    with mt.profile() as p:
        kernel, a = dev.load(path)[KERNEL], dev.zeros(64)
        thread = threading.Thread(target=a.fill, args=[2], name=HOSTILE)
        thread.start()
        thread.join()
        for _ in range(20):
            kernel(a, threads=64)
        with dev.record(optimize=False) as graph:
            kernel(a, threads=64)
        graph.run(repeat=5)
        a.numpy()
    return p


def launches_listed(p):
    return 20 if p.kernels[KERNEL].gpu is None else 25


def test_the_trace_has_host_and_device_tracks_of_slices_that_do_not_overlap(dev, recorded, tmp_path):
    recorded.save(tmp_path / "trace.json")
    text = (tmp_path / "trace.json").read_text("utf-8")
    assert "\\ud83d" not in text  # Perfetto refuses escaped surrogates
    events = json.loads(text)["traceEvents"]
    processes = {each["pid"]: each["args"]["name"] for each in events if each["name"] == "process_name"}
    threads = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    assert sorted(processes.values()) == [f"device {dev.name}", "host"]
    tracks = defaultdict(list)
    for each in events:
        assert each["ph"] in "MX"
        if each["ph"] == "X":
            assert 0 <= each["ts"] <= each["ts"] + each["dur"] <= recorded.seconds * 1e6 + 1
            tracks[processes[each["pid"]], threads[each["tid"]]].append(each)
    for slices in tracks.values():
        assert all(one["ts"] + one["dur"] <= other["ts"] + 1e-4 for one, other in pairwise(slices))
    assert {each["cat"] for each in tracks["host", "MainThread"]} >= {"compile", "encode", "wait"}
    assert tracks["host", SHOWN]
    launches = [each for each in tracks[f"device {dev.name}", "work"] if each["name"] == KERNEL]
    assert len(launches) == launches_listed(recorded)
    calls = [each.gpu * 1e6 for each in recorded.submissions if each.kind == "call"]
    assert [each["dur"] for each in launches[:20]] == pytest.approx(calls, rel=0.05, abs=0.01)


@pytest.mark.skipif(
    not shutil.which("trace_processor_shell"), reason="needs Perfetto's trace_processor_shell"
)
def test_perfetto_reads_the_trace_and_drops_nothing(recorded, tmp_path):
    recorded.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text("utf-8"))["traceEvents"]
    (tmp_path / "query.sql").write_text(
        "select (select count(*) from slice), (select count(*) from slice where name like '<i>set%'),"
        " (select count(*) from stats where severity in ('error', 'data_loss') and value > 0)"
    )
    command = ["trace_processor_shell", "-q", "query.sql", "trace.json"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert output.split()[-1] == f"{sum(each['ph'] == 'X' for each in events)},{launches_listed(recorded)},0"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_names_stay_text(recorded, tmp_path):
    recorded.save(os.fspath(tmp_path / "report.HTML"))
    text = (tmp_path / "report.HTML").read_text("utf-8")
    assert recorded._repr_html_() in text
    page = Page(text)
    assert not page.tags & {"script", "img", "link", "iframe", "a"}
    assert not page.attributes & {"src", "href", "onerror", "onclick"}
    assert "url(" not in text
    assert "@import" not in text
    for expected in (KERNEL, FILE_NAME, SHOWN, *recorded.verdict.splitlines()):
        assert expected in page.text


@pytest.mark.unchecked("too heavy")
def test_the_page_of_a_long_replay_stays_small(dev, job):
    with dev.record(optimize=False) as graph:
        job.add()
    with mt.profile() as p:
        graph.run(repeat=30_000 if dev.name.startswith(("cpu", "cuda")) else 10)
    assert len(p._repr_html_()) < 800_000


def test_an_empty_profile_can_be_shown(tmp_path):
    with mt.profile() as p:
        pass
    p.save(tmp_path / "empty.json")
    assert json.loads((tmp_path / "empty.json").read_text())["traceEvents"] == []
    assert "Nothing ran" in str(p)
    assert "Nothing ran" in p._repr_html_()


def test_a_single_launch_has_no_spread_and_the_checker_warns_of_its_times(dev, job):
    with mt.profile() as p:
        job.add()
    assert p.kernels["add"].spread is None
    assert ("Profile on another device" in str(p)) == (dev.name == "check")


def test_a_low_rate_is_not_shown_as_zero():
    assert [rate(each) for each in (26e3, 1.7e6, 2.5e12)] == ["26.0 kB/s", "1.7 MB/s", "2,500 GB/s"]


def test_the_page_shows_each_kernel_and_graph_and_the_slowest_kernels_lines(dev, job):
    with dev.record(merge=False) as graph:
        job.a.fill(0)
        job.add()
    with mt.profile() as p:
        job.spin(job.long)
        graph.run(repeat=3)
        graph.run()
    text = p._repr_html_()
    shown = Page(text).text
    assert f"Graph 1: 2 runs{graph.explain()}" in shown
    assert "4 copies" in shown and p.copies["fill"].count == 4
    assert "Instructions by line: spin" in shown and "x = (x ^ (x >> 7)) * 1664525u + turn;" in shown
    assert "a[i] += k" not in shown
    assert f"{dev.name}: spin" in shown  # a row of the timeline
    if p.kernels["add"].gpu:
        assert re.findall(r'<td>(\w+)</td><td class="bars"><div class="bar (\w+)"', text) == [
            ("spin", "kernel0"),
            ("add", "kernel1"),
        ]
        assert '<span class="kernel0"' in text and '<span class="kernel1"' in text


def test_a_timeline_shortens_its_pauses_and_cuts_no_label():
    events = [Event(9 + n / 1000, 9 + (n + 0.25) / 1000, "kernel", "brief") for n in range(500)]
    work = [*events, Event(9.5, 10, "kernel", "long")]
    tracks = {Track("host", "main"): [Event(0, 9, "compile", "it")], Track("cpu", "work"): work}
    rows = dict(Drawing(tracks, 10, {"long": "kernel0", "brief": "kernel1"}).rows())
    assert list(rows) == ["host: main", "cpu: long", "cpu: brief"]
    at_first = {label: bars.partition('<div class="from10">')[0] for label, bars in rows.items()}
    assert float(re.search(r"width:([\d.]+)%", at_first["cpu: long"])[1]) > 45
    assert ">long</b>" in at_first["cpu: long"] and "<b" not in at_first["cpu: brief"]
    assert all(25 <= int(height) <= 40 for height in re.findall(r"height:(\d+)%", at_first["cpu: brief"]))
    assert 50 < at_first["cpu: brief"].count("height") < 100


def test_unmerged_dispatches_keep_their_compiled_in_constants(cpu, monkeypatch):
    scale = cpu.compile(
        "kernel void scale(device float* a, constant uint& n, uint i [[thread_position_in_grid]]) { a[i] *= n; }"
    ).scale
    a, built, build = cpu.array([1.0] * 4096), [], cpu._backend._programs._build
    monkeypatch.setattr(cpu._backend._programs, "_build", lambda *key: built.append(key[1]) or build(*key))
    with cpu.record(merge=False) as graph:
        scale(a, 2, threads=4096)
        scale(a, 2, threads=4096)
    with mt.profile() as p:
        graph.run(repeat=3)
    assert graph.launches == 2 and {name: usage.count for name, usage in p.kernels.items()} == {"scale": 6}
    assert built[-1].is_specialised and 2 in dict(built[-1].known).values()
    assert (a.numpy() == 2**6).all()
