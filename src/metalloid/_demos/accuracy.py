"""The errors that chapter 8 of the specification allows a GPU. The demos and the self-test derive theirs from these."""

import numpy as np
from numpy.typing import NDArray

# Of one operation on floats, relative to its result. It is a whole ulp, since a GPU may round toward zero (8.2).
ROUNDING = 2.0**-23
# An 8-bit texel is converted to or from "single- or half-precision" (8.7.1), and below 1 a half's ulp is this.
_HALF_ULP = 2.0**-11
TEXEL_READ = 1.5 * _HALF_ULP
TEXEL_WRITE = 0.5 / 255 + _HALF_ULP  # to the nearest level, where a tie may fall either way


def ulps(count: float | tuple[float, ...], exact: NDArray[np.float64]) -> NDArray[np.float64]:
    """So many units in the last place of a float, as table 8.1 gives a function's error."""
    return np.asarray(np.multiply(count, np.spacing(np.abs(exact).astype(np.float32))), np.float64)
