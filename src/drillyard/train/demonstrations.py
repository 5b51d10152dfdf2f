"""Episodes to imitate. Their replies are played in the real environment as an agent's, and count only if they pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random

from drillyard.core.chat import reply_from
from drillyard.core.errors import ContextOverflow, DrillyardError
from drillyard.core.progress import Progress, log
from drillyard.core.protocols import Env, Policy
from drillyard.core.records import Episode, Grade, Message, Reply, Step, Task, Turn
from drillyard.core.text import seed_of
from drillyard.export.sft import Conversation, read_conversations
from drillyard.policies.model import Model
from drillyard.policies.scripted import Oracle, Script
from drillyard.policies.transcript import Transcript
from drillyard.rollout.many import for_each
from drillyard.rollout.run_folder import RunFolder
from drillyard.rollout.runners import Runner
from drillyard.rollout.task_sets import own_digest
from drillyard.train.credit import LossRow, token_weights
from drillyard.train.learner import Learner
from drillyard.train.samples import samples_of
from drillyard.train.settings import TrainSettings


@dataclass(frozen=True)
class TokenizedScript:
    """A script whose replies carry the tokens by which the model would have said them."""

    script: Script
    model: Model

    @contextmanager
    def episode(self, env: Env, seed: int) -> Iterator[Policy]:
        with self.script.episode(env, seed) as reader:
            yield _TokenizingPolicy(reader, Transcript(self.model.chat, self.model.context_tokens))


@dataclass(frozen=True)
class _TokenizingPolicy:
    reader: Policy
    transcript: Transcript

    async def reply(self, prompt: Sequence[Message], *, max_tokens: int, previous: Reply | None) -> Reply:
        # The prompt comes first, so that an overflow does not use up one of the script's replies.
        asked = self.transcript.ask(prompt, max_tokens)
        return self.transcript.write(asked, await self.reader.reply(prompt, max_tokens=max_tokens, previous=previous))


async def demonstrate(
    scripts: Sequence[tuple[Task, Script]], model: Model, settings: TrainSettings, runner: Runner
) -> list[Episode | None]:
    """The episode of each script, or None if its replies do not pass when the agent gives them."""
    episodes: dict[int, Episode | None] = {}

    async def play(index: int) -> None:
        task, script = scripts[index]
        episodes[index] = None
        if isinstance(script, Oracle):
            # The oracle may put files in the sandbox that no agent has. Its replies must do without them.
            if not (solved := await runner.run(task, script, settings)).passed:
                return
            script = Script(*(turn.reply for turn in solved.turns))
        if (episode := await runner.run(task, TokenizedScript(script, model), settings)).passed and episode.turns:
            episodes[index] = episode

    await for_each(range(len(scripts)), play, jobs=settings.jobs)
    return [episodes[index] for index in range(len(scripts))]


def imitation_rows(episodes: Sequence[Episode], reduction: str) -> list[LossRow]:
    samples = [samples_of(episode) for episode in episodes]
    weights = token_weights(samples, reduction)
    return [LossRow(sample, index, weights[index]) for index, own in enumerate(samples) for sample in own]


def require_source(run: str | None, tasks: Sequence[Task]) -> None:
    """Raises what the warm start would, but before the base model has been loaded and scored."""
    if run and Path(run, "run.json").exists():
        _passing(Path(run), tasks)
    elif run:
        read_conversations(Path(run))


async def warm_start(
    tasks: Sequence[Task], learner: Learner, runner: Runner, held_out: Sequence[Task] = ()
) -> list[float]:
    """Supervised steps before reinforcement learning. Returns the loss of each."""
    settings, own = learner.settings, learner.settings.warm_start
    rows: list[Conversation] = []
    scripts: list[tuple[Task, Script]] = []
    if own.run and not Path(own.run, "run.json").exists():
        rows = _not_held_out(Path(own.run), held_out)
    else:
        scripts = _passing(Path(own.run), tasks) if own.run else [(task, Oracle()) for task in tasks]
    rng, progress = Random(seed_of(settings.seed, "warm start")), Progress("warm start", own.steps)
    waiting: list[int] = []
    usable, losses = set(range(len(rows or scripts))), []
    for _ in range(own.steps):
        episodes: list[Episode] = []
        while (missing := min(own.episodes_per_step, len(usable)) - len(episodes)) > 0:
            waiting = waiting or rng.sample(sorted(usable), len(usable))
            chosen, waiting = waiting[:missing], waiting[missing:]
            if rows:
                shown = [_as_episode(rows[index], learner.model) for index in chosen]
            else:
                shown = await demonstrate([scripts[index] for index in chosen], learner.model, settings, runner)
            usable -= {index for index, episode in zip(chosen, shown, strict=True) if not episode}
            episodes += filter(None, shown)
        if rows and not episodes:
            raise DrillyardError(f"No row of {own.run} fits the model's context. Raise `context_tokens`.")
        if not episodes:
            raise DrillyardError(
                "The warm start has no solution that passes when the agent types it, within these limits. One that "
                "needs files beside it cannot be imitated. Run `drillyard check` on the tasks, or raise --max-turns."
            )
        rate = own.learning_rate or 5 * settings.rate
        losses.append(learner.update(imitation_rows(episodes, settings.reduction), rate)["loss"])
        progress.advance(f"loss {losses[-1]:.2f}")
    learner.optimizer.state.clear()  # its moments describe another loss
    if len(usable) < len(rows):
        log.warning("The warm start skipped %d rows that do not fit the model's context.", len(rows) - len(usable))
    if skipped := [task.id for index, (task, _) in enumerate(scripts) if index not in usable]:
        log.warning(
            "The warm start skipped %d solutions that do not pass when the agent types them: %s",
            len(skipped),
            ", ".join(skipped[:10]),
        )
    return losses


def _not_held_out(path: Path, held_out: Sequence[Task]) -> list[Conversation]:
    rows, reserved = read_conversations(path), set(map(own_digest, held_out))
    if not (kept := [row for row in rows if row.digest not in reserved]):
        raise DrillyardError(f"Every row of {path} is of a held-out task. Choose other rows for the warm start.")
    if len(kept) < len(rows):
        log.warning("The warm start leaves out %d rows of held-out tasks.", len(rows) - len(kept))
    return kept


def _as_episode(row: Conversation, model: Model) -> Episode | None:
    """A row's replies with their tokens, or None if it is too long. It needs no task, and is not played again."""
    transcript, turns = Transcript(model.chat, model.context_tokens), []
    try:
        for at, message in enumerate(row.messages):
            if at and message.role == "assistant":
                reply = transcript.write(transcript.ask(row.messages[:at], 1), reply_from(message))
                turns.append(Turn(reply=reply, step=Step()))
    except ContextOverflow:
        return None
    if (reply.prompt_tokens or 0) + (reply.completion_tokens or 0) > model.context_tokens:
        return None
    task, grade = Task(id="row", env="sft", spec={}), Grade(passed=True, reward=1)
    return Episode(task=task, turns=tuple(turns), stop="done", outcome=grade)


def _passing(run: Path, tasks: Sequence[Task]) -> list[tuple[Task, Script]]:
    """A run's passing episodes as scripts. Only training tasks count, so held-out tasks cannot leak into the model."""
    known = {task.digest: task for task in tasks}
    found = {
        (slot.digest, tuple(turn.reply.message.model_dump_json() for turn in episode.turns))
        for slot, episode in RunFolder(run).episodes()
        if episode.passed and slot.digest in known
    }
    if not found:
        raise DrillyardError(f"{run} has no passing episode of these tasks. Choose another run for the warm start.")
    return [
        (known[digest], Script(*(reply_from(Message.model_validate_json(reply)) for reply in replies)))
        for digest, replies in sorted(found)
    ]
