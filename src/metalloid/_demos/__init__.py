"""Worked examples. Each is a .metal file and a .py file that uses only the public interface."""

from . import grayscale, heat, latency, plasma, solve, sort, waves

DEMOS = {each.DEMO.name: each.DEMO for each in (latency, sort, heat, waves, solve, plasma, grayscale)}
