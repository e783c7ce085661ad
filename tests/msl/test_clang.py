import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from metalloid._errors import CompileError
from metalloid._msl.toolchain import clang, locate


def stand_in(monkeypatch, program):
    monkeypatch.setenv("METALLOID_CLANG", shlex.join([sys.executable, "-c", program]))


def test_version_names_clang():
    assert "clang version" in clang.version()


def test_glue_keeps_hints_and_is_not_optimised(tmp_path):
    path = tmp_path / "glue.cpp"
    path.write_text("""
        __attribute__((always_inline)) inline int twice(int x) { return 2 * x; }
        extern "C" void fill(int* out, int n) {
            #pragma clang loop vectorize(enable)
            for (int i = 0; i < n; ++i) out[i] = twice(i);
        }""")
    ir = clang.compile_glue(path)
    assert all(text in ir for text in ("@fill", "alloca", "alwaysinline", "llvm.loop.vectorize.enable"))
    assert "optnone" not in ir
    assert "!dbg" not in ir
    path.write_text('extern "C" void other() {}')
    assert "@other" in clang.compile_glue(path)


def test_the_chosen_command_works_without_ziglang(monkeypatch):
    monkeypatch.setenv("METALLOID_CLANG", shlex.join(locate.clang_command()))
    monkeypatch.setattr(locate, "find_spec", lambda name: None)
    assert "clang version" in clang.version()
    monkeypatch.delenv("METALLOID_CLANG")
    with pytest.raises(CompileError, match="pip install ziglang"):
        clang.version()


def test_a_missing_command_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("METALLOID_CLANG", shlex.quote(str(tmp_path / "no clang")))
    with pytest.raises(CompileError, match=r"no clang.*METALLOID_CLANG"):
        clang.version()


@pytest.mark.parametrize(
    ("program", "limits", "message"),
    [
        ("import time; time.sleep(60)", clang.Limits(seconds=0.1), "more than 0.1 s"),
        ("import time; print('x' * 2**21, flush=True); time.sleep(60)", clang.Limits(output=2**20), "1 MiB"),
        ("raise SystemExit(70)", clang.Limits(), "crashed"),
    ],
)
def test_a_runaway_is_stopped(monkeypatch, program, limits, message):
    stand_in(monkeypatch, program)
    with pytest.raises(CompileError, match=rf"a\.metal: .*{message}"):
        clang.run([], subject="a.metal", limits=limits)


def test_memory_is_capped():
    doubling = "".join(f"#define A{n + 1} F(A{n} A{n})\n" for n in range(23))
    with pytest.raises(CompileError, match="memory"):
        text = f"#define F(x) x\n{doubling}A23"
        clang.run(["-E", "-x", "c++", "-"], subject="a", text=text, limits=clang.Limits(memory=96 << 20))


def test_threads_get_their_own_results():
    def expand(number):
        return clang.run(["-E", "-P", "-x", "c++", "-"], subject="a", text=f"#define N {number}\nN").output

    with ThreadPoolExecutor(4) as pool:
        assert [int(text) for text in pool.map(expand, range(8))] == list(range(8))
