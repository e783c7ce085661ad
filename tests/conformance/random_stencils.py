"""Seeded time steps of stencils, with all that real solvers put between them.

Every value is a hash of all that it depends on, so one wrong cell spoils all that it reaches. No dispatch races with
itself, so every job has one right result.
"""

import random
from dataclasses import dataclass
from math import prod

import numpy as np

MOST_STEPS = 100
AXES = "xyz"
PRELUDE = """#include <metal_stdlib>
using namespace metal;
struct Sizes { int x, y, z; float gain; };
struct Cell { float a; uint b; half c; };
inline uint stir(uint h, uint v) { h = (h ^ v) * 2654435761u; return h ^ h >> 15; }
inline uint bits(uint v) { return v; }
inline uint bits(uchar v) { return v; }
inline uint bits(half v) { return as_type<ushort>(v); }
inline uint bits(float v) { return as_type<uint>(v); }
inline uint bits(float2 v) { return stir(bits(v.x), bits(v.y)); }
inline uint bits(packed_float3 v) { return stir(bits(v.x) + 3 * bits(v.z), bits(v.y)); }
inline uint bits(float4 v) { return stir(bits(v.xy), bits(v.zw)); }
inline uint bits(Cell v) { return stir(bits(v.a) + bits(v.c), v.b); }
inline float real(uint h) { return float(h % 4093) * 0.00024f + 0.001f; }
"""
# A value of each type from the hash `h`, and a write to a part of one.
ELEMENTS = {
    "float": ("real(h)", None),
    "uint": ("h", None),
    "uchar": ("uchar(h)", None),
    "half": ("half(h % 2000)", None),
    "float2": ("float2(real(h), real(h >> 9))", ".y = real(h)"),
    "packed_float3": ("packed_float3(real(h), real(h >> 5), real(h >> 9))", ".z = real(h)"),
    "float4": ("float4(real(h), real(h >> 5), real(h >> 9), real(h >> 13))", ".x = real(h)"),
    "Cell": ("Cell{real(h), h, half(h % 99)}", ".b = h"),
}
NUMPY = {"uint": ("u4", 1), "uchar": ("u1", 1), "half": ("f2", 1), "float2": ("f4", 2), "float": ("f4", 1)}
NUMPY |= {"packed_float3": ("f4", 3), "float4": ("f4", 4)}
FORMATS = {"r32float": ("f4", 1), "rgba32float": ("f4", 4), "rgba8unorm": ("u1", 4), "r16float": ("f2", 1)}
# The coordinate {0} along an axis of {1} cells, and whether the tap is taken.
EDGES = {
    "clamp": ("clamp({0}, 0, {1} - 1)", None),
    "wrap": ("(({0} + {1}) % {1})", None),
    "turn": ("({0} < 0 ? {0} + {1} : {0} >= {1} ? {0} - {1} : {0})", None),
    "mirror": ("({0} < 0 ? -({0}) : {0} >= {1} ? 2 * {1} - 2 - ({0}) : {0})", None),
    "guard": ("{0}", "{0} >= 0 && {0} < {1}"),
    **dict.fromkeys(["return", "else", "interior", "mask"], ("{0}", None)),
}


@dataclass(frozen=True)
class Kind:
    """What two fields that take turns have in common."""

    element: str  # or a texture's format
    more: tuple[int, int, int]  # cells than the domain has
    padding: int  # of a row
    planes: int

    @property
    def is_texture(self):
        return self.element in FORMATS


