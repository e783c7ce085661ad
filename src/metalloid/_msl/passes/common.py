"""The runs of passes that every target's pipeline is made with, and the reasons for their order."""

from metalloid._msl.ir.lines import drop_lines

from .fused_adds import settle_fused_adds
from .held_formats import pin_held_formats
from .hoist_shuffles import flatten_branches_around_shuffles, hoist_shuffles
from .localise_variables import localise_variables
from .loop_convergence import release_rounds
from .pin import pin_known_bytes
from .pipeline import Pass
from .rendezvous import number_rendezvous
from .thread import ThreadBuild, answer_library_calls, llvm_passes, simplify, wrap_as_thread


def drop_source_lines(build: ThreadBuild) -> None:
    if not build.keeps_lines:
        drop_lines(build.module)


def inlining(tidy: str) -> tuple[Pass[ThreadBuild], ...]:
    """From a kernel to one function that runs a thread. `tidy` is the LLVM pass that cleans up after inlining."""
    return (
        wrap_as_thread,
        settle_fused_adds,  # before inlining makes any operand a constant
        llvm_passes("always_inliner", "global_dead_code_eliminate", "sroa", tidy),
        # These need all of the kernel in the one function that knows the thread.
        localise_variables,
        answer_library_calls,
        pin_held_formats,
    )


SIMPLIFYING: tuple[Pass[ThreadBuild], ...] = (
    pin_known_bytes,  # first, so that all the rest sees constants
    flatten_branches_around_shuffles,
    hoist_shuffles,  # before LLVM nests `if (lane >= 2)` inside an earlier `if (lane >= 1)`
    simplify,
)

NUMBERING: tuple[Pass[ThreadBuild], ...] = (
    hoist_shuffles,  # again, for those that unrolling has brought out of their loops
    number_rendezvous,  # after simplifying, which may copy or delete them
    release_rounds,  # only now: the numbers keep what its edges stood for
)
