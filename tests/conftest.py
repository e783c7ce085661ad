import gc
import os
import signal

import pytest
from metal import standin

import metalloid as mt
from metalloid import _device

# A user gets the unmerged graph when the planner crashes. A test that then passed would prove nothing.
os.environ["METALLOID_RAISE_PLANNER_FAULTS"] = "1"
# A shell starts a background job with SIGINT ignored, and the tests of Ctrl-C need it.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The compiler makes many small objects, and few cycles.
gc.set_threshold(50_000)

# Metal's stand-in as each kind of Mac, with the tests that it takes. `--device standin-m1` picks one.
REPLAY_TESTS = ("conformance/test_graphs.py", "conformance/test_merging.py", "conformance/test_loops.py")
STANDINS = {
    "standin-m3": ("conformance/", "interop/", "profiling/"),
    "standin-m1": REPLAY_TESTS,
    "standin-paravirtual": REPLAY_TESTS,
}


def pytest_addoption(parser):
    parser.addoption("--device", action="append", help="test only this device (may be repeated)")
    parser.addoption(
        "--merge-seeds", default="1", help="how many seeds each property test tries, or which: FIRST:END"
    )
    parser.addoption(
        "--without-ptx", action="store_true", help="do not also build the CPU's kernels for CUDA"
    )
    parser.addoption("--soak", action="store_true", help="look for leaks over ten times as many graphs")


def pytest_generate_tests(metafunc):
    if "merge_seed" in metafunc.fixturenames:
        bounds = metafunc.config.getoption("--merge-seeds").split(":")
        metafunc.parametrize("merge_seed", range(*map(int, bounds)))
    if "dev" in metafunc.fixturenames:
        test = metafunc.definition.nodeid.removeprefix("tests/")
        standins = [name for name, tests in STANDINS.items() if test.startswith(tests)]
        names = metafunc.config.getoption("--device") or [*mt.devices(), *standins]
        metafunc.parametrize("dev", names, indirect=True, scope="session")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A bare `pytest` leaves out the slow tests. CI runs them next."""
    for item in items:
        if item.get_closest_marker("slow_when_simulated") and device_of(item) in ("check", *STANDINS):
            item.add_marker("slow")
    if config.args_source == config.ArgsSource.TESTPATHS and not config.option.markexpr:
        config.option.markexpr = "not slow"


def device_of(item):
    return item.callspec.params.get("dev") if hasattr(item, "callspec") else None


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """Or each `gc.collect()` would look through all that the earlier files have compiled and imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def dev(request):
    """Each device that is present, in turn."""
    if request.param in STANDINS:
        return standin.shared_device(request.param.removeprefix("standin-"))
    return mt.device(request.param)


@pytest.fixture(scope="session")
def cpu():
    """For tests of what is the same on every device."""
    return mt.device("cpu")


@pytest.fixture(autouse=True)
def standin_model(request, monkeypatch):
    """The model, if `dev` is Metal's stand-in. It is then what `mt.device("metal")` gives."""
    name = device_of(request.node)
    if name not in STANDINS:
        return None
    monkeypatch.setitem(_device._opened, ("metal", 0), request.getfixturevalue("dev"))
    return name.removeprefix("standin-")


@pytest.fixture(autouse=True)
def no_error_findings(request):
    """On the checker, a test fails if its kernels have an error. Gives the list of findings, which starts empty."""
    if "dev" not in request.fixturenames or request.getfixturevalue("dev").name != "check":
        yield []
        return
    if marker := request.node.get_closest_marker("unchecked"):
        pytest.skip(marker.args[0])
    findings = mt.device("check").findings
    findings.clear()
    yield findings
    errors = [str(finding) for finding in findings if finding.severity == "error"]
    findings.clear()
    if errors:
        pytest.fail("\n".join(errors), pytrace=False)
