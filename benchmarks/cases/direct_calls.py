"""The direct calls of `metalloid demo heat`, once warm, against their replay."""

import numpy as np
from harness import Contestant, Row, benchmark, race

import metalloid as mt
from metalloid._demos import heat

SIDE, STEPS = 256, 200


@benchmark("cpu", "direct-heat")
def direct_heat(settings):
    dev, (start, decay) = mt.device(settings.device), heat.standing_wave(SIDE, STEPS)
    step, u, v = dev.load(heat.SOURCE).heat_step, dev.array(start), dev.array(start)

    def calls():
        for _ in range(STEPS // 2):
            step(u, v, SIDE, heat.RATE, threads=(SIDE, SIDE))
            step(v, u, SIDE, heat.RATE, threads=(SIDE, SIDE))

    with dev.record() as graph:
        calls()
    for _ in range(100):
        calls()
    contestants = [
        Contestant(name, lambda: u.write(start), run, lambda: u.numpy() + 2)  # so that no value is near 0
        for name, run in (("direct", calls), ("replay", graph.run))
    ]
    times = race(settings, contestants, decay * start.astype(np.float64) + 2, heat.tolerance(STEPS))
    yield Row("heat demo, direct calls", times["direct"], "replay", times["replay"], 1 / 1.5)
