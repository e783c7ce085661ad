"""The IR passes that more than one target runs, and what runs them. Start at kernel.py, and then common.py.

The pipelines       pipeline.py runs one. kernel.py is the one that every kernel takes first, and common.py has
                    the runs of passes that the targets' are made with
Cutting out         extract.py, initialisers.py, function_constants.py, limits.py
Metal's meaning     arithmetic.py, fused_adds.py, hand_overs.py
One thread          thread.py, localise_variables.py, kept_lines.py
Threads that meet   rendezvous.py, loop_convergence.py, hoist_shuffles.py
Speed               pin.py, held_formats.py, unroll.py, privatize_atomics.py
Facts, no edits     parameter_uses.py, uniformity.py, symbols.py
"""
