"""A kernel's signature: the parameters that the host supplies, and the built-ins that the dispatch does."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from .types import Type

Kind: TypeAlias = Literal["buffer", "threadgroup", "texture", "sampler"]


@dataclass(frozen=True)
class Parameter:
    """An input that the host supplies. A buffer or threadgroup parameter has a `Pointer` type.

    A texture or sampler parameter has a `TextureType` or a `SamplerType`, or a `FixedArray` of them.
    """

    name: str  # "arg0", "arg1"... where the source gives none
    kind: Kind
    type: Type
    index: int  # the n of [[buffer(n)]], given or assigned
    line: int
    position: int  # among all of the function's parameters


@dataclass(frozen=True)
class Builtin:
    """An input that the dispatch supplies, such as `thread_position_in_grid`."""

    attribute: str
    type: Type
    position: int


@dataclass(frozen=True)
class Signature:
    name: str
    file: str
    line: int
    parameters: tuple[Parameter, ...]
    builtins: tuple[Builtin, ...]
    max_group_size: int | None = None  # from [[max_total_threads_per_threadgroup(n)]]
