"""The back end on a mock of every generation of NVIDIA's driver that the README names."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("cuda.bindings", reason="macOS has none")
from mock_driver import GENERATIONS, build_library


def test_each_driver_is_asked_only_for_what_it_has(tmp_path):
    command = [sys.executable, Path(__file__).with_name("on_mock_drivers.py"), build_library(tmp_path)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert (ended.returncode, ended.stderr) == (0, "")
    results = json.loads(ended.stdout)
    assert len(results) > len(GENERATIONS)
    for name, result in results.items():
        assert "error" not in result and not result["complaints"], "\n".join(
            [name, result.get("error", ""), *result["complaints"]]
        )
        version, calls = GENERATIONS[int(name[:3])], result["calls"]
        assert f"CUDA {version // 1000}.{version % 1000 // 10} driver" in result["description"]
        assert result["launches"] == 3 + 2 * 3000
        assert result["values"] == [7] * 128 + list(range(128, 256))
        assert "cuEventElapsedTime" in calls, "the replay was too short to be timed"
        assert ("cuGraphAddDependencies" in calls) == (version >= 12030 and name.endswith("sm_90"))
        assert ("cuCtxRecordEvent" in calls) == (version >= 12050) != ("cuCtxSynchronize" in calls)
