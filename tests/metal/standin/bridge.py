"""What PyObjC lets through: the selectors, arguments and enum values of facts.txt."""

import threading
from functools import reduce, wraps
from inspect import signature
from operator import or_
from pathlib import Path

METHODS = {}  # by receiver and selector: the first macOS that has it, and how each argument is converted
ENUMS = {}
_FLAGS = {
    "MTLIndirectCommandType",
    "MTLPipelineOption",
    "MTLRenderStages",
    "MTLResourceOptions",
    "MTLResourceUsage",
    "MTLTextureUsage",
}
_RESOURCES = ("MTLBuffer", "MTLTexture", "MTLIndirectCommandBuffer")

for kind, subject, *rest in map(
    str.split, Path(__file__).parent.with_name("facts.txt").read_text().splitlines()
):
    if kind == "method":
        METHODS[subject, rest[0]] = tuple(map(int, rest[1].split("."))), rest[2:]
    elif kind == "enum":
        ENUMS[subject] = {name: int(value) for name, value in (each.split("=") for each in rest)}

_VALUES = {name: value for members in ENUMS.values() for name, value in members.items()}
_ALL_FLAGS = {enum: reduce(or_, ENUMS[enum].values()) for enum in _FLAGS}
_pools = threading.local()


class Breach(AssertionError):
    """Real Metal would abort, crash, leak or give wrong results."""


def require(holds, rule):
    if not holds:
        raise Breach(rule)


def value(name):
    return _VALUES[f"MTL{name}"]


def name_of(enum, number):
    """Without the enum's own name."""
    return next(name for name, each in ENUMS[enum].items() if each == number).removeprefix(enum)


class AutoreleasePool:
    def __enter__(self):
        _pools.depth = getattr(_pools, "depth", 0) + 1

    def __exit__(self, *exception):
        _pools.depth -= 1


def autoreleased(result):
    require(
        getattr(_pools, "depth", 0), f"a {result.receiver} made outside an autorelease pool is never freed"
    )
    return result


def _is_uint(given):
    return type(given) is int and 0 <= given < 2**64


def _fits(conversion, given, arguments):
    if conversion in ("uint", "int", "address"):
        return _is_uint(given)
    if conversion in _FLAGS:
        return _is_uint(given) and not given & ~_ALL_FLAGS[conversion]
    if conversion in ENUMS:
        return type(given) is int and given in ENUMS[conversion].values()
    if conversion.endswith("uints"):
        return type(given) is tuple and len(given) == int(conversion[0]) and all(map(_is_uint, given))
    if conversion in ("out", "null"):
        return given is None
    if conversion.startswith("bytes@"):
        return isinstance(given, bytes | bytearray) and len(given) >= arguments[int(conversion[6:])]
    if conversion.startswith("objects@"):
        is_list = isinstance(given, list | tuple) and len(given) >= arguments[int(conversion[8:])]
        return is_list and all(isinstance(each, Object) for each in given)
    if conversion.startswith("block@"):
        return callable(given) and len(signature(given).parameters) == int(conversion[6:])
    if conversion in ("bool", "NSString"):
        return type(given) is (bool if conversion == "bool" else str)
    return isinstance(given, Object) and given.receiver in (
        _RESOURCES if conversion == "MTLResource" else (conversion,)
    )


def check_call(target, selector, arguments):
    facts = METHODS.get((target.receiver, selector))
    if facts is None:
        raise Breach(f"{target.receiver} has no selector {selector} in facts.txt")
    since, conversions = facts
    if since > target.gpu.model.macos:
        raise Breach(f"{selector} needs macOS {since[0]}")
    if len(arguments) != len(conversions):
        raise Breach(f"{selector} takes {len(conversions)} arguments, not {len(arguments)}")
    for conversion, given in zip(conversions, arguments, strict=True):
        if not _fits(conversion, given, arguments):
            raise Breach(f"{selector} takes {conversion}, not {given!r}")
    target.gpu.note_call(selector)


def selector(method):
    """Marks a method as one of Metal's. The others are the stand-in's own, and have names in snake case."""

    @wraps(method)
    def checked(self, *arguments):
        check_call(self, method.__name__, arguments)
        return method(self, *arguments)

    return checked


class Object:
    receiver = ""  # the class or protocol

    def __init__(self, gpu):
        self.gpu = gpu

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        raise Breach(f"{self.receiver} has no selector {name} in the stand-in")


class Error:
    """An NSError, which is Foundation's."""

    def __init__(self, text):
        self._text = text

    def localizedDescription(self):
        return self._text
