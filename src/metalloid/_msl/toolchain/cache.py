"""The disk cache. It only ever saves time: whatever goes wrong with it, the result is built instead.

An entry is a file named after its key, holding a checksum and then the data.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from metalloid._observers import compiling

from . import locate

SIZE_LIMIT = 512 << 20
DUMP_VARIABLE = "METALLOID_DUMP_IR"  # while it is set nothing is found here, so that every pass runs

# Entries are spread over folders by the first digit of their key, so that a write need only weigh one folder.
_SHARDS = 16
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_OUR_FILE = re.compile(r"[0-9a-f]{64}\.[\w.-]+")
_TOUCH_AFTER_SECONDS = 3600
_PACKAGE = Path(__file__).parents[2]
_CODE_GENERATING_FOLDERS = ("_msl", "_backends", "_optimize")


def cached(kind: str, parts: Sequence[str | bytes], make: Callable[[], bytes]) -> bytes:
    """What `make` gave for these parts, with these tools and this build of the package."""
    path = _path_of(kind, parts)
    make = compiling(f"generated code ({kind})")(make)
    if path is None:
        return make()
    data = None if os.environ.get(DUMP_VARIABLE) else _read(path)
    if data is None:
        data = make()
        remember(kind, parts, data)
    return data


def recall(kind: str, parts: Sequence[str | bytes]) -> bytes | None:
    """What `remember` last kept for these parts."""
    return _read(path) if (path := _path_of(kind, parts)) else None


def remember(kind: str, parts: Sequence[str | bytes], data: bytes) -> None:
    if path := _path_of(kind, parts):
        with contextlib.suppress(OSError):
            _write(path, data)
            _trim(path.parent)


def contains(kind: str, parts: Sequence[str | bytes]) -> bool:
    return (path := _path_of(kind, parts)) is not None and os.path.exists(path)


def _path_of(kind: str, parts: Sequence[str | bytes]) -> Path | None:
    key, root = digest([kind, locate.identity(), _package_fingerprint(), *parts]), directory()
    label = re.sub(r"[^\w.-]", "-", kind)
    return root and root / key[0] / f"{key}.{label}"


def cached_json(kind: str, parts: Sequence[str | bytes], make: Callable[[], object]) -> Any:
    """As `cached`, for what JSON can hold. Tuples come back as lists."""
    return json.loads(cached(kind, parts, lambda: json.dumps(make()).encode()))


def directory() -> Path | None:
    """The cache's folder, or None for a user without a home."""
    if chosen := os.environ.get("METALLOID_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    base = "~/Library/Caches" if sys.platform == "darwin" else os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = Path(os.path.expanduser(base), "metalloid")
    return folder if folder.is_absolute() else None


def digest(parts: Iterable[str | bytes]) -> str:
    state = hashlib.sha256()
    for part in parts:
        data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()


@functools.cache
def _package_fingerprint() -> str:
    return digest(part for name in _CODE_GENERATING_FOLDERS for part in _contents(_PACKAGE / name))


def _contents(top: Path) -> Iterator[str | bytes]:
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        for name in sorted(names):
            with contextlib.suppress(OSError), open(os.path.join(folder, name), "rb") as file:
                yield name
                yield file.read()


def _checksum(path: Path, data: bytes) -> bytes:
    return bytes.fromhex(digest([path.name, data]))


def _read(path: Path) -> bytes | None:
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if not _is_private(status):
                return None
            checksum, data = file.read(_CHECKSUM_SIZE), file.read()
    except OSError:
        return None
    if checksum != _checksum(path, data):
        return None
    if time.time() - status.st_mtime > _TOUCH_AFTER_SECONDS:
        with contextlib.suppress(OSError):
            os.utime(path)  # trimming removes the entries that were used longest ago
    return data


def _is_private(status: os.stat_result) -> bool:
    """Entries hold machine code, so one that another user could have written is not used."""
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def _write(path: Path, data: bytes) -> None:
    path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(_checksum(path, data))
            file.write(data)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _trim(shard: Path) -> None:
    """Keep the shard within its share of the limit. The newest entry stays, and so do files not ours."""
    with os.scandir(shard) as listing:
        entries = [(entry.stat(), entry.path) for entry in listing if _OUR_FILE.fullmatch(entry.name)]
    entries.sort(key=lambda entry: entry[0].st_mtime_ns)
    excess = sum(status.st_size for status, _ in entries) - SIZE_LIMIT // _SHARDS
    for status, path in entries[:-1]:
        if excess <= 0:
            break
        os.unlink(path)
        excess -= status.st_size
