"""Makes a merged launch into one kernel in LLVM IR, which any back end of ours can build as it does a user's.

code.py         writes IR
kernel.py       the kernel's arguments, and calls of the user's kernels from it
members.py      a user's kernel as a function that can be so called
addresses.py    sends a member's accesses to a tile on the chip
groups.py       the bodies for tiles of threads and for one group
stencils.py     the body for overlapping tiles
"""
