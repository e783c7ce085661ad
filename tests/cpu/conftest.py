import pytest

from metalloid._backends.cpu.program import CpuProgram


@pytest.fixture
def built(monkeypatch):
    """The entry and the variant of each program that the CPU loads during the test."""
    noted, load = [], CpuProgram.__init__

    def note_and_load(program, entry, variant):
        noted.append((entry, variant))
        load(program, entry, variant)

    monkeypatch.setattr(CpuProgram, "__init__", note_and_load)
    return noted
