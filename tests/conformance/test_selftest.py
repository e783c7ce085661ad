"""`metalloid selftest` passes on every device."""

import pytest

from metalloid._cli import main


@pytest.mark.slow
def test_it_passes(dev, standin_model, capsys):
    if standin_model:
        pytest.skip("tests/metal runs it there")
    status = main(["selftest", "--device", dev.name])
    report = capsys.readouterr().out
    assert status == 0, report
    assert "skipped" not in report or dev.name == "metal"
