"""How a back end describes its argument block to the compiler."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

GRID_WORDS = 12  # the block starts with this many 32-bit words, which only the glue reads
# A descriptor is the `image` of texels.h: an address, three sizes and the format.
DESCRIPTOR_BYTES = 24
SIZE_BYTES = range(8, 20)
FORMAT_BYTES = range(20, DESCRIPTOR_BYTES)
FITS_GRID = 2  # a flag in a descriptor's last byte: the texture's size is the grid's
SAMPLER_BYTES = 8
Holds: TypeAlias = Literal["address", "value", "threadgroup offset", "texture", "sampler"]


@dataclass(frozen=True)
class Slot:
    """Where a parameter lies in the block, and as what."""

    offset: int
    holds: Holds
    count: int = 1  # of textures or samplers


def load_handles(name: str, slot: Slot) -> list[str]:
    """Instructions that make `name` point to the slot's textures or samplers, as the kernel takes them.

    A texture is a pointer to its descriptor. A sampler is loaded whole, so that it can be pinned.
    """
    lines = [f"{name} = alloca [{slot.count} x i64], align 8"]
    is_texture = slot.holds == "texture"
    for i in range(slot.count):
        offset = slot.offset + i * (DESCRIPTOR_BYTES if is_texture else SAMPLER_BYTES)
        source, target = f"{name}.from{i}", f"{name}.to{i}"
        lines += [
            f"{source} = getelementptr inbounds i8, ptr %arguments, i64 {offset}",
            f"{target} = getelementptr inbounds i64, ptr {name}, i64 {i}",
        ]
        if is_texture and slot.count == 1:
            lines += _copy_descriptor(source, f"{name}.descriptor")
            lines.append(f"store ptr {name}.descriptor, ptr {target}, align 8")
        elif is_texture:
            lines.append(f"store ptr {source}, ptr {target}, align 8")
        else:
            lines.append(f"{name}.state{i} = load i64, ptr {source}, align 8")
            lines.append(f"store i64 {name}.state{i}, ptr {target}, align 8")
    return lines


def _copy_descriptor(source: str, name: str) -> list[str]:
    """Takes the sizes from the grid where they are the same, so that LLVM sees that a thread's own texel exists."""
    lines = [f"{name} = alloca [{DESCRIPTOR_BYTES} x i8], align 8"]

    def load(value: str, type_: str, base: str, offset: int) -> None:
        lines.append(f"{value}.from = getelementptr inbounds i8, ptr {base}, i64 {offset}")
        lines.append(f"{value} = load {type_}, ptr {value}.from")

    def store(value: str, type_: str, offset: int) -> None:
        lines.append(f"{value}.to = getelementptr inbounds i8, ptr {name}, i64 {offset}")
        lines.append(f"store {type_} {value}, ptr {value}.to")

    for value, type_, offset in ((f"{name}.data", "ptr", 0), (f"{name}.format", "i32", FORMAT_BYTES.start)):
        load(value, type_, source, offset)
        store(value, type_, offset)
    lines.append(f"{name}.flag = and i32 {name}.format, {FITS_GRID << 24}")
    lines.append(f"{name}.fits = icmp ne i32 {name}.flag, 0")
    for axis, offset in enumerate(SIZE_BYTES[::4]):
        side = f"{name}.side{axis}"
        load(f"{side}.own", "i32", source, offset)
        load(f"{side}.grid", "i32", "%arguments", 4 * axis)
        lines.append(f"{side} = select i1 {name}.fits, i32 {side}.grid, i32 {side}.own")
        store(side, "i32", offset)
    return lines


class Privatized(NamedTuple):
    """A buffer that the kernel only adds to. Each worker adds to a copy of its own, and these are then combined."""

    parameter: int
    nbytes: int
    is_float: bool
