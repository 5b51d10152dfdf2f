"""Harbor's rules for a task of several steps: when it stops early, and how the steps' rewards combine."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from drillyard.sandbox.grading.grader import Outcome
from drillyard.worlds.terminal.spec import Stage

EMPTY_LOGS = ("find", "/logs/agent", "/logs/verifier", "/logs/artifacts", "-mindepth", "1", "-delete")
"""Harbor moves their contents away after each step."""


def _rewards(outcome: Outcome) -> Mapping[str, float]:
    return outcome.rewards or {"reward": outcome.reward}


def may_go_on(stage: Stage, outcome: Outcome) -> bool:
    if stage.min_reward is None:
        return True
    wanted = stage.min_reward if isinstance(stage.min_reward, Mapping) else {"reward": stage.min_reward}
    return all(name in _rewards(outcome) and _rewards(outcome)[name] >= least for name, least in wanted.items())


def combined(stages: Sequence[Stage], outcomes: Sequence[Outcome], strategy: str | None) -> Outcome:
    """`outcomes` are those of the steps that ran. A step that never ran counts in no mean, but the task is failed."""
    counted = outcomes[-1:] if strategy == "final" else outcomes
    names = dict.fromkeys(name for outcome in counted for name in outcome.rewards)
    named = list(zip((stage.name for stage in stages), outcomes, strict=False))
    share = 4000 // len(named)
    return Outcome(
        passed=len(outcomes) == len(stages) and all(outcome.passed for outcome in counted),
        evidence="\n".join(f"Step {name}: {outcome.evidence[:share]}" for name, outcome in named),
        partial=fmean(outcome.reward for outcome in counted),
        rewards={name: fmean(outcome.rewards.get(name, 0) for outcome in counted) for name in names},
        tests={f"{name}: {test}": passed for name, outcome in named for test, passed in outcome.tests.items()},
        timed_out=any(outcome.timed_out for outcome in outcomes),
    )
