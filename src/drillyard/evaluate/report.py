"""Sums episodes up. Faults are counted apart and enter no rate."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean

from drillyard.core.records import Episode, Fault, Frozen, Grade
from drillyard.core.stats import interval, pass_at_k
from drillyard.evaluate.failures import KINDS, failure_kinds
from drillyard.rollout.rewards import measures_of, named_rewards


@dataclass(frozen=True)
class Score:
    """What a report needs of an episode, small enough to keep for millions."""

    task: str
    labels: Mapping[str, str]
    passed: bool
    reward: float | None
    fault: str | None
    stop: str
    seconds: Mapping[str, float]
    failures: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    rewards: Mapping[str, float] = field(default_factory=dict)
    env: str = ""
    cause: str | None = None
    """Of its fault."""
    tokens: tuple[int, int] = (0, 0)
    """Read and written by the model."""
    measures: Mapping[str, float] = field(default_factory=dict)
    suspicions: tuple[str, ...] = ()

    @classmethod
    def of(cls, episode: Episode) -> "Score":
        task, outcome = episode.task, episode.outcome
        reward, fault = (None, outcome.error) if isinstance(outcome, Fault) else (outcome.reward, None)
        kinds, notes = failure_kinds(episode), notes_of(episode.grade) if episode.grade else ()
        more = kinds, notes, named_rewards(episode.grade) if episode.grade else {}, task.env
        replies = [turn.reply for turn in episode.turns]
        tokens = sum(r.prompt_tokens or 0 for r in replies), sum(r.completion_tokens or 0 for r in replies)
        cause = cause_of(outcome) if isinstance(outcome, Fault) else None
        facts = task.id, task.labels, episode.passed, reward, fault, episode.stop, episode.seconds
        measures = measures_of(episode.grade) if episode.grade else {}
        return cls(*facts, *more, cause, tokens, measures, suspicions_of(episode))


def cause_of(fault: Fault) -> str:
    """A few words that are the same for faults of one kind. Numbers of three digits may be HTTP's, and are kept."""
    first = re.split(r"\n|(?<=\w)[.:] ", fault.error.strip()[:200], maxsplit=1)[0]
    return fault.cause or re.sub(r"\b[0-9a-f]{8,}\b|\d{4,}", "N", first)[:100].rstrip(".") or "unknown"


def notes_of(grade: Grade) -> tuple[str, ...]:
    notes = grade.info.get("notes")
    return tuple(sys.intern(str(note)) for note in notes) if isinstance(notes, list) else ()


def suspicions_of(episode: Episode) -> tuple[str, ...]:
    signs = episode.grade.info.get("suspicious") if episode.grade else None
    return tuple(map(str, signs)) if isinstance(signs, list) else ()


