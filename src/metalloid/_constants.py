"""Checks the values that a user gives for function constants, and packs them as the library declares them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ._arguments.packing import Slot, packer_for
from ._arguments.wording import Mismatch, describe, suggestion
from ._errors import ArgumentError
from ._msl.reflect.constants import Constant

_MAX_LISTED = 20


def pack_constants(declared: Sequence[Constant], values: Mapping[Any, Any]) -> tuple[Constant, ...]:
    """A key is a name or an index. Files of one library may each declare it, and all get the value."""
    if not isinstance(values, Mapping):
        raise ArgumentError(f'constants= is {describe(values)}. Pass a dict, such as {{"radius": 2}}.')
    packed: dict[Constant, Constant] = {}
    for key, value in values.items():
        matches = [each for each in declared if key in (each.name, each.index) and not isinstance(key, bool)]
        if not matches:
            raise _unknown(key, declared)
        for constant in matches:
            if constant in packed:
                raise ArgumentError(
                    f"The function constant '{constant.name}' is given by its name and by its index, "
                    f"{constant.index}. Pass it once."
                )
            packed[constant] = _packed(constant, value)
    return tuple(packed.values())


def _unknown(key: object, declared: Sequence[Constant]) -> ArgumentError:
    labels = [f"'{constant.name}' ({constant.index})" for constant in declared]
    more = " and more" if len(labels) > _MAX_LISTED else ""
    listing = f"It has {', '.join(labels[:_MAX_LISTED])}{more}." if labels else "It has none."
    hint = suggestion(key, [constant.name for constant in declared])
    return ArgumentError(f"The library has no function constant {key!r}. {hint}{listing}")


def _packed(constant: Constant, value: Any) -> Constant:
    live: list[Slot] = []
    try:
        data = packer_for(constant.type).pack(value, live)
        if live:
            raise Mismatch(
                "is a Variable or a Counter", "It is fixed when the kernel is built: pass a value."
            )
    except Mismatch as mismatch:
        raise ArgumentError(
            f"The function constant '{constant.name}{''.join(mismatch.path)}' {mismatch.problem}, but "
            f"{constant.position} declares it '{constant.type}'.\n"
            + mismatch.fix.replace("{name}", constant.name)
        ) from None
    return replace(constant, data=data)
