"""The examples that run under mpiexec, all on this machine."""

import os
import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
MPIEXEC = shutil.which(
    "mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
)

pytestmark = pytest.mark.skipif(not (MPIEXEC and find_spec("mpi4py")), reason="needs mpi4py and mpiexec")


@pytest.fixture
def result_of(tmp_path, monkeypatch):
    loopback = socket.if_indextoname(1)
    for name, value in {"UCX_TLS": "self,sm", "FI_TCP_IFACE": loopback, "HYDRA_IFACE": loopback}.items():
        monkeypatch.setenv(name, value)

    def run(ranks, script, *options):
        launcher = [MPIEXEC, "-n", str(ranks)] if ranks > 1 else []
        command = [
            *launcher,
            sys.executable,
            "-m",
            "mpi4py",
            EXAMPLES / script,
            *options,
            "--save",
            "out.npy",
        ]
        finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
        if "attempt to run as root" in finished.stderr:
            pytest.skip("this mpiexec refuses to run as root")
        assert finished.returncode == 0, finished.stderr
        assert finished.stdout.startswith(f"{ranks} ranks")
        return np.load(tmp_path / "out.npy")

    return run


@pytest.mark.slow
def test_heat_with_halo_exchange(result_of):
    side, steps = 67, 45
    alone, *split = (
        result_of(ranks, "heat_mpi.py", f"--side={side}", f"--steps={steps}") for ranks in (1, 2, 3)
    )
    for plate in split:
        np.testing.assert_array_equal(plate, alone)

    y, x = np.mgrid[:side, :side] / side
    u = np.exp(-((x - 0.4) ** 2 + (y - 0.45) ** 2) / 0.005)
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    np.testing.assert_allclose(alone, u, atol=1e-6)


@pytest.mark.slow
def test_plasma_with_an_all_reduce(result_of):
    alone, split = (result_of(ranks, "plasma_mpi.py", "--particles=20002") for ranks in (1, 2))
    np.testing.assert_allclose(split, alone, atol=1e-3 * np.abs(alone).max())

    steps = np.arange(45, 75)  # after the start's ringing, before trapping
    growth_rate = np.polyfit(0.2 * steps, np.log(np.hypot(*split[steps].T)), 1)[0]
    assert growth_rate == pytest.approx(8**-0.5, rel=0.1)  # of two cold beams
