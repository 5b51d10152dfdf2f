"""Credit assignment, as pure functions of rewards."""

import math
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


def turn_advantages(group: Sequence[Sequence[float]]) -> list[list[float]]:
    """GRPO on the returns of each episode's turns. The mean and deviation give every episode the same weight.

    So when all of an episode's turns have one return, each gets what `group_advantages` gives the episode. Episodes
    whose first returns are all equal tell us nothing, and get 0.
    """
    if not any(group_advantages([turns[0] for turns in group])):
        return [[0.0] * len(turns) for turns in group]
    mean = fmean(map(fmean, group))
    deviation = math.sqrt(fmean(fmean((value - mean) ** 2 for value in turns) for turns in group))
    return [[(value - mean) / deviation for value in turns] for turns in group]


def gae(
    rewards: Sequence[float], turns: Sequence[int], values: Sequence[float], gamma: float, lam: float
) -> list[float]:
    """Generalised advantage estimates for an episode's sampled tokens, given each one's turn and value.

    `rewards` are by turn, and arrive with a turn's last token. `gamma` applies between turns only, so that a long reply
    is not discounted more than a short one. An episode is graded however it stops, so nothing follows its last token.
    """
    advantages: list[float] = []
    advantage = next_value = 0.0
    next_turn = None
    for turn, value in zip(reversed(turns), reversed(values), strict=True):
        reward, discount = (0.0, 1.0) if turn == next_turn else (rewards[turn], gamma)
        advantage = reward + discount * next_value - value + discount * lam * advantage
        advantages.append(advantage)
        next_turn, next_value = turn, value
    return advantages[::-1]