class Job:
    """A field is named by its kind and by which of the two it is: (1, 0) is `f1_0`."""

    def __init__(self, seed, *, is_long=False, has_textures=True):
        """`is_long` stretches the slowest axis, as a wavefront needs."""
        self.seed, self.chooser = seed, (chooser := random.Random(seed))
        self.dimensions = dimensions = chooser.choice([1, 2, 2, 2, 2, 3])
        bounds = [[(1100, 5000)], [(30, 90), (36, 80)], [(9, 26), (9, 20), (13, 24)]][dimensions - 1]
        sides = [chooser.choice([chooser.randint(*each), each[1] // 8 * 8]) for each in bounds]
        sides[-1] *= 1 + 3 * is_long
        self.sides = (*sides, 1, 1)[:3]
        self.has_literal_sizes, self.is_transposed = chooser.random() < 0.3, chooser.random() < 0.12
        self.is_flat, self.radius = (
            chooser.random() < 0.2,
            chooser.choice([1, 1, 1, 2, 3][: 8 - 2 * dimensions + 1]),
        )
        self.edges = chooser.sample(sorted(EDGES), chooser.choice([1, 1, 2]))
        self.kinds = [self._kind(has_textures) for _ in range(chooser.choice([1, 1, 2]))]
        self.fields = [(kind, which) for kind in range(len(self.kinds)) for which in (0, 1)]
        self.kernels, self.inputs = [], {}  # the sources; and makers of the arrays that change between runs
        self.outputs = {}  # the words of each
        self.takes_turns = chooser.random() < 0.6
        self.step = [self._dense((0, 1), (0, 0))]
        others = [self._dense] * 4 + [self._source, self._sensor] * 2 + [self._boundary, self._red_black]
        others += [self._transfer, self._frame, self._nearly_idle, self._nearly_idle]
        self.step += [chooser.choice(others)() for _ in range(chooser.choice([0, 1, 1, 2, 2, 3]))]
        if not self.takes_turns:
            back = [("copy", (0, 0), (0, 1))] * (not self.kinds[0].is_texture and chooser.random() < 0.3)
            self.step += back or [self._dense((0, 0), (0, 1))]
        chooser.shuffle(self.step)
        self.seldom = chooser.choice([self._frame, self._sum, self._sensor, self._transfer])()

    @property
    def source(self):
        return PRELUDE + "".join(self.kernels)

    def _kind(self, has_textures):
        chooser = self.chooser
        more = tuple(int(axis < self.dimensions and chooser.random() < 0.15) for axis in range(3))
        if has_textures and self.dimensions > 1 and chooser.random() < 0.25:
            return Kind(chooser.choice(sorted(FORMATS)), more, 0, 1)
        padding = chooser.choice([0, 0, 0, 3]) * (self.dimensions > 1)
        return Kind(
            chooser.choice(["float"] * 3 + sorted(ELEMENTS)), more, padding, chooser.choice([1, 1, 1, 2])
        )

    def extents(self, field):
        return tuple(map(int.__add__, self.sides, self.kinds[field[0]].more))

    def _extent(self, field, axis):
        more = self.kinds[field[0]].more[axis]
        return str(self.sides[axis] + more) if self.has_literal_sizes else f"(n.{AXES[axis]} + {more})"

    def _index(self, field, at, plane=0):
        (x, y, z), (width, height, depth) = (*at, 0, 0)[:3], (self._extent(field, axis) for axis in range(3))
        return (
            f"(({plane} * {depth} + {z}) * {height} + {y}) * ({width} + {self.kinds[field[0]].padding}) + {x}"
        )

    def _read(self, field, at, plane=None):
        kind = self.kinds[field[0]]
        if kind.is_texture:
            return f"bits({_name(field)}.read(uint{len(at)}({', '.join(at)})))"
        plane = self.chooser.randrange(kind.planes) if plane is None else plane
        return f"bits({_name(field)}[{self._index(field, at, plane)}])"

    def _write(self, field, at):
        kind = self.kinds[field[0]]
        if kind.is_texture:
            return f"{_name(field)}.write({ELEMENTS['float4'][0]}, uint{len(at)}({', '.join(at)}));"
        whole, part = ELEMENTS[kind.element]
        value = part if part and self.chooser.random() < 0.2 else f" = {whole}"
        cells = (f"{_name(field)}[{self._index(field, at, plane)}]" for plane in range(kind.planes))
        return " h = stir(h, 1); ".join(f"{cell}{value};" for cell in cells)

    def _call(self, body, threads, written=(), position="uint3 p"):
        """Makes a kernel whose parameters are the names in `body`."""
        parameters = {"n": "constant Sizes&"}
        for field in (each for each in self.fields if _name(each) in body):
            kind, name = self.kinds[field[0]], _name(field)
            if kind.is_texture:
                access = (
                    "sample" if field not in written else "read_write" if f"{name}.read" in body else "write"
                )
                parameters[field] = f"texture{self.dimensions}d<float, access::{access}>"
            else:
                parameters[field] = f"{'const ' * (field not in written)}device {kind.element}*"
        parameters |= {name: "constant uint&" for name in ("step", "dial", "colour") if name in body}
        parameters |= {name: "const device int*" for name in self.inputs if f"{name}[" in body}
        parameters |= {name: "device uint*" for name in self.outputs if f"{name}[" in body}
        listed = [f"{type_} {_name(name)}" for name, type_ in parameters.items()]
        listed += [f"{position} [[thread_position_in_grid]]"]
        name = f"kernel{len(self.kernels)}"
        self.kernels.append(f"kernel void {name}({', '.join(listed)}) {{\n    uint h = 1;\n    {body}\n}}\n")
        return "call", name, list(parameters), tuple(threads)

    def _input(self, make):
        self.inputs[name := f"in{len(self.inputs)}"] = make
        return name

    def _numbers(self, count):
        return self._input(lambda rng: rng.integers(0, 1 << 30, count))

    def _output(self, words):
        self.outputs[name := f"out{len(self.outputs)}"] = words
        return name

    def _grid(self, field, margin=0):
        """The lines that give a thread its cell, and the threads."""
        chooser, axes = self.chooser, range(self.dimensions)
        counts = [self.extents(field)[axis] - 2 * margin for axis in axes]
        sizes = [f"({self._extent(field, axis)} - {2 * margin})" for axis in axes]
        is_rounded = chooser.random() < 0.25
        if self.is_flat and chooser.random() < 0.8:
            starts = ["int(p.x)" + "".join(f" / {size}" for size in sizes[:axis]) for axis in axes]
            starts[:-1] = (f"{start} % {size}" for start, size in zip(starts[:-1], sizes[:-1], strict=True))
            threads = [-(-prod(counts) // 256) * 256 if is_rounded else prod(counts)]
        else:
            order = list(axes)[:: -1 if self.is_transposed else 1]
            starts = [f"int(p.{AXES[order[axis]]})" for axis in axes]
            threads = [-(-counts[axis] // 8) * 8 if is_rounded else counts[axis] for axis in order]
        lines = [f"int {AXES[axis]} = {starts[axis]} + {margin};" for axis in axes]
        beyond = " || ".join(f"{AXES[axis]} >= {sizes[axis]} + {margin}" for axis in axes)
        return lines + [f"if ({beyond}) return;"] * is_rounded, threads

    def _offset(self, radius):
        offset = [0] * self.dimensions
        for axis in self.chooser.choices(range(self.dimensions), k=self.chooser.choice([1, 1, 2])):
            offset[axis] = self.chooser.randint(1, radius) * self.chooser.choice([-1, 1])
        return offset

    def _near(self, field, offset, edge):
        """The coordinates, and the condition under which they count."""
        (form, guard), axes = EDGES[edge], range(self.dimensions)
        pairs = [(f"{AXES[axis]} + {offset[axis]}", self._extent(field, axis)) for axis in axes]
        guards = [guard.format(*pair) for pair in pairs if guard]
        return [form.format(*pair) for pair in pairs], " && ".join(guards) or "true"

    def _inside(self, margin):
        return " && ".join(
            f"{name} >= {margin} && {name} < n.{name} - {margin}" for name in AXES[: self.dimensions]
        )

    def _dense(self, target=None, source=None):
        chooser, edge, radius = self.chooser, self.chooser.choice(self.edges), self.radius
        target, own = target or chooser.choice(self.fields), list(AXES[: self.dimensions])
        others = [each for each in self.fields if each != target]
        lines, threads = self._grid(target, radius + 1 if edge == "interior" else 0)
        cell, cells = f"({self._index(target, own)})", 2 * prod(each + 4 for each in self.sides)
        taps = []
        for field in [source or chooser.choice(others), *chooser.choices(others, k=chooser.randint(0, 3))]:
            at, condition = self._near(field, offset := self._offset(radius), edge)
            value = self._read(field, at)
            if self.kinds[field[0]].is_texture and edge in ("clamp", "wrap") and chooser.random() < 0.7:
                vector, address = (
                    f"float{self.dimensions}",
                    {"clamp": "clamp_to_edge", "wrap": "repeat"}[edge],
                )
                how, shift = chooser.choice([("nearest", 0.5), ("linear", 0.75)])
                middle = ", ".join(f"{name} + {by + shift}f" for name, by in zip(own, offset, strict=True))
                sizes = ", ".join(self._extent(field, axis) for axis in range(self.dimensions))
                lines += [f"constexpr sampler s{len(taps)}(address::{address}, filter::{how});"]
                value = f"bits({_name(field)}.sample(s{len(taps)}, {vector}({middle}) / {vector}({sizes})))"
            elif condition == "true" and not self.kinds[field[0]].is_texture and chooser.random() < 0.12:
                other, _ = self._near(field, self._offset(radius), edge)  # data chooses, as upwinding does
                value = (
                    f"bits({_name(field)}[h & 8 ? {self._index(field, at)} : {self._index(field, other)}])"
                )
            taps += [f"if ({condition}) h = stir(h, {value});"]
        extras = [
            lambda: f"h = stir(h, {self._numbers(cells)}[{cell}]);",
            lambda: f"h = stir(h, {self._numbers(MOST_STEPS)}[step]);",
            lambda: f"h = stir(h, {self._numbers(64)}[h % 64]);",
            lambda: "h = stir(h, dial) + bits(real(h) * n.gain + 1);",
            lambda: "if (dial % 3 == 1 && x % 5 == 0) return;",
            lambda: "if (h % 11 == 0) return;",
            lambda: f"{self._output(cells)}[{cell}] = h;",
            self._probe,
            lambda: f"if (x < 7) h = {(rim := self._output(cells))}[{cell}] = stir(h, {rim}[{cell}]);",
            lambda: (
                f"atomic_fetch_add_explicit((device atomic_uint*)&{self._output(4)}[h % 4], h, memory_order_relaxed);"
            ),
        ]
        taps += [make() for make in extras if chooser.random() < 0.1]
        place, condition = own, "true"
        if edge in ("wrap", "turn", "guard") and chooser.random() < 0.25:  # it pushes to a neighbour
            place, condition = self._near(target, self._offset(1), edge)
        elif chooser.random() < 0.4:
            taps += [f"h = stir(h, {self._read(target, own)});"]
        if edge == "mask":
            mask = self._input(lambda rng: self._mask(rng, target))
            lines += [f"if (!{mask}[{cell}]) return;"]
        elif edge == "return":
            lines += [f"if (!({self._inside(radius)})) return;"]
        elif edge == "else":
            taps = [f"if ({self._inside(radius)}) {{", *taps, "}"]
        lines += [*taps, f"if ({condition}) {{ {self._write(target, place)} }}"]
        return self._call(
            "\n    ".join(lines), threads, [target], chooser.choice(["uint3 p"] * 3 + ["ushort3 p"])
        )

    def _probe(self):
        """A write to a log by one cell's thread, or by those of a row."""
        chooser, width = self.chooser, self.sides[0] + 1
        picked = [f"{AXES[axis]} == {chooser.randrange(self.sides[axis])}" for axis in range(self.dimensions)]
        if self.dimensions == 1 or chooser.random() < 0.4:
            place = chooser.choice(["step", "step / 3", "0"])
            return f"if ({' && '.join(picked)}) {self._output(MOST_STEPS)}[{place}] = h;"
        place = chooser.choice([f"step * {width} + x", f"x * {MOST_STEPS} + step", "x", "x + step"])
        return f"if ({' && '.join(picked[1:])}) {self._output(MOST_STEPS * width)}[{place}] = h;"

    def _nearly_idle(self):
        """A source, a wall or some receivers, with a thread for every cell."""
        chooser, field, own = self.chooser, self.chooser.choice(self.fields), list(AXES[: self.dimensions])
        (lines, threads), axis = self._grid(field), chooser.randrange(self.dimensions)
        inner, _ = self._near(field, [int(each == axis) for each in range(3)], "return")
        centre = " && ".join(f"{name} == n.{name} / 3" for name in own)
        if chooser.random() < 0.3:
            return self._call(
                "\n    ".join([*lines, f"h = {self._read(field, own)}; {self._probe()}"]), threads
            )
        condition, source = chooser.choice([(centre, own), (f"{own[axis]} == 0", inner)])
        lines += [
            f"if ({condition}) {{ h = stir(step, {self._read(field, source)}); {self._write(field, own)} }}"
        ]
        return self._call("\n    ".join(lines), threads, [field])

    def _mask(self, rng, field):
        width, height, depth = self.extents(field)
        mask = np.zeros((depth, height, width + self.kinds[field[0]].padding), int)
        inside = tuple(slice(self.radius, side - self.radius) if side > 1 else 0 for side in self.sides[::-1])
        mask[inside] = rng.random(mask[inside].shape) < 0.9
        return mask

    def _red_black(self):
        field, own = self.chooser.choice(self.fields), list(AXES[: self.dimensions])
        lines, threads = self._grid(field)
        lines += [f"if (!({self._inside(1)}) || ({' + '.join(own)}) % 2 != colour) return;"]
        for axis in range(self.dimensions):
            for by in (-1, 1):
                at, _ = self._near(field, [by * (each == axis) for each in range(3)], "return")
                lines += [f"h = stir(h, {self._read(field, at)});"]
        return self._call("\n    ".join([*lines, self._write(field, own)]), threads, [field])

    def _places(self, field, count):
        """The coordinates of different cells for `count` threads."""
        chooser, axes, sides = self.chooser, range(self.dimensions), self.sides[: self.dimensions]

        def cells(rng):
            corners = [0, prod(sides) - 1][: rng.integers(3)]
            numbers = [*corners, *1 + rng.choice(prod(sides) - 2, count, replace=False)]
            return np.stack(np.unravel_index(numbers[:count], sides), 1)

        form = chooser.choice(["listed", "listed", "flat", "fixed", "dial"])
        if form == "flat" and not self.kinds[field[0]].is_texture:
            width = self.extents(field)[0] + self.kinds[field[0]].padding
            strides = [1, width, width * self.extents(field)[1]][: self.dimensions]
            return [f"{self._input(lambda rng: cells(rng) @ strides)}[p.x]"] + ["0"] * (self.dimensions - 1)
        if form in ("fixed", "dial"):
            return [
                f"int(p.x + {'dial % 3' if form == 'dial' else 1})",
                *(str(chooser.randrange(each)) for each in sides[1:]),
            ]
        listed = self._input(cells)
        return [f"{listed}[p.x * {self.dimensions} + {axis}]" for axis in axes]

    def _source(self):
        field, count = self.chooser.choice(self.fields), self.chooser.choice([1, 1, 4])
        at = self._places(field, count)
        value = self.chooser.choice(["step", "dial", f"{self._numbers(MOST_STEPS)}[step]"])
        old = self._read(field, at, 0) if self.chooser.random() < 0.7 else 0
        return self._call(f"h = stir({value}, {old}); {self._write(field, at)}", [count], [field])

    def _sensor(self):
        chooser, field, count = self.chooser, self.chooser.choice(self.fields), self.chooser.choice([1, 3, 5])
        at, log = self._places(field, count), self._output(MOST_STEPS * count)
        rows = [f"step * {count} + p.x"] * 3 + [
            f"p.x * {MOST_STEPS} + step",
            "p.x",
            f"step % 3 * {count} + p.x",
        ]
        rows += ["step + p.x", f"step / 2 * {count} + p.x", f"dial % 9 * {count} + p.x"]
        second = chooser.choice([(field[0], 1 - field[1]), field])
        value = f"stir({self._read(field, at)}, {self._read(second, at) if chooser.random() < 0.3 else 0})"
        guard = chooser.choice(["true", "true", "step % 2 == 0", "h % 3"])
        return self._call(f"h = {value}; if ({guard}) {log}[{chooser.choice(rows)}] = h;", [count])

    def _boundary(self):
        """Gives ghost cells the values of the other side, or of their neighbours."""
        chooser, field = self.chooser, self.chooser.choice(self.fields)
        axis, is_periodic = chooser.randrange(self.dimensions), chooser.random() < 0.5
        side, others = self._extent(field, axis), [each for each in range(self.dimensions) if each != axis]
        pairs = [("0", f"{side} - 2"), (f"{side} - 1", "1")]
        pairs = pairs if is_periodic else [(pairs[0][0], pairs[1][1]), (pairs[1][0], pairs[0][1])]

        def at(own):
            return [
                own if each == axis else f"int(p.{AXES[others.index(each)]})"
                for each in range(self.dimensions)
            ]

        lines = (
            f"h = stir(1, {self._read(field, at(old))}); {self._write(field, at(new))}" for new, old in pairs
        )
        return self._call(
            "\n    ".join(lines), [self.extents(field)[each] for each in others] or [1], [field]
        )

    def _frame(self):
        field, own = self.chooser.choice(self.fields), list(AXES[: self.dimensions])
        (lines, threads), (width, height, depth) = self._grid(field), self.extents(field)
        cells = (width + self.kinds[field[0]].padding) * height * depth
        frame = self.chooser.choice(["step % 4", "step / 25", "dial % 4"])
        write = f"{self._output(4 * cells)}[{frame} * {cells} + {self._index(field, own)}] = {self._read(field, own)};"
        guard = self.chooser.choice(["", "if (step % 5 == 0) "])
        return self._call("\n    ".join([*lines, guard + write]), threads)

    def _sum(self):
        field, log = self.chooser.choice(self.fields), self._output(MOST_STEPS)
        value = self._read(field, ["int(p.x % 8)", "int(p.x / 8)", "1"][: self.dimensions])
        return self._call(f"h = simd_sum({value}); if (p.x == 0) {log}[step] = h;", [32])

    def _transfer(self):
        field = self.chooser.choice(self.fields)
        if self.kinds[field[0]].is_texture:
            return self._dense()
        return self.chooser.choice(["copy", "copy", "fill", "ghosts"]), field, (field[0], 1 - field[1])


def _name(name):
    return name if isinstance(name, str) else "f{}_{}".format(*name)
