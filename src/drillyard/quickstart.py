"""The whole path on a model small enough for two CPU cores: generate, evaluate, train, evaluate again."""

from collections.abc import Mapping
from pathlib import Path
from random import Random

from drillyard.core.errors import DrillyardError
from drillyard.core.files import atomic_folder
from drillyard.core.generation import GenerateSettings
from drillyard.core.progress import Progress, log
from drillyard.core.records import Frozen, Message
from drillyard.core.settings import Limits, SandboxSettings
from drillyard.evaluate.evaluation import EvalSettings, evaluate
from drillyard.evaluate.report import Report
from drillyard.generate.generation import generate
from drillyard.rollout.task_sets import TaskSet, load_tasks
from drillyard.train.credit import LossRow
from drillyard.train.learner import Learner
from drillyard.train.samples import Sample
from drillyard.train.settings import TrainSettings
from drillyard.train.training import train
from drillyard.worlds import words
from drillyard.worlds.terminal import protocol
from drillyard.worlds.terminal.spec import Spec

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FAMILIES = ("copy-file", "delete-file", "make-file", "make-folder", "rename-file")
LIMITS = Limits(max_turns=1, max_tokens=24)
SANDBOX = SandboxSettings(command_timeout_s=5)
HELD_OUT, TRAINING = 120, 150
# The model knows some shell but not our reply format, and RL can only strengthen what it already samples. These teach
# the format. None of them changes a file, so none solves a task of FAMILIES.
_FORMAT_LESSONS = (
    ("Show the contents of {0}.", "cat {0}"),
    ("How many lines does {0} have?", "wc -l {0}"),
    ("Print the first lines of the file {0}.", "head {0}"),
    ("Compare {0} with {1}.", "diff {0} {1}"),
    ("Please sort {0} and show the result.", "sort {0}"),
    ("I need the details of the file called {0}.", "stat {0}"),
    ("List the files in this folder.", "ls"),
    ("Check whether {0} and {1} are the same.", "cmp {0} {1}"),
)


class QuickstartReport(Frozen):
    before: float
    after: float
    held_out_tasks: int
    families: Mapping[str, tuple[float, float]]
    """Pass rates before and after."""
    model: str


async def quickstart(
    out_dir: Path, *, seed: int = 0, steps: int = 24, shuffle_rewards: bool = False
) -> QuickstartReport:
    log.info("[1/5] Generating and checking tasks")
    training, held_out = await make_tasks(out_dir, seed)
    log.info("[2/5] Teaching %s the reply format", MODEL)
    warm = teach_format(out_dir / "warm-start", seed)
    log.info("[3/5] Evaluating on %d held-out tasks", len(held_out.tasks))
    before = await _score(held_out, str(warm), out_dir / "eval-before")
    log.info("[4/5] Training with GRPO")
    settings = TrainSettings(
        model=str(warm),
        limits=LIMITS,
        sandbox=SANDBOX,
        steps=steps,
        checkpoint_every=12,
        seed=seed,
        shuffle_rewards=shuffle_rewards,
    )
    trained = await train(training, settings, out_dir / "train")
    log.info("[5/5] Evaluating again")
    after = await _score(held_out, trained.model, out_dir / f"eval-after-{trained.steps}")
    return QuickstartReport(
        before=before.pass_at_k[1],
        after=after.pass_at_k[1],
        held_out_tasks=len(held_out.tasks),
        families={name: (before.by["family"][name].pass_rate, after.by["family"][name].pass_rate) for name in FAMILIES},
        model=trained.model,
    )


async def make_tasks(out_dir: Path, seed: int) -> tuple[TaskSet, TaskSet]:
    """Training and held-out tasks. No instruction is in both."""
    sets = []
    for name, count, own_seed in (("training", TRAINING, 2 * seed), ("held-out", HELD_OUT, 2 * seed + 1)):
        settings = GenerateSettings(num_tasks=count, seed=own_seed, families=FAMILIES, repeats=1)
        if error := (await generate("terminal", settings, out_dir / "tasks" / name)).error:
            raise DrillyardError(error)
        sets.append(load_tasks(out_dir / "tasks" / name))
    training, held_out = sets
    reserved = {Spec.from_task(task).text("instruction.md") for task in held_out.tasks}
    kept = tuple(task for task in training.tasks if Spec.from_task(task).text("instruction.md") not in reserved)
    return TaskSet(kept), held_out


def teach_format(folder: Path, seed: int, steps: int = 6) -> Path:
    if folder.exists():
        return folder
    learner = Learner(TrainSettings(model=MODEL, learning_rate=5e-5))
    model, rng, progress = learner.model, Random(seed), Progress("warm start", steps)
    for _ in range(steps):
        rows: list[LossRow] = []
        for instruction, command in _FORMAT_LESSONS:
            names = words.names(rng, 2)
            asked = model.chat.render(protocol.opening(instruction.format(*names)))
            reply = Message.of("assistant", protocol.command_reply(command.format(*names)))
            prompt = model.chat.encode_rendered(asked)
            ids = prompt + model.chat.reply_ids(reply, asked)
            positions = tuple(range(len(prompt), len(ids)))
            rows.append(LossRow(Sample(ids, positions, (), ()), len(rows), 1 / (len(positions) * len(_FORMAT_LESSONS))))
        progress.advance(f"loss {learner.update(rows)['loss']:.2f}")
    with atomic_folder(folder) as partial:
        model.save(partial)
    return folder


async def _score(tasks: TaskSet, model: str, out_dir: Path) -> Report:
    settings = EvalSettings(model=model, limits=LIMITS, sandbox=SANDBOX, temperature=0, jobs=40)
    report = await evaluate(tasks, settings, out_dir)
    if report.error:
        raise DrillyardError(report.error)
    return report
