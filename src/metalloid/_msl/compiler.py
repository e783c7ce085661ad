"""A library of compiled files, and its kernels."""

from __future__ import annotations

import hashlib
import os
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from metalloid._errors import CompileError
from metalloid._util import BoundedDict, align_up

from .frontend.preprocess import preprocess
from .frontend.translate import Translator
from .passes.extract import Extract, Variable
from .reflect.annotations import Declared, Unit
from .reflect.calls import takes_from
from .reflect.constants import Constant, declared_constant
from .reflect.kernels import builtin_attribute, read_signature
from .reflect.overloads import FOR_THREAD
from .source import Options, Source
from .specialisation import Definition, Specialisation
from .types import Struct, Type

_MAX_GENERATED = 64
_REFUSED_STAGES = {"mesh": "mesh shaders", "object": "mesh shaders", "intersection": "ray tracing"}


class Entry:
    """One kernel with values for its function constants, on no device in particular."""

    is_fused = False  # made in IR from other kernels, and so without a source of its own

    def __init__(
        self, compilation: Compilation, definition: Definition, constants: Sequence[Constant]
    ) -> None:
        self.compilation = compilation
        self.name = definition.name  # as the host knows it
        self.home, self.appendix = definition.home, definition.appendix
        self.constants = tuple(constants)  # those that have a value
        self._definition, self.units = definition, definition.units
        self._specialisation = specialised = Specialisation(definition, self.constants)
        self.key = specialised.key  # names the kernel's code in the disk cache
        where = self.home.describe(definition.symbol)[1]
        self.signature = read_signature(self.name, where, specialised.attributes, specialised.parameters)

    @property
    def spelling(self) -> str | None:
        """How source that follows the kernel's file can call it. See `Compilation.generated_entry`."""
        name = self.home.describe(self._definition.symbol)[0].replace("(anonymous namespace)::", "")
        return None if "(lambda " in name or "(unnamed " in name else f"::{name}"

    def specialised(self, constants: Sequence[Constant]) -> Entry:
        """With more constants, or other values for them."""
        kept = [constant for constant in self.constants if constant not in constants]
        return Entry(self.compilation, self._definition, [*kept, *constants])

    def require_constants(self) -> None:
        """Raises if the kernel needs a function constant that has no value."""
        if len(self.constants) < len(self.compilation.declared_constants):
            self._specialisation.require_constants()

    @property
    def extract(self) -> Extract:
        return self._specialisation.extract

    @cached_property
    def _ir(self) -> str:
        self.require_constants()
        return self._specialisation.ir()

    def ir(self) -> str:
        """The kernel and all that it uses, for no target in particular and not yet optimised."""
        return self._ir

    @cached_property
    def threadgroup_variables(self) -> list[tuple[Variable, int]]:
        """Each with its offset in the group's memory."""
        if not any(unit.has_threadgroup_variables for unit in self.units):
            return []
        placed, end = [], 0
        for variable in sorted(self.extract.threadgroup_variables, key=lambda variable: -variable.alignment):
            offset = align_up(end, max(variable.alignment, 16 if variable.size >= 16 else 1))
            placed.append((variable, offset))
            end = offset + variable.size
        return placed

    @cached_property
    def threadgroup_bytes(self) -> int:
        return max((offset + variable.size for variable, offset in self.threadgroup_variables), default=0)

    @cached_property
    def builtin_variables(self) -> list[tuple[Variable, str, Type]]:
        """Built-ins declared at program scope, each with its attribute and type."""
        found = []
        for variable in self.extract.builtin_variables:
            if variable.declared and (attribute := builtin_attribute(variable.declared)):
                found.append((variable, attribute, variable.declared.type))
        return found


@dataclass(frozen=True, eq=False)
class StageFunction:
    """A vertex or fragment function."""

    name: str
    stage: str
    compilation: Compilation
    unit: Unit
    symbol: str
    own_constants: tuple[Constant, ...] = ()

    @property
    def constants(self) -> tuple[Constant, ...]:
        """Its own function constants, and the library's for the rest."""
        shared = (each for each in self.compilation.constants if each not in self.own_constants)
        return (*shared, *self.own_constants)

    def parameters(self) -> list[Declared | None]:
        """None stands for one that its function constants remove."""
        definition = self.compilation.definition(self.name, self.unit, self.symbol)
        specialised = Specialisation(definition, self.constants)
        specialised.require_constants(in_body=False)  # only a draw's kernel defines all that the body calls
        return specialised.parameters


