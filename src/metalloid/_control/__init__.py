"""From what was recorded to what a back end replays, where flags and Counters steer the work.

    recorded.py → stretches.py (with counting.py and moving.py) → program.py

A recording is cut into *stretches*, in each of which every Counter moves in a way that is known beforehand. A back end
replays a stretch, with the conditions in it, as often as it is told or until a flag is set. The host follows the rest.
"""
