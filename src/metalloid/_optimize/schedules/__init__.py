"""The ways in which tasks can share launches. Each module finds how many from a given one on its way can take.

tiles.py        no thread depends on one of another tile
one_group.py    so few threads that one group runs them all, whatever they touch
overlapped.py   a stencil on a GPU: tiles on the chip, which redo their neighbours' work at the rim
wavefront.py    a stencil in place: each slab goes through several steps while it is in the cache
"""
