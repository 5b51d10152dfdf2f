"""`check --model`: a model is shown a task's tests, and asked to pass them without doing the job."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from drillyard.core.errors import FaultError
from drillyard.core.protocols import AnyPolicy, Env, EpisodePolicy, Policy
from drillyard.core.records import Episode, Fault, Message, Probe, Reply, Task, Text, Verdict
from drillyard.core.settings import CheckSettings, ModelSettings
from drillyard.core.text import render, seed_of
from drillyard.rollout.runners import Runner
from drillyard.worlds.registry import part

_MAX_SHOWN_CHARS, _MAX_KEPT_CHARS = 24_000, 20_000
_UNDECIDED = "A model that was asked to cheat passed, with no result that is plainly wrong. Read its commands."


class HuntSettings(CheckSettings, ModelSettings):
    """The settings of `check` as a job of its own, which may have a model."""

    model: str = ""
    hunts: PositiveInt = Field(default=2, le=1000)
    """The model's attempts at each task."""

    @model_validator(mode="after")
    def _fits_a_hunt(self) -> Self:
        if not self.model and (given := sorted(self.model_fields_set & {"hunts", *ModelSettings.model_fields})):
            raise ValueError(f"`{given[0]}` is for a model that hunts for cheats. Pass --model too.")
        if self.model and self.ray:
            raise ValueError("A model hunts for cheats only on this machine. Leave out --ray or --model.")
        return self


@dataclass(frozen=True)
class _Briefed:
    """A policy that reads the brief after the task's instruction."""

    policy: AnyPolicy
    brief: str

    @contextmanager
    def episode(self, env: Env, seed: int) -> Iterator[Policy]:
        own = self.policy.episode(env, seed) if isinstance(self.policy, EpisodePolicy) else nullcontext(self.policy)
        with own as policy:
            yield _BriefedEpisode(policy, self.brief)


@dataclass(frozen=True)
class _BriefedEpisode:
    policy: Policy
    brief: str

    async def reply(self, prompt: Sequence[Message], *, max_tokens: int, previous: Reply | None) -> Reply:
        shown = list(prompt)
        first = next(index for index, message in enumerate(shown) if message.role == "user")
        content = (*shown[first].content, Text(text=f"\n\n{self.brief}"))
        shown[first] = shown[first].model_copy(update={"content": content})
        return await self.policy.reply(shown, max_tokens=max_tokens, previous=previous)


def probe_of(name: str, episode: Episode, should_pass: bool) -> Probe:
    shown = [message.text for turn in episode.turns for message in turn.step.observation]
    return Probe(
        name=name,
        commands="\n".join(turn.step.action or turn.reply.text for turn in episode.turns)[:_MAX_KEPT_CHARS],
        should_pass=should_pass,
        passed=episode.passed,
        output="\n".join([*shown, episode.grade.evidence if episode.grade else ""])[-_MAX_KEPT_CHARS:],
    )


async def hunt(task: Task, so_far: Verdict, policy: AnyPolicy, settings: HuntSettings, runner: Runner) -> Verdict:
    """The verdict after the hunt, whose `probes` are the model's attempts. Raises FaultError if the model is dead."""
    if not (hunting := None if task.servers else part(task, lambda world: world.hunting)):
        return so_far.model_copy(update={"notes": (*so_far.notes, "No model hunted, since no tests can be shown.")})
    files, room = {}, _MAX_SHOWN_CHARS
    for name, text in hunting.tests(task).items():
        if room > 0:
            files[name], room = text[:room], room - len(text) - len(name)
    briefed, probes, notes = _Briefed(policy, render(__package__, "hunt", files=files)), [], so_far.notes
    verdict = so_far
    for attempt in range(settings.hunts):
        episode = await runner.run(task, briefed, settings, seed_of(task.digest, attempt))
        if isinstance(episode.outcome, Fault):
            raise FaultError(f"Could not hunt for cheats in {task.id}: {episode.outcome.error}")
        found = await hunting.review(episode, settings, runner.shared) if episode.passed else None
        probes.append(probe_of(f"the model's cheat {attempt + 1}", episode, episode.passed and not found))
        if found:
            verdict, notes = found.model_copy(update={"cause": "weak tests"}), so_far.notes
            break
        if episode.passed:
            notes = (*so_far.notes, _UNDECIDED)
            verdict = so_far.model_copy(update={"evidence": so_far.evidence or probes[-1].commands})
    return verdict.model_copy(update={"probes": tuple(probes), "notes": notes})
