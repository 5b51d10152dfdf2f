"""Lays a run's metrics out as line charts. The template draws them as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from drillyard.view.run import Run

WIDTH, HEIGHT = 320, 130
_MAX_POINTS = 300
_ROUNDING = 1e-6  # GRPO's loss is zero but for this, which is no curve to show
# Title: the journal, the key in its lines, and the phase of the episodes behind a point.
_CHARTS = {
    "Pass rate, training": ("metrics", "pass_rate", "train"),
    "Pass rate, held out": ("evaluations", "pass_rate", "eval"),
    "Mean reward": ("metrics", "reward_mean", "train"),
    "Entropy": ("metrics", "entropy", "train"),
    "Loss": ("metrics", "loss", "train"),
    "Gradient norm": ("metrics", "grad_norm", "train"),
    "Groups that all fail": ("metrics", "all_fail_share", "train"),
    "Groups that all pass": ("metrics", "all_pass_share", "train"),
    "Groups with a fault": ("metrics", "faulted_share", "train"),
    "Clipped tokens": ("metrics", "clip_share", "train"),
    "KL to the reference": ("metrics", "kl", "train"),
    "Value loss": ("metrics", "value_loss", "train"),
    "Seconds a step": ("metrics", "seconds", "train"),
}


@dataclass(frozen=True)
class Point:
    step: int
    value: float
    x: float
    y: float


@dataclass(frozen=True)
class Chart:
    title: str
    phase: str
    low: float
    high: float
    last_step: int
    lines: Mapping[Run, Sequence[Point]]


def charts_of(runs: Sequence[Run]) -> list[Chart]:
    journals = {name: [run.journal(name) for run in runs] for name in ("metrics", "evaluations")}
    last_step = max([1, *(line["step"] for journal in journals["metrics"] for line in journal)])
    charts = []
    for title, (name, key, phase) in _CHARTS.items():
        series = [
            [(line["step"], line[key]) for line in journal if line.get(key) is not None and math.isfinite(line[key])]
            for journal in journals[name]
        ]
        values = [value for points in series for _, value in points]
        if not values or (key != "pass_rate" and max(map(abs, values)) < _ROUNDING):
            continue
        low, high = min(0, *values), 1 if key.endswith(("_rate", "_share")) else max(0, *values)
        lines = {
            run: [
                Point(step, value, round(WIDTH * step / last_step, 1), round(HEIGHT * (high - value) / (high - low), 1))
                for step, value in thinned(points)
            ]
            for run, points in zip(runs, series, strict=True)
            if points
        }
        charts.append(Chart(title, phase, low, high, last_step, lines))
    return charts


def thinned(points: Sequence[tuple[int, float]]) -> Sequence[tuple[int, float]]:
    """The two ends, and the lowest and highest point of each stretch between them, so that no dip or spike is lost."""
    if len(points) <= _MAX_POINTS:
        return points
    size = math.ceil(len(points) / (_MAX_POINTS // 2 - 1))
    stretches = (range(start, min(start + size, len(points))) for start in range(0, len(points), size))
    kept = {pick(stretch, key=lambda at: points[at][1]) for stretch in stretches for pick in (min, max)}
    return [points[at] for at in sorted({0, len(points) - 1, *kept})]
