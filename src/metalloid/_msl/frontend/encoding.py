"""Turns a source file into text, whichever Unicode encoding and line endings an editor saved it with."""

import codecs
import json


def _as_latin_1(error: UnicodeError) -> tuple[str, int]:
    """For bytes that are not Unicode. A replacement character would not do, since names may have accents."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("latin-1").strip("\0"), error.end


codecs.register_error(__name__, _as_latin_1)


def decode(data: bytes) -> str:
    return normalise(data.decode(json.detect_encoding(data), __name__))


def normalise(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
