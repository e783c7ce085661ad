"""Writes the exported files. Each opens with a checksum, which tells it from one that the user wrote or edited."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from .names import refusal


def _heading(text: str) -> str:
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    return f"// Made by Metalloid's graph.export(), which replaces it for as long as it is unedited. {digest}"


def _is_ours(path: Path) -> bool:
    """Whatever its line endings have become, and with or without a byte order mark."""
    try:
        heading, _, text = path.read_text("utf-8-sig").partition("\n")
    except (OSError, UnicodeError):
        return False
    return heading == _heading(text)


def check_replaceable(paths: Iterable[Path]) -> None:
    for path in paths:
        if os.path.lexists(path) and not (path.is_file() and _is_ours(path)):
            raise refusal(
                f"{path} exists, and was not made by an export or has been edited since",
                "Export to another folder or under another name, or move that file away.",
            )


def write(texts: Mapping[Path, str]) -> None:
    """None is replaced until all are written."""
    check_replaceable(texts)
    targets = {path.resolve(): text for path, text in texts.items()}  # so that a link stays one
    drafts = {path: path.with_name(f".{path.name}.{os.urandom(4).hex()}") for path in targets}
    try:
        with ExitStack() as cleanup:
            for path, text in targets.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                with drafts[path].open("x", encoding="utf-8", newline="\n") as file:
                    cleanup.callback(drafts[path].unlink, missing_ok=True)
                    file.write(f"{_heading(text)}\n{text}")
            for path, draft in drafts.items():
                draft.replace(path)
    except OSError as error:
        raise refusal(
            f"the files cannot be written ({error})", "Pass a folder that you can write to."
        ) from None
