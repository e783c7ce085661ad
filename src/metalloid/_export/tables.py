"""Writes the part of the Objective-C file that describes one graph: its objects, kernels, launches and schedules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from metalloid._backends.commands import VALUE_ALIGNMENT
from metalloid._backends.metal.memory import memory_of
from metalloid._backends.metal.program import data_type
from metalloid._backends.metal.steps import Launch, Step
from metalloid._msl.signature import Parameter
from metalloid._msl.types import TextureType, as_array
from metalloid._util import align_up

from .names import comment, identifier, literal
from .paper import Message, Paper, Term
from .resources import Supplied, contents_of
from .schedules import Line, Parts, Schedule, Schedules, entry_of, lines_in

if TYPE_CHECKING:
    from .kernels import MetalFile
    from .values import Values

_BYTES_IN_A_LINE = 24
_TEXTURE_PROPERTIES = ("TextureType", "PixelFormat", "Width", "Height", "Depth", "ArrayLength")


class Tables:
    def __init__(
        self,
        paper: Paper,
        supplied: Sequence[Supplied],
        values: Values,
        schedules: Schedules,
        metal: MetalFile,
    ) -> None:
        self._paper, self._supplied, self._values, self._metal = paper, supplied, values, metal
        self.objects = {each.term: f"supplied_{each.keyword}" for each in supplied}  # by their names in C
        self.kernels = {
            entry: f"kernel_{number}_{identifier(function.name)}"
            for number, (entry, function) in enumerate(metal.functions.items())
        }
        merged = [line for each in schedules.planned for line in lines_in(each.parts)]
        self.lines = [
            schedules.setup,
            *merged,
            *lines_in(schedules.unmerged.parts if schedules.unmerged else []),
        ]
        self._constants = paper.allocator.buffer(0)
        paper.things[self._constants.resource].label = "constants"
        self._constant_bytes, self._constant_offsets = bytearray(), dict[bytes, int]()
        self._launches: dict[str, str] = {}  # each one's name, by its text
        self._definitions: list[str] = []
        self._groups = dict.fromkeys(metal.functions, 1)
        self._texture_uses: dict[Term, set[TextureType]] = {}
        if schedules.copying:
            self._groups[schedules.copying] = 256

        rows = [self._line(number, line) for number, line in enumerate(self.lines)]
        self._constants.bytes = np.frombuffer(self._constant_bytes, np.uint8)
        self._constants.nbytes = len(self._constant_bytes)
        enumerators = (
            f"SUPPLIED_COUNT = {len(supplied)},",
            f"COPYING_KERNEL = {self.kernels[schedules.copying] if schedules.copying else 0},",
            f"HAS_UNMERGED_LINES = {int(bool(schedules.unmerged))},",
            f"FIRST_UNMERGED_LINE = {1 + len(merged)},",
        )
        self.text = "\n\n".join(
            [
                block("enum", enumerators, ";"),
                block("static const Kernel kernels[] =", [*self._kernel_rows(), "{0},"], ";"),
                block("static const OwnBuffer own_buffers[] =", [*self._buffer_rows(), "{0},"], ";"),
                *self._supplied_checks(),
                self._textures_and_samplers(),
                *self._definitions,
                "// The first fills the graph's own textures, once.\n"
                + block("static const Line lines[] =", rows, ";"),
                self._passes(schedules),
            ]
        )

    def _object(self, term: Term) -> str:
        if term not in self.objects:
            thing = self._paper.things[term]
            self.objects[term] = f"{thing.kind}_{len(self.objects)}_{identifier(thing.label)}"
        return self.objects[term]

    def _kernel_rows(self) -> Iterator[str]:
        for entry, function in self._metal.functions.items():
            constants = [
                f"{{{each.index}, {data_type(each)}, {padded(each.data, 32)}}}" for each in function.constants
            ]
            listed = f"(const Constant[]){{{', '.join(constants)}}}" if constants else "NULL"
            is_merged = str(bool(entry.appendix)).lower()
            yield f"{{{literal(function.name)}, {self._groups[entry]}, {is_merged}, {len(constants)}, {listed}}},"

    def _own(self) -> list[Term]:
        return list(self.objects)[len(self._supplied) :]

    def _buffer_rows(self) -> Iterator[str]:
        for term in self._own():
            if buffer := self._paper.things[term].buffer:
                contents, length = contents_of(buffer.bytes), align_up(max(buffer.nbytes, 1), 16)
                numbers = (
                    f"{length}, {contents.offset}, {contents.offset + contents.nbytes}, {len(contents.data)}"
                )
                yield f"{{{self.objects[term]}, {numbers}, {long_literal(contents.data)}}},"

    def _supplied_checks(self) -> Iterator[str]:
        names = ", ".join([*(literal(each.keyword) for each in self._supplied), "NULL"])
        yield f"static const char *const keywords[] = {{{names}}};"
        lines = []
        for each in self._supplied:
            thing, held = self._paper.things[each.term], f"graph->objects[{self.objects[each.term]}]"
            if thing.buffer:
                lines.append(
                    f'if (!check_buffer({held}, "{each.keyword}", {thing.buffer.nbytes}, error)) return false;'
                )
            else:
                lines += self._texture_checks(each, held, thing.recipe)
        if any(
            use.access == "read_write" and not _is_basic(self._paper.things[term].recipe)
            for term, uses in self._texture_uses.items()
            for use in uses
        ):
            lines += [
                "if ([device readWriteTextureSupport] < MTLReadWriteTextureTier2)",
                '    return fail(error, "this GPU cannot read and write a texture of the recorded format at once");',
            ]
        yield function("check_supplied", [*lines, "return true;"])

    def _texture_checks(self, supplied: Supplied, held: str, recipe: Sequence[Message]) -> Iterator[str]:
        name, settings, texture = supplied.keyword, _settings(recipe), f"texture_{supplied.keyword}"
        differs = (
            f"[{texture} {key[0].lower()}{key[1:]}] != {self._spelled(settings[key])}"
            for key in _TEXTURE_PROPERTIES
        )
        yield f"id<MTLTexture> {texture} = {held};"
        yield f'if (!check_resource({texture}, "{name}", error)) return false;'
        yield "if (" + "\n    || ".join(differs) + ")"
        yield f"    return fail(error, {literal(f'{name!r} must be {supplied.described}')});"
        uses = self._texture_uses.get(supplied.term, ())
        for usage, is_needed in (
            ("Read", any(u.readable for u in uses)),
            ("Write", any(u.writable for u in uses)),
        ):
            if is_needed:  # a usage of 0 is unknown, and allows all
                yield f"if ([{texture} usage] && !([{texture} usage] & MTLTextureUsageShader{usage}))"
                yield f"    return fail(error, \"the usage of '{name}' lacks MTLTextureUsageShader{usage}\");"

    def _textures_and_samplers(self) -> str:
        lines = []
        for term in self._own():
            thing, held = self._paper.things[term], f"graph->objects[{self.objects[term]}]"
            if thing.buffer:
                continue
            made, kind = thing.recipe[-1], thing.recipe[0].receiver.text
            statements = [
                f"{kind} *descriptor = [[{kind} alloc] init];",
                *(
                    f"{self._sent('descriptor', each)};"
                    for each in thing.recipe
                    if each.selector.startswith("set")
                ),
                f"{held} = [device {made.selector.replace('_', ':')}descriptor];",
                "RELEASE(descriptor);",
                f'if (!{held}) return fail(error, "Metal gave no {thing.kind}");',
            ]
            lines.append(block("", statements).lstrip())
        return function("make_textures_and_samplers", [*lines, "return true;"])

    def _spelled(self, argument: object, label: str = "") -> str:
        match argument:
            case bool():
                return "YES" if argument else "NO"
            case tuple():
                return f"MTL{'Origin' if 'Origin' in label else 'Size'}Make{argument}"
            case Term():
                return (
                    f"objects[{self._object(argument)}]" if argument in self._paper.things else argument.text
                )
        assert isinstance(argument, int)
        return str(argument)

    def _sent(self, receiver: str, message: Message) -> str:
        pairs = zip(message.selector.split("_")[:-1], message.arguments, strict=True)
        return f"[{receiver} {' '.join(f'{label}:{self._spelled(each, label)}' for label, each in pairs)}]"

    def _launch(self, step: Step, line: Line) -> str:
        """Defines it, unless there is one like it, and gives its name."""
        title = line.titles.get(step) or ", ".join(step.names)
        if isinstance(step, Launch):
            entry, grid = entry_of(step), step.grid
            self._groups[entry] = max(self._groups[entry], prod(grid.group))
            sizes = ", ".join(f"{{{x}, {y}, {z}}}" for x, y, z in (grid.threads, grid.group))
            bindings = block("(const Binding[])", [*self._bindings(step, line), "{END, 0, 0, 0},"])
            text = f"static const Launch @ = {{{self.kernels[entry]}, {sizes}, {bindings}, NULL}};"
        else:
            messages = [f"{self._sent('encoder', each)};" for each in self._paper.encoded(step)]
            text = block(
                "static void blit_@(const __strong id *objects, id<MTLBlitCommandEncoder> encoder)", messages
            )
            text += "\nstatic const Launch @ = {.blit = blit_@};"
        if text not in self._launches:
            name = self._launches[text] = f"launch_{len(self._launches)}"
            self._definitions.append(f"{comment(title)}\n{text.replace('@', name)}")
        return self._launches[text]

    def _bindings(self, launch: Launch, line: Line) -> Iterator[str]:
        arguments, parameters = launch.arguments, entry_of(launch).signature.parameters
        by_index: dict[tuple[str, int], Parameter] = {
            (each.kind, each.index + step): each
            for each in parameters
            for step in range(as_array(each.type).length)
        }

        def row(use: str, kind: str, index: int, term: Term | None, offset: int) -> str:
            name = self._object(term) if term else "0"
            return f"{{{use}, {index}, {name}, {offset}}},  {comment(by_index[kind, index].name)}"

        for region, index in arguments.regions:
            is_written = getattr(by_index["buffer", index].type, "writable", False)
            use = "LIVE" if region.memory is line.live else "WRITE" if is_written else "READ"
            yield row(use, "buffer", index, memory_of(region).resource, region.offset)
        for data, index in arguments.values:  # an indirect command has no setBytes
            if data not in self._constant_offsets:
                self._constant_offsets[data] = len(self._constant_bytes)
                self._constant_bytes += data.ljust(align_up(len(data), VALUE_ALIGNMENT), b"\0")
            yield row("READ", "buffer", index, self._constants.resource, self._constant_offsets[data])
        for texture, index in arguments.textures:
            type_ = as_array(by_index["texture", index].type).element
            assert isinstance(type_, TextureType)
            self._texture_uses.setdefault(texture, set()).add(type_)
            yield row("TEXTURE", "texture", index, texture, 0)
        yield from (row("SAMPLER", "sampler", index, sampler, 0) for sampler, index in arguments.samplers)
        yield from (
            row("THREADGROUP", "threadgroup", index, None, length) for length, index in arguments.scratch
        )

    def _line(self, number: int, line: Line) -> str:
        fields = [f".count = {len(line.steps)}, .passes = {line.passes},"]
        if line.steps:
            names = {step: self._launch(step, line) for step in dict.fromkeys(line.steps)}
            barriers = (
                "ALWAYS" if first else "AFTER_FIRST_PASS" if later else "NEVER"
                for first, later in line.barriers
            )
            steps = [f"{{&{names[step]}, {next(barriers, 'ALWAYS')}}}," for step in line.steps]
            self._definitions.append(block(f"static const Step steps_{number}[] =", _in_rows(steps, 4), ";"))
            fields.append(f".steps = steps_{number},")
        if line.command_type:
            fields.append(f".command_type = {line.command_type},")
            fields.append(f".range_ends = (const NSUInteger[]){{{', '.join(map(str, line.range_ends))}}},")
        elif line.obstacle and number:
            fields.append(comment(f"Encoded each time, since {line.obstacle}."))
        if line.live:
            stores = self._values.stores(line.patches)
            self._definitions.append(
                block(f"static void fill_row_{number}(const State *state, char *row)", stores)
            )
            fields.append(f".live = {self._object(line.live.resource)}, .fill_row = fill_row_{number},")
            fields.append(f".row_length = {len(line.row)}, .row_step = {line.row_step},")
            fields.append(f".row = {padded(line.row, len(line.row))},")
        if line.advances:
            advances = [self._values.advance(counter, amount) for counter, amount in line.advances.items()]
            self._definitions.append(
                block(f"static void advance_{number}(State *state, uint64_t passes)", advances)
            )
            fields.append(f".advance = advance_{number},")
        return block(f"[{number}] =", fields, ",")

    def _passes(self, schedules: Schedules) -> str:
        lines = []
        if schedules.unmerged:
            lines.append(
                block("if (!encoding->graph->is_merged)", [*self._repeated(schedules.unmerged), "return;"])
            )
        for schedule in schedules.planned:
            lines += self._repeated(schedule)
            lines += [f"repeat %= {schedule.passes};"] if schedule.passes > 1 else []
        return block("static void encode_passes(Encoding *encoding, uint64_t repeat)", lines)

    def _repeated(self, schedule: Schedule) -> Iterator[str]:
        return self._loop(
            schedule.parts, f"repeat / {schedule.passes}" if schedule.passes > 1 else "repeat", 0
        )

    def _loop(self, part: Line | Parts, times: str, depth: int) -> Iterator[str]:
        if isinstance(part, Line):
            yield f"encode_line(encoding, {self.lines.index(part)}, {times});"
        elif len(part) == 1 and part[0][1] == 1:
            yield from self._loop(part[0][0], times, depth)
        else:
            turn = f"turn{depth}"
            body = [line for inner, count in part for line in self._loop(inner, str(count), depth + 1)]
            yield block(
                f"for (uint64_t {turn} = 0; {turn} < {times} && !encoding->has_failed; {turn}++)", body
            )


def block(opening: str, lines: Iterable[str], closing: str = "") -> str:
    body = "".join(f"    {line}\n" for each in lines for line in each.split("\n"))
    body = body.replace(" \n", "\n")
    return f"{opening} {{\n{body}}}{closing}"


def function(name: str, lines: Iterable[str]) -> str:
    """One that is called as the graph is made."""
    parameters = "MAYBE_UNUSED Graph *graph, MAYBE_UNUSED id<MTLDevice> device, MAYBE_UNUSED char **error"
    return block(f"static bool {name}(\n    {parameters})", lines)


def long_literal(data: bytes) -> str:
    pieces = [literal(data[at : at + _BYTES_IN_A_LINE]) for at in range(0, len(data), _BYTES_IN_A_LINE)]
    return "".join(f"\n    {piece}" for piece in pieces) if pieces[1:] else literal(data)


def padded(data: bytes | bytearray, length: int) -> str:
    return f"(const char[{length + 1}]){{{long_literal(bytes(data).rstrip(bytes(1)))}}}"


def _in_rows(items: Sequence[str], width: int) -> Iterator[str]:
    return (" ".join(items[at : at + width]) for at in range(0, len(items), width))


def _settings(recipe: Sequence[Message]) -> dict[str, object]:
    return {each.selector[3:-1]: each.arguments[0] for each in recipe if each.selector.startswith("set")}


def _is_basic(recipe: Sequence[Message]) -> bool:
    """Whether any GPU can read and write its format at once."""
    return getattr(_settings(recipe)["PixelFormat"], "text", "").startswith("MTLPixelFormatR32")
