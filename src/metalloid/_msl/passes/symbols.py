"""The names by which a kernel's IR, our library (include/) and the back ends' glue call each other."""

KERNEL = "__mt_kernel"  # the user's kernel, once extracted
INITIALISER = "__mt_initialise"  # computes the program-scope constants that clang could not
THREAD = "__mt_thread"  # see thread.py
READ_GRID = "__mt_read_grid"

BUILTIN_PREFIX = "__mt_builtin_"  # then the attribute, such as thread_position_in_grid
POSITION = f"{BUILTIN_PREFIX}thread_position_in_grid"
# These two give back the address that they are given, and tell a back end something about it.
BUFFER = f"{BUILTIN_PREFIX}buffer"
UNCHANGING = f"{BUILTIN_PREFIX}unchanging"

FORMAT = "__mt_format"
LANE = "__mt_lane"
ASSERT_FAILED = "__mt_assert_failed"
LOG_BEGIN, LOG_VALUE, LOG_END = "__mt_log_begin", "__mt_log_value", "__mt_log_end"

BARRIER_CALL, SIMD_BARRIER_CALL, SIMD_CALL = "__mt_barrier", "__mt_simd_barrier", "__mt_simd"
SIMD_SYNC_CALLS = (SIMD_BARRIER_CALL, SIMD_CALL)
RENDEZVOUS = "__mt_rendezvous"  # stands for all three once rendezvous.py has numbered them

# The kinds of rendezvous: the low bits of an operation.
BARRIER, JOIN, SHUFFLE, BALLOT, REDUCE, EXCLUSIVE, INCLUSIVE, MATRIX = range(8)
KIND_MASK = 0xF
