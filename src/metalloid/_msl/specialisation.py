"""Specialises an entry point for the values of its function constants: its attributes, its parameters and its code.

This works on the IR, so new values need no new run of the front end.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from .ir.module import Module
from .passes import function_constants
from .passes.extract import Extract, extract_kernel
from .passes.kernel import AFTER_EXTRACTION, ONCE_SPECIALISED
from .passes.pipeline import KernelBuild, run_pipeline
from .reflect.annotations import Attributes, Declared, Unit
from .reflect.constants import Constant, declared_constant, fingerprint, unset_error, value_of
from .reflect.kernels import refusal
from .toolchain import cache

_GATE = "function_constant"


@dataclass(frozen=True, eq=False)
class Definition:
    """Where an entry point's code is."""

    name: str
    units: Sequence[Unit]
    home: Unit
    symbol: str
    library_key: str  # covers the code of all the units
    appendix: str = ""  # generated source that follows the user's file, if the entry point is in that


class Specialisation:
    """An unset constant is no error until `require_constants`, so that a kernel can be specialised later."""

    def __init__(self, definition: Definition, constants: Sequence[Constant]) -> None:
        self._definition, self._constants = definition, constants
        self.key = f"{definition.library_key}:{definition.symbol}:{fingerprint(constants)}"
        self._unset_in_signature: list[str] = []
        home, symbol = definition.home, definition.symbol
        self.attributes = self._resolved(home.attributes[symbol]) or {}
        # None stands for a parameter that a function constant removes.
        self.parameters = [self._parameter(declared) for declared in home.parameters(symbol)]

    @cached_property
    def extract(self) -> Extract:
        return self._extract(self._definition.symbol)

    def require_constants(self, *, in_body: bool = True) -> None:
        if unset := self._unset_in_signature + (self._unset_in_body if in_body else []):
            declarations = (
                each for unit in self._definition.units for each in unit.function_constants.values()
            )
            missing = [declared_constant(declared) for declared in declarations if declared.name in unset]
            raise unset_error(self._definition.name, set(missing).difference(self._constants))

    @cached_property
    def _unset_in_body(self) -> list[str]:
        if not any(unit.function_constants for unit in self._definition.units):
            return []
        return list(self._remembered("body", lambda: _unset_names(self.extract)))

    def _extract(self, symbol: str) -> Extract:
        definition = self._definition
        extract = extract_kernel(
            definition.units, definition.home, symbol, partial(value_of, self._constants)
        )
        build = self._build(extract, extract.module, symbol)
        extract.module = run_pipeline("extracted", AFTER_EXTRACTION, build).module
        return extract

    def ir(self) -> str:
        """Of the kernel, whose constants must be set."""
        build = self._build(self.extract, self.extract.module.copy(), self._definition.symbol)
        return str(run_pipeline("specialised", ONCE_SPECIALISED, build).module)

    def _build(self, extract: Extract, module: Module, symbol: str) -> KernelBuild:
        return KernelBuild(
            name=self._definition.name,
            module=module,
            where=str(self._definition.home.describe(symbol)[1]),
            shared={variable.symbol for variable in extract.threadgroup_variables},
            loop_ends=extract.loop_ends,
        )

    def _parameter(self, declared: Declared) -> Declared | None:
        attributes = self._resolved(declared.attributes)
        return None if attributes is None else replace(declared, attributes=attributes)

    def _resolved(self, attributes: Attributes) -> Attributes | None:
        """With integers for the arguments that are functions. None if what has them is absent."""
        resolved: Attributes = {}
        for name in sorted(attributes, key=lambda name: name != _GATE):
            values = attributes[name]
            if values and str(values[0]) in self._definition.home.module.functions and name != "host_name":
                value = self._evaluate(str(values[0]))
                if value is None:
                    return None
                values = [value]
            if name != _GATE:
                resolved[name] = values
            elif not values[0]:
                return None
        return resolved

    def _evaluate(self, getter: str) -> int | None:
        """None if it needs a constant that has no value."""

        def compute() -> tuple[list[str], int | None]:
            extract = self._extract(getter)
            return _unset_names(extract), function_constants.returned_integer(extract)

        unset, value = self._remembered(getter, compute)
        self._unset_in_signature += unset
        if value is None and not unset:
            raise refusal(
                self._definition.home.describe(getter)[1],
                f"an attribute of '{self._definition.name}' has an argument that is not a constant",
                "Compute it from function constants and literals only",
            )
        return None if unset else int(value)

    def _remembered(self, what: str, compute: Callable[[], object]) -> Any:
        """Folding needs LLVM, which a warm start must not load."""
        return cache.cached_json("folded", [self.key, what], compute)


def _unset_names(extract: Extract) -> list[str]:
    symbols = function_constants.unset_constants_read(extract)
    return [extract.unset_constants[symbol].name or "" for symbol in symbols]
