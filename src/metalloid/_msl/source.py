"""The compiler's input: source text and options. Other layers can name these without loading the compiler."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

LANGUAGE_VERSION = 320  # as __METAL_VERSION__


@dataclass(frozen=True)
class Source:
    """One translation unit."""

    name: str  # as messages show it: the path that the user gave, or "<source>"
    text: str
    directory: Path | None = None  # searched first for quoted includes


@dataclass(frozen=True)
class Options:
    defines: tuple[tuple[str, str], ...] = ()
    include_dirs: tuple[Path, ...] = ()
    math: Literal["safe", "fast"] = "safe"
    language_version: int = LANGUAGE_VERSION
