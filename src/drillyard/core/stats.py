"""The estimates that a report gives."""

import math
from collections.abc import Sequence

_Z = 1.959964  # 95%


def pass_at_k(n: int, c: int, k: int) -> float:
    """The chance that one of k attempts passes, estimated without bias from c passes in n >= k attempts."""
    return 1 - math.comb(n - c, k) / math.comb(n, k)


def interval(rates: Sequence[float]) -> tuple[float, float]:
    """A 95% Wilson interval for the mean of per-task rates, with the task as the unit.

    Attempts at one task are not independent, so they do not count as further trials. A rate between 0 and 1 varies
    less than a coin with the same mean, so with several attempts the interval errs on the wide side.
    """
    n, mean = len(rates), sum(rates) / len(rates)
    centre = (mean + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * math.sqrt(max(0, mean * (1 - mean)) / n + _Z**2 / (4 * n * n)) / (1 + _Z**2 / n)
    return max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))


def paired_interval(differences: Sequence[float], more_variance: float = 0) -> tuple[float, float]:
    """A 95% interval for the mean of per-task differences between two rates, with the task as the unit.

    It is Agresti and Min's for matched pairs: the normal interval after two imagined tasks are added, a half that was
    gained, a half that was lost and one that did not change. So it has a width even when a few tasks all agree.
    """
    n, mean = len(differences) + 2, math.fsum(differences) / len(differences)
    centre = math.fsum(differences) / n
    half = _Z * math.sqrt(((math.fsum(d * d for d in differences) + 1) / n - centre**2) / n + more_variance)
    return max(-1.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))
