"""The pipeline that every kernel takes before any target's. Its result is what `inspect --emit ir` prints."""

from .arithmetic import define_integer_arithmetic
from .initialisers import bake_initialisers
from .limits import enforce_limits
from .loop_convergence import hold_in_rounds
from .pipeline import KernelBuild, Pass

# These also run where function constants are still unset, since LLVM is then asked which of them matter.
AFTER_EXTRACTION: tuple[Pass[KernelBuild], ...] = (
    define_integer_arithmetic,  # before LLVM sees any of it
    enforce_limits,  # likewise, and on the code as LLVM would get it
)

ONCE_SPECIALISED: tuple[Pass[KernelBuild], ...] = (
    bake_initialisers,  # which may read function constants
    hold_in_rounds,  # while the blocks are still in the order of the source
)
