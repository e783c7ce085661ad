import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from metalloid._msl.toolchain import cache, locate


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("METALLOID_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def fetch(value, parts=("key",), kind="test"):
    return cache.cached(kind, parts, lambda: value)


def test_a_hit_gives_the_first_result(folder):
    assert [fetch(b"first"), fetch(b"second")] == [b"first", b"first"]


def test_kinds_and_the_borders_between_parts_count(folder):
    fetch(b"first", ["ab", "c"])
    assert fetch(b"parts", ["a", "bc"]) == b"parts"
    assert fetch(b"kind", ["ab", "c"], kind="other") == b"kind"


@pytest.mark.parametrize(("module", "name"), [(locate, "identity"), (cache, "_package_fingerprint")])
def test_other_tools_or_another_package_miss(folder, monkeypatch, module, name):
    fetch(b"old")
    monkeypatch.setattr(module, name, lambda: "changed")
    assert fetch(b"new") == b"new"


def test_a_replaced_clang_misses(folder, tmp_path, monkeypatch):
    program = tmp_path / "clang"
    program.write_text("one")
    monkeypatch.setenv("METALLOID_CLANG", f"'{program}'")
    fetch(b"old")
    program.write_text("another")
    assert fetch(b"new") == b"new"


def test_the_fingerprint_follows_the_contents_of_headers(tmp_path, monkeypatch):
    header = tmp_path / "_msl" / "include" / "a.h"
    header.parent.mkdir(parents=True)
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    header.write_text("1")
    before = cache._package_fingerprint.__wrapped__()
    header.write_text("2")
    assert cache._package_fingerprint.__wrapped__() != before


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_corrupt_entry_is_rebuilt(folder, damage):
    fetch(b"first")
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [fetch(b"rebuilt"), fetch(b"third")] == [b"rebuilt", b"rebuilt"]


def test_an_unusable_folder_only_costs_time(folder):
    folder.write_text("a file where the folder should be")
    assert [fetch(b"first"), fetch(b"second")] == [b"first", b"second"]


def test_a_failed_write_leaves_nothing_behind(folder, monkeypatch):
    def full(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert fetch(b"data") == b"data"
    assert entries(folder) == []


def test_entries_are_private_and_others_are_ignored(folder):
    fetch(b"first")
    (entry,) = entries(folder)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600
    entry.chmod(0o666)
    assert fetch(b"rebuilt") == b"rebuilt"


def test_size_is_bounded_and_foreign_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 64_000)
    foreign = folder / "a" / "notes.txt"
    foreign.parent.mkdir(parents=True)
    foreign.write_text("mine")
    for number in range(300):
        fetch(bytes(1000), [str(number)])
    assert sum(entry.stat().st_size for entry in entries(folder)) <= 64_000
    assert foreign.read_text() == "mine"


def test_concurrent_writers_all_get_whole_data(folder):
    data = bytes(range(256)) * 1000
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda number: fetch(data, [str(number // 8)]) == data, range(64)))
    assert len(entries(folder)) == 8


def test_the_fingerprint_covers_folders_that_exist():
    """Walking a missing folder finds nothing, and stale code would then be served without a word."""
    assert all((cache._PACKAGE / name).is_dir() for name in cache._CODE_GENERATING_FOLDERS)