def mean_by_name(tables: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Of each name, over the tables that have it."""
    values: defaultdict[str, list[float]] = defaultdict(list)
    for table in tables:
        for name, value in table.items():
            values[name].append(value)
    return {name: fmean(values[name]) for name in sorted(values)}


def tasks_by_note(notes_by_task: Iterable[tuple[str, Iterable[str]]]) -> dict[str, tuple[str, ...]]:
    tasks: defaultdict[str, set[str]] = defaultdict(set)
    for task, notes in notes_by_task:
        for note in notes:
            tasks[note].add(task)
    return {note: tuple(sorted(tasks[note])) for note in sorted(tasks)}


class TaskScore(Frozen):
    attempts: int
    """Graded and faulted episodes together."""
    passed: int
    faults: int
    mean_reward: float | None
    pass_at_k: Mapping[int, float]
    error: str | None = None
    """The last fault."""


class Rate(Frozen):
    tasks: int
    pass_rate: float


class Report(Frozen):
    episodes: int
    passed: int
    faults: int
    pass_at_k: Mapping[int, float]
    """The mean over the tasks that have at least k graded episodes."""
    intervals: Mapping[int, tuple[float, float]]
    mean_reward: float | None
    tasks: Mapping[str, TaskScore]
    by: Mapping[str, Mapping[str, Rate]]
    """pass@1 for each value of each label, such as `family`."""
    failures: Mapping[str, float]
    """The share of the failed episodes that show each kind of failure."""
    stops: Mapping[str, int]
    seconds: Mapping[str, float]
    """Summed over episodes, by phase."""
    rewards: Mapping[str, float] = {}
    """The mean of each named reward, over the episodes that have it."""
    measures: Mapping[str, float] = {}
    """Likewise for what a world counts beside the reward, such as the keystrokes of solutions."""
    notes: Mapping[str, tuple[str, ...]] = {}
    """The tasks that each note applies to. A note says how episodes differed from what their tasks ask for."""
    fault_causes: Mapping[str, int] = {}
    prompt_tokens: int = 0
    completion_tokens: int = 0
    """Both are summed over the episodes, as far as the policy counts them."""
    suspicious: int = 0
    """The episodes that show a sign of cheating. They are scored like any other."""
    suspicious_passed: int = 0
    suspicions: Mapping[str, int] = {}
    """How many episodes show each sign."""
    unreadable: Mapping[str, str] = {}
    error: str | None = None
    """Why the run counts as failed, if it does. The results so far still stand."""


def summarise(scores: Iterable[Score]) -> Report:
    by_task: defaultdict[str, list[Score]] = defaultdict(list)
    stops: Counter[str] = Counter()
    seconds: defaultdict[str, float] = defaultdict(float)
    kinds: Counter[str] = Counter()
    causes: Counter[str] = Counter()
    failed = read = written = 0
    for score in scores:
        read, written = read + score.tokens[0], written + score.tokens[1]
        if score.cause:
            causes[score.cause] += 1
        for kind in score.failures:
            kinds[kind] += 1
        failed += score.reward is not None and not score.passed
        by_task[score.task].append(score)
        stops[score.stop] += 1
        for phase, spent in score.seconds.items():
            seconds[phase] += spent
    most = max(map(len, by_task.values()), default=1)
    ks = sorted({most, *(2**power for power in range(most.bit_length()))})
    tasks = {name: _task_score(by_task[name], ks) for name in sorted(by_task)}
    rates = {k: found for k in ks if (found := [t.pass_at_k[k] for t in tasks.values() if k in t.pass_at_k])}
    groups: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    is_mixed = len({own[0].env for own in by_task.values()}) > 1
    for name, task in tasks.items():
        labels = {**by_task[name][0].labels, **({"world": by_task[name][0].env} if is_mixed else {})}
        labels.pop("composition", None)  # nearly every task has its own
        for label, value in labels.items() if task.pass_at_k else ():
            groups[label][value].append(task.pass_at_k[1])
    rewards = [task.mean_reward for task in tasks.values() if task.mean_reward is not None]
    marked = [score for own in by_task.values() for score in own if score.suspicions]
    return Report(
        episodes=stops.total(),
        passed=sum(task.passed for task in tasks.values()),
        faults=sum(task.faults for task in tasks.values()),
        pass_at_k={k: fmean(found) for k, found in rates.items()},
        intervals={k: interval(found) for k, found in rates.items()},
        mean_reward=fmean(rewards) if rewards else None,
        tasks=tasks,
        by={
            label: {value: Rate(tasks=len(found), pass_rate=fmean(found)) for value, found in sorted(values.items())}
            for label, values in groups.items()
        },
        failures={kind: kinds[kind] / (failed or 1) for kind in KINDS},
        stops=dict(stops),
        seconds={phase: round(spent, 3) for phase, spent in seconds.items()},
        rewards=mean_by_name(score.rewards for own in by_task.values() for score in own),
        measures=mean_by_name(score.measures for own in by_task.values() for score in own),
        notes=tasks_by_note((name, score.notes) for name in by_task for score in by_task[name]),
        fault_causes=dict(causes.most_common()),
        suspicious=len(marked),
        suspicious_passed=sum(score.passed for score in marked),
        suspicions=dict(Counter(sign for score in marked for sign in score.suspicions).most_common()),
        prompt_tokens=read,
        completion_tokens=written,
    )


def _task_score(scores: list[Score], ks: list[int]) -> TaskScore:
    rewards = [score.reward for score in scores if score.reward is not None]
    passed = sum(score.passed for score in scores)
    return TaskScore(
        attempts=len(scores),
        passed=passed,
        faults=len(scores) - len(rewards),
        mean_reward=fmean(rewards) if rewards else None,
        pass_at_k={k: pass_at_k(len(rewards), passed, k) for k in ks if k <= len(rewards)},
        error=next((score.fault for score in reversed(scores) if score.fault is not None), None),
    )
