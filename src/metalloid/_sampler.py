"""`Sampler`: the filters and address modes for a texture, chosen from Python and checked by Metal's rules."""

from collections.abc import Mapping
from typing import Any, get_args

from ._arguments.wording import describe, quoted, suggestion
from ._backends.commands import AddressMode, BorderColour, Filter, Sampling
from ._errors import ArgumentError

_AXES = ("s_address", "t_address", "r_address")
_CHOICES: dict[str, tuple[str, ...]] = {
    "coord": ("normalized", "pixel"),
    **dict.fromkeys(("filter", "mag_filter", "min_filter"), get_args(Filter)),
    **dict.fromkeys(("address", *_AXES), get_args(AddressMode)),
    "border_color": get_args(BorderColour),
}


class Sampler:
    """An argument for a `sampler` parameter. Make one with `dev.sampler`."""

    __module__ = "metalloid"
    __slots__ = ("_sampling",)

    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling

    def __repr__(self) -> str:
        sampling = self._sampling
        return (
            f"<Sampler coord={sampling.coord} mag_filter={sampling.mag_filter} "
            f"min_filter={sampling.min_filter} address={','.join(sampling.address)} "
            f"border_color={sampling.border_color}>"
        )


def make_sampler(options: Mapping[str, Any]) -> Sampler:
    """An option that is None follows `filter` or `address`."""
    for name, value in options.items():
        if name not in _CHOICES:
            raise ArgumentError(
                f"sampler(): there is no option '{name}'. {suggestion(name, _CHOICES)}The options are "
                f"{quoted(_CHOICES)}; mipmaps and depth comparison are not supported."
            )
        may_follow = value is None and name.endswith(("_filter", "_address"))
        if not may_follow and not (isinstance(value, str) and value in _CHOICES[name]):
            raise ArgumentError(
                f"sampler(): {name} is {describe(value)}. {suggestion(value, _CHOICES[name])}"
                f"Pass one of {quoted(_CHOICES[name])}."
            )
    s, t, r = (options[axis] or options["address"] for axis in _AXES)
    magnify, minify = (options[name] or options["filter"] for name in ("mag_filter", "min_filter"))
    if options["coord"] == "pixel" and (
        magnify != minify or not all(mode.startswith("clamp") for mode in (s, t, r))
    ):
        raise ArgumentError(
            'sampler(): with coord="pixel", Metal allows only one filter, and only the address modes that '
            'begin with "clamp". Use coord="normalized", and divide by the size in the kernel.'
        )
    return Sampler(Sampling((s, t, r), magnify, minify, options["coord"], options["border_color"]))
