"""`Function`: a library's vertex or fragment function, which keeps the pipelines that draws have made with it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from ._arguments.binding import Binder, Call, binder_for
from ._arguments.names import in_order
from ._arguments.wording import ParameterSite, describe
from ._backends.commands import Binding
from ._constants import pack_constants
from ._errors import ArgumentError
from ._kernel import Parameter
from ._msl.reflect.constants import fingerprint
from ._util import BoundedDict

if TYPE_CHECKING:
    from ._device import Device
    from ._msl.compiler import StageFunction
    from ._msl.draw.interface import Stage
    from ._msl.draw.kernels import Pipeline

_MAX_SPECIALISATIONS = 64


class Function:
    """A vertex or fragment function, for `dev.draw`."""

    __module__ = "metalloid"

    def __init__(self, device: Device, function: StageFunction) -> None:
        self._device = device
        self._function = function
        self._pipelines: WeakKeyDictionary[Function, Pipeline] = WeakKeyDictionary()  # by vertex function
        self._specialisations = BoundedDict[str, Function](_MAX_SPECIALISATIONS)

    @property
    def name(self) -> str:
        return self._function.name

    @property
    def stage(self) -> str:
        """Either "vertex" or "fragment"."""
        return self._function.stage

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The arguments that a draw gives it, in order."""
        return tuple(
            Parameter(each.name, str(each.type), each.kind, each.index)
            for each in self._interface.signature.parameters
        )

    def specialize(self, /, **constants: Any) -> Function:
        """A function with these function constants set, beside those that this one has."""
        function = self._function
        packed = pack_constants(function.compilation.declared_constants, constants)
        key = fingerprint(packed)
        specialised = self._specialisations.get(key)
        if specialised is None:
            kept = (constant for constant in function.own_constants if constant not in packed)
            specialised = Function(self._device, replace(function, own_constants=(*kept, *packed)))
            self._specialisations[key] = specialised
        return specialised

    def __call__(self, /, *arguments: Any, **by_name: Any) -> None:
        raise ArgumentError(
            f"{self.name}(): it is a {self.stage} function, which cannot be dispatched as a kernel can.\n"
            "Pass it to dev.draw(vertex, fragment, target=..., vertices=...)."
        )

    def __repr__(self) -> str:
        return f"<Function {self.stage} {self.name} on {self._device.name}>"

    @cached_property
    def _interface(self) -> Stage:
        from ._msl.draw.interface import read_stage

        return read_stage(self._function)

    @cached_property
    def _binders(self) -> list[Binder]:
        signature = self._interface.signature
        return [binder_for(self._device, ParameterSite(signature, each)) for each in signature.parameters]

    def _pipeline_after(self, vertex: Function) -> Pipeline:
        if vertex not in self._pipelines:
            from ._msl.draw.kernels import Pipeline

            self._pipelines.setdefault(vertex, Pipeline(vertex._interface, self._interface))
        return self._pipelines[vertex]

    def _bind(self, arguments: object, call: Call) -> tuple[Binding, ...]:
        signature = self._interface.signature
        names = tuple(parameter.name for parameter in signature.parameters)
        if isinstance(arguments, Mapping):
            values = in_order(signature, names, (), dict(arguments))
        elif isinstance(arguments, tuple | list):
            values = in_order(signature, names, tuple(arguments), {})
        else:
            raise ArgumentError(
                f"draw(): {self.stage}_args= is {describe(arguments)}. Pass a list of the arguments of "
                f"'{self.name}', even if there is only one, or a dict of them by name."
            )
        return call.bind(self._binders, values)