class Compilation:
    """Files compiled one by one and linked, as Xcode does."""

    def __init__(self, sources: Sequence[Source], options: Options) -> None:
        self.sources, self.options = sources, options
        self.constants: tuple[Constant, ...] = ()  # the library's values, set before any entry is made
        translators, texts = zip(*_compile_all(sources, options), strict=True)
        self._key = _digest(*texts)
        self._units = [Unit(text) for text in texts]
        self._translators: Sequence[Translator] = translators
        # Which file a unit was compiled from. A file has another unit for each kernel built on demand.
        self._files = weakref.WeakKeyDictionary({unit: number for number, unit in enumerate(self._units)})
        self._entries: dict[str, Entry] = {}
        self._generated = BoundedDict[Hashable, Entry](_MAX_GENERATED)
        self._homes: dict[str, tuple[Unit, str | None]] = {}  # an instance of a template has no symbol yet
        self.refused: dict[str, str] = {}  # the error of each entry point that needs what is not supported
        self.stage_functions: dict[str, StageFunction] = {}
        for unit in self._units:
            self._list_entry_points(unit)
        self.kernels = tuple(self._homes)

    def _list_entry_points(self, unit: Unit) -> None:
        for symbol, _ in unit.entry_points("kernel"):
            self._add_kernel(unit.host_name(symbol), unit, symbol)
        for name in unit.manifest.instances:
            self._add_kernel(name, unit, None)
        for symbol, stage in unit.entry_points("vertex", "fragment"):
            name = unit.host_name(symbol)
            self.stage_functions[name] = StageFunction(name, stage, self, unit, symbol)
        for symbol, stage in unit.entry_points(*_REFUSED_STAGES):
            name, where = unit.host_name(symbol), unit.describe(symbol)[1]
            self.refused[name] = (
                f"{where}: error: '{name}' belongs to {_REFUSED_STAGES[stage]}, which Metalloid does not support"
            )
        for name, (stage, error) in unit.manifest.refused.items():
            self.refused[name] = error
            if stage == "kernel":
                self._homes.setdefault(name, (unit, None))

    def _add_kernel(self, name: str, unit: Unit, symbol: str | None) -> None:
        if name in self._homes:
            raise CompileError(
                f"{self._place(unit, symbol)}: error: kernel '{name}' is already defined at "
                f"{self._place(*self._homes[name])}.\nRename one of them, or load the files as separate libraries."
            )
        self._homes[name] = unit, symbol

    def _place(self, unit: Unit, symbol: str | None) -> str:
        return str(unit.describe(symbol)[1]) if symbol else self.sources[self._files[unit]].name

    @cached_property
    def declared_constants(self) -> tuple[Constant, ...]:
        declarations = (each for unit in self._units for each in unit.function_constants.values())
        return tuple(dict.fromkeys(map(declared_constant, declarations)))

    def entry(self, name: str) -> Entry:
        if name in self.refused:
            raise CompileError(self.refused[name])
        if name not in self._entries:
            unit, symbol = self._homes[name]
            if symbol is None:
                definition = self._compile_kernel(unit, self._translators[self._files[unit]], name)
            else:
                definition = self.definition(name, unit, symbol)
            self._entries.setdefault(name, Entry(self, definition, self.constants))
        return self._entries[name]

    def definition(self, name: str, unit: Unit, symbol: str) -> Definition:
        return Definition(name, self._units, unit, symbol, self._key)

    def generated_entry(
        self, beside: Unit, text: str, name: str, constants: Sequence[Constant] | None = None
    ) -> Entry:
        """Compiles a file again with `text`, which is Metal with no macros, at its end.

        `name` is a kernel in the text. It gets the library's function constants unless others are given.
        """
        constants = self.constants if constants is None else constants
        key = self._files[beside], text, name, tuple((each.index, each.data) for each in constants)
        if entry := self._generated.get(key):
            return entry
        translator = self._translators[self._files[beside]].with_appendix(text)
        entry = Entry(self, replace(self._compile_kernel(beside, translator, name), appendix=text), constants)
        entry = self._generated[key] = self._generated.get(key, entry)  # another thread may have been quicker
        return entry

    def files_for(self, home: Unit) -> tuple[int, ...]:
        """The numbers of the unit's file and then of those that it must be linked with."""
        found = {self._files[home]: home}
        pending = [home] if len(self._units) > 1 else []
        while pending:
            unit = pending.pop()
            for number, other in enumerate(self._units):
                if number not in found and takes_from(unit, other):
                    found[number] = other
                    pending.append(other)
        return tuple(found)

    @property
    def units(self) -> Sequence[Unit]:
        """One for each file, without its template kernels."""
        return self._units

    def preprocessed(self, file: int) -> str:
        return self._translators[file].preprocessed

    def constants_of(self, file: int) -> list[Constant]:
        return [declared_constant(each) for each in self._units[file].function_constants.values()]

    def same_file(self, unit: Unit, other: Unit) -> bool:
        return self._files[unit] == self._files[other]

    def _compile_kernel(self, beside: Unit, translator: Translator, name: str) -> Definition:
        ir = translator.ir(name)
        home, units = Unit(ir), self._units.copy()
        if name in home.manifest.refused:
            raise CompileError(home.manifest.refused[name][1])
        self._files[home] = number = self._files[beside]
        units[number] = home
        for symbol, attributes in home.attributes.items():
            is_entry_point = symbol in home.module.functions and attributes.keys() - {FOR_THREAD}
            if is_entry_point and home.host_name(symbol) == name:
                return Definition(name, units, home, symbol, _digest(self._key, ir))
        raise CompileError(
            f"{self.sources[number].name}: error: '{name}' instantiates a template that this file does not "
            "define.\nInclude the template's definition before it."
        )

    @cached_property
    def structs(self) -> dict[str, Struct]:
        return {name: struct for unit in self._units for name, struct in unit.debug.named_structs()}


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


def _compile_all(sources: Sequence[Source], options: Options) -> list[tuple[Translator, str]]:
    def compile_one(source: Source) -> tuple[Translator, str]:
        translator = Translator(preprocess(source, options), source, options)
        return translator, translator.ir()

    if len(sources) == 1:
        return [compile_one(sources[0])]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(compile_one, sources))
