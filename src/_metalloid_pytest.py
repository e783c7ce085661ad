"""Metalloid's pytest plugin. It stands outside the package so that pytest can start without importing that."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    import metalloid as mt


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("metalloid").addoption(
        "--metalloid-check",
        action="store_true",
        help="answer every mt.device(...) with the checker, and fail a test on an error finding",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--metalloid-check"):
        from metalloid._compat.install import compat_installed
        from metalloid._device import imposing

        stack = ExitStack()
        config.add_cleanup(stack.close)
        stack.enter_context(compat_installed())
        config.pluginmanager.register(_Checking(stack.enter_context(imposing("check"))))


@pytest.fixture(scope="session")
def metalloid_device() -> mt.Device:
    """The default device, or the checker under --metalloid-check."""
    import metalloid as mt

    return mt.device()


class _Checking:
    """A test answers for what was found since the last one, in its fixtures too, unless it clears the list."""

    def __init__(self, device: mt.Device) -> None:
        self._findings, self._streaks = device.findings, device._checking("findings").streaks

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        return (yield from self._judge(item, "call"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, object, object]:
        return (yield from self._judge(item, "teardown"))

    def _judge(self, item: pytest.Item, phase: str) -> Generator[None, object, object]:
        try:
            result = yield
        except BaseException:  # the findings may explain why it failed
            item.add_report_section(phase, "Metalloid findings", "\n".join(map(str, self._take())))
            raise
        findings = self._take()
        if any(finding.severity == "error" for finding in findings):
            pytest.fail("\n".join(map(str, findings)), pytrace=False)
        for finding in findings:
            item.warn(UserWarning(str(finding)))
        return result

    def _take(self) -> list[mt.Finding]:
        findings = list(self._findings)
        self._findings.clear()
        self._streaks.clear()  # the cases of a parametrised test are no loop
        return findings
