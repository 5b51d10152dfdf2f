"""Credit assignment, as pure functions of rewards."""

from collections.abc import Sequence
from statistics import fmean, pstdev

from drillyard.core.records import Episode

TOLERANCE = 1e-6


def turn_rewards(episode: Episode) -> list[float]:
    """r_t for each turn of a graded episode. The last turn also gets whatever the grade adds to its steps' rewards."""
    assert episode.grade, "a fault has no reward"
    earlier = [turn.step.reward for turn in episode.turns[:-1]]
    return [*earlier, episode.grade.reward - sum(earlier)] if episode.turns else []


def returns(rewards: Sequence[float], gamma: float) -> list[float]:
    """G_t = r_t + gamma * G_(t+1)."""
    total = 0.0
    return [total := reward + gamma * total for reward in reversed(rewards)][::-1]


def group_advantages(rewards: Sequence[float | None]) -> list[float]:
    """GRPO: each reward's distance from its group's mean, in standard deviations.

    A fault (None) gets 0 and does not move the mean. Rewards that are equal within TOLERANCE all get 0.
    """
    graded = [reward for reward in rewards if reward is not None]
    if not graded or max(graded) - min(graded) <= TOLERANCE:
        return [0.0] * len(rewards)
    mean, deviation = fmean(graded), pstdev(graded)
    return [0.0 if reward is None else (reward - mean) / deviation for reward in rewards]
