"""Scripts that never name Metalloid, under `metalloid exec`, `check`, `profile` and pytest."""

import json
import subprocess
import sys

import pytest

from metalloid._cli import main

MLX = '''import mlx.core as mx

assert mx.metal.is_available()
kernel = mx.fast.metal_kernel(
    name="reverse",
    input_names=["inp"],
    output_names=["out"],
    source="""
        threadgroup float tile[64];
        uint i = thread_position_in_grid.x;
        tile[i] = inp[i];
        out[i] = tile[63 - i];
    """,
)
for _ in range(30):
    kernel(inputs=[mx.ones(64)], output_shapes=[(1024,)], output_dtypes=[mx.float32], grid=(64, 1, 1),
           threadgroup=(64, 1, 1), stream=mx.gpu)
'''
METALCOMPUTE = '''import sys
import metalcompute as mc

def ramp(count):
    dev = mc.Device()
    out = dev.buffer(4)
    dev.kernel("""
        kernel void ramp(device uchar* out, uint i [[thread_position_in_grid]]) {
            out[i] = i;
        }""").function("ramp")(count, out)
    return list(bytes(out))

def test_overrun():
    ramp(5)

if __name__ == "__main__":
    print(ramp(4), sys.argv[1:], mc.Device())
    sys.exit(3)
'''
UNPATCHED = """
import sys
import metalloid as mt

finders = list(sys.meta_path)
assert not {"mlx", "metalcompute"} & set(sys.modules)
mt.install_compat()
mt.install_compat()
import metalcompute
assert "mlx" not in sys.modules and len(sys.meta_path) == len(finders) + 1
"""


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


@pytest.fixture
def script(tmp_path):
    (tmp_path / "script.py").write_text(METALCOMPUTE)
    return str(tmp_path / "script.py")


def test_exec_passes_arguments_and_the_status_on(script, capsys):
    assert main(["exec", "--device", "check", script, "--device", "2"]) == 3
    assert capsys.readouterr().out.startswith(
        "[0, 1, 2, 3] ['--device', '2'] metalcompute.Device(the checker"
    )
    assert "metalcompute" not in sys.modules


def test_profile_sees_the_kernels(script, capsys):
    assert main(["profile", script]) == 3
    assert "ramp" in capsys.readouterr().out


def test_the_plugin_answers_too(script, tmp_path):
    result = python(tmp_path, "-m", "pytest", "--metalloid-check", script)
    assert f"{script}:9: error: out-of-bounds in ramp()" in result.stdout


def test_check_finds_a_race_in_an_mlx_script(tmp_path):
    pytest.importorskip("mlx.core")
    (tmp_path / "script.py").write_text(MLX)
    result = python(tmp_path, "-m", "metalloid", "check", "--json", "script.py")
    assert result.returncode == 1, result.stderr
    findings = {each["kind"]: each for each in json.loads(result.stdout)}
    assert findings.keys() - {"uninitialized"} == {"race", "partial-coverage"}
    race = findings["race"]
    assert (race["kernel"], race["file"]) == ("reverse", str(tmp_path / "script.py"))
    assert race["line"] in (11, 12) and race["source"] == MLX.split("\n")[race["line"] - 1].strip()


def test_importing_patches_nothing_and_installing_loads_no_mlx(tmp_path):
    result = python(tmp_path, "-c", UNPATCHED)
    assert result.returncode == 0, result.stderr
