"""From a step's episodes to the learner's rows: what each sampled token earned, and how much it counts.

Credit is worked out over a whole episode and only then spread over its samples, so it cannot depend on how they split.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean

from drillyard.core.records import Episode
from drillyard.train.advantages import gae, group_advantages, returns, turn_advantages, turn_rewards
from drillyard.train.samples import Sample, samples_of
from drillyard.train.settings import TrainSettings


@dataclass(frozen=True)
class LossRow:
    """A sample in a batch. Each sequence has an entry for each of the sample's `positions`."""

    sample: Sample
    episode: int
    """Its episode's index in the batch."""
    weight: float
    """The weight of each of the sample's tokens in the loss."""
    advantages: Sequence[float] | None = None
    """None makes it a demonstration, to be imitated."""
    returns: Sequence[float] = ()
    """G_t of the token's turn. Under PPO, the critic's target."""
    old_logprobs: Sequence[float] = ()
    old_values: Sequence[float] = ()
    reference_logprobs: Sequence[float] = ()


class Batch:
    """The graded episodes of a step. Faults are left out here, so nothing later can count them."""

    def __init__(self, groups: Sequence[Sequence[Episode]], settings: TrainSettings, seed: int = 0) -> None:
        self.settings = settings
        self.places = [(g, a) for g, group in enumerate(groups) for a, e in enumerate(group) if e.grade and e.turns]
        """The group and attempt of each episode."""
        self.episodes = [groups[group][attempt] for group, attempt in self.places]
        self.rewards = [turn_rewards(episode) for episode in self.episodes]
        if settings.shuffle_rewards:
            totals = Random(seed).sample([sum(rewards) for rewards in self.rewards], len(self.rewards))
            self.rewards = [[0.0] * (len(own) - 1) + [total] for own, total in zip(self.rewards, totals, strict=True)]
        self.returns = [returns(rewards, settings.gamma) for rewards in self.rewards]

    def rows(self, demonstrations: Sequence[Episode] = (), *, merge: bool = True) -> list[LossRow]:
        """The rows, with GRPO's advantages. PPO replaces those through `with_gae`, once it has the critic's values."""
        settings = self.settings
        samples = [samples_of(episode, merge=merge and not settings.per_turn) for episode in self.episodes]
        shown = [samples_of(episode) for episode in demonstrations]
        weights = token_weights([*samples, *shown], settings.reduction)
        rows = []
        for index, advantages in enumerate(self._group_advantages()):
            for sample in samples[index]:
                credit = [advantages[turn] for turn in sample.turns]
                rows.append(
                    LossRow(sample, index, weights[index], credit, [self.returns[index][t] for t in sample.turns])
                )
        for index, own in enumerate(shown, len(samples)):
            rows += [LossRow(sample, index, weights[index] * settings.guide_weight) for sample in own]
        return rows

    def with_gae(self, rows: Sequence[LossRow]) -> list[LossRow]:
        """Advantages from each row's `old_values`, whitened over the batch's tokens, and the critic's targets."""
        by_episode: defaultdict[int, list[LossRow]] = defaultdict(list)
        for row in rows:
            if row.advantages is not None:
                by_episode[row.episode].append(row)
        estimates: list[tuple[LossRow, list[float]]] = []
        for index, own in by_episode.items():
            turns = [turn for row in own for turn in row.sample.turns]
            values = [value for row in own for value in row.old_values]
            stream = iter(gae(self.rewards[index], turns, values, self.settings.gamma, self.settings.gae_lambda))
            estimates += [(row, [next(stream) for _ in row.sample.turns]) for row in own]
        every = [advantage for _, own_advantages in estimates for advantage in own_advantages] or [0.0]
        mean = fmean(every)
        deviation = math.sqrt(fmean((advantage - mean) ** 2 for advantage in every) + 1e-8)
        return [
            dataclasses.replace(
                row,
                advantages=[(advantage - mean) / deviation for advantage in advantages],
                returns=[advantage + value for advantage, value in zip(advantages, row.old_values, strict=True)],
            )
            for row, advantages in estimates
        ] + [row for row in rows if row.advantages is None]

    def _group_advantages(self) -> list[list[float]]:
        groups: defaultdict[int, list[list[float]]] = defaultdict(list)
        for (group, _), own in zip(self.places, self.returns, strict=True):
            groups[group].append(own if self.settings.per_turn else [own[0]] * len(own))
        return [advantages for group in groups.values() for advantages in turn_advantages(group)]


def token_weights(episodes: Sequence[Sequence[Sample]], reduction: str) -> list[float]:
    """The weight of one token of each episode. With `sequence` all episodes weigh the same, with `token` all tokens."""
    counts = [sum(len(sample.positions) for sample in samples) for samples in episodes]
    total = sum(counts)
    return [1 / (count * len(counts) if reduction == "sequence" else total) for count in counts]


def has_spread(episodes: Sequence[Episode], gamma: float = 1.0) -> bool:
    """Whether the graded ones differ in return, so that comparing them says something."""
    return any(group_advantages([returns(turn_rewards(e), gamma)[0] for e in episodes if e.grade and e.turns]))
