"""What a step's episodes were like, as a line of metrics. It is the same under our trainer and under an engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

from drillyard.core.records import Episode
from drillyard.evaluate.report import Report, mean_by_name, suspicions_of
from drillyard.rollout.rewards import measures_of, named_rewards
from drillyard.train.advantages import group_advantages


@dataclass(frozen=True)
class Figures:
    """What the metrics need of an episode."""

    reward: float | None
    """None for a fault."""
    passed: bool = False
    turns: int = 0
    truncated: int = 0
    tokens: int = 0
    logprob: float = 0.0
    parts: Mapping[str, float] | None = None
    """Its named rewards and measures, and its result under its set, its world and its family."""
    is_suspicious: bool = False

    @classmethod
    def of(cls, episode: Episode) -> Self:
        if not (grade := episode.grade):
            return cls(None)
        parts = {f"reward/{name}": value for name, value in named_rewards(grade).items()}
        parts |= {f"measure/{name}": value for name, value in measures_of(grade).items()}
        labels = {**episode.task.labels, "world": episode.task.env}
        for label in (key for key in ("set", "world", "family") if key in labels):
            parts[f"pass_rate/{label}/{labels[label]}"] = episode.passed
            parts[f"reward_mean/{label}/{labels[label]}"] = grade.reward
        replies = [turn.reply for turn in episode.turns]
        logprobs = [logprob for reply in replies if reply.tokens for logprob in reply.tokens.logprobs]
        truncated = sum(reply.truncated for reply in replies)
        counts = len(replies), truncated, len(logprobs)
        return cls(grade.reward, episode.passed, *counts, sum(logprobs), parts, bool(suspicions_of(episode)))


def describe(groups: Sequence[Sequence[Figures]]) -> dict[str, float | None]:
    graded_groups = [[own for own in group if own.reward is not None] for group in groups]
    graded = [own for group in graded_groups for own in group]
    means: dict[str, Sequence[float]] = {
        "reward_mean": [own.reward or 0 for own in graded],
        "pass_rate": [own.passed for own in graded],
        "turns_mean": [own.turns for own in graded],
        "all_pass_share": [{own.passed for own in group} == {True} for group in graded_groups],
        "all_fail_share": [{own.passed for own in group} == {False} for group in graded_groups],
        "equal_reward_share": [not any(group_advantages([own.reward or 0 for own in g])) for g in graded_groups],
        "faulted_share": [any(own.reward is None for own in group) for group in groups],
    }
    episodes, turns, tokens = sum(map(len, groups)), sum(own.turns for own in graded), sum(own.tokens for own in graded)
    return {
        **{name: fmean(values) if values else None for name, values in means.items()},
        # Each token was drawn from the distribution that this measures.
        "entropy": -sum(own.logprob for own in graded) / tokens if tokens else None,
        "truncated_share": sum(own.truncated for own in graded) / turns if turns else None,
        "episodes": episodes,
        "faults": episodes - len(graded),
        "suspicious": sum(own.is_suspicious for own in graded),
        "sampled_tokens": tokens,
        **mean_by_name(own.parts or {} for own in graded),
    }


def evaluation_line(step: int, report: Report, label: str | None = None) -> dict[str, Any]:
    """At step 0, `label` says whether the model is the `base` or has had its `warm start`."""
    line: dict[str, Any] = {"step": step, "pass_rate": report.pass_at_k.get(1), "interval": report.intervals.get(1)}
    line |= report.model_dump(mode="json", include={"episodes", "faults", "mean_reward", "rewards", "measures", "by"})
    return line | ({"label": label} if label else {})
