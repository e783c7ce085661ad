"""Turns a source file into text, whichever Unicode encoding and line endings an editor saved it with."""

import codecs
import json

# Bytes that are not Unicode are read as Latin-1, in which names with accents are still names.
codecs.register_error("latin-1", lambda bad: (chr(bad.object[bad.start]), bad.start + 1))  # type: ignore[arg-type]


def decode(data: bytes) -> str:
    return normalise(data.decode(json.detect_encoding(data), "latin-1"))


def normalise(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
