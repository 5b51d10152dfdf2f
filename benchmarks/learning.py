"""What SmolLM2-135M learns on held-out tasks, over several seeds. It resumes. docs/training.md has the method.

python benchmarks/learning.py runs/learning [--only ppo guided ...] [--seeds 0 1 2] [--plot docs/learning.png]
"""

import argparse
import asyncio
import json
import logging
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from drillyard import quickstart
from drillyard.core.files import Journal
from drillyard.core.generation import GenerateSettings
from drillyard.core.records import Task
from drillyard.core.settings import Limits
from drillyard.evaluate.evaluation import EvalSettings, evaluate
from drillyard.generate.generation import generate
from drillyard.rollout.task_sets import TaskSet, load_tasks
from drillyard.sandbox.file import File
from drillyard.train.settings import TrainSettings
from drillyard.train.training import train
from drillyard.worlds.terminal.spec import SOLUTION, Spec

STALLING = (*quickstart.FAMILIES, "count-lines", "write-word")
TWO_TURNS = ("read-then-delete", "read-then-make-folder", "read-then-rename")
UNSEEN = ("make-executable", "unique-lines")
HELD_OUT, TRAINING = 105, 140
# Wordings that no family has, filled from the words of the reference command.
OTHER_WORDINGS = {
    "copy-file": "A second file, {2}, should have exactly what {1} has.",
    "delete-file": "Nobody uses {1} any more, so throw it away.",
    "make-file": "Could you start a blank document under the name {1}?",
    "make-folder": "I want somewhere to keep things: a subfolder, {1}.",
    "rename-file": "From now on {1} should go by the name {2}.",
    "count-lines": "Find the length of {3} in lines, and leave that figure alone in {5}.",
    "write-word": "All that {3} should say is {1}.",
}


@dataclass(frozen=True)
class Experiment:
    families: tuple[str, ...]
    settings: dict[str, Any] = field(default_factory=dict)
    as_costly_as: str | None = None
    """Runs for the CPU time that this other experiment took with the same seed."""


GUIDED = {"guide": True, "curriculum": True, "group_size": 4, "learning_rate": 2e-5}
EXPERIMENTS = {
    "guided": Experiment(STALLING, {**GUIDED, "guide_weight": 16, "steps": 40, "tasks_per_step": 8, "group_size": 3}),
    "two-turns": Experiment(TWO_TURNS, {**GUIDED, "guide_weight": 2, "steps": 16, "tasks_per_step": 4}),
    "ppo": Experiment(quickstart.FAMILIES, {"algorithm": "ppo", "steps": 16, "group_size": 4, "minibatches": 2}),
    "grpo": Experiment(STALLING, {"steps": 24}, as_costly_as="guided"),
    "supervised": Experiment(STALLING, {"steps": 0}, as_costly_as="guided"),
}


def limits_of(families: tuple[str, ...]) -> Limits:
    return Limits(max_turns=2 if families == TWO_TURNS else 1, max_tokens=24)


async def tasks_of(out: Path, families: tuple[str, ...], count: int, seed: int) -> TaskSet:
    folder = out / "tasks" / f"{'+'.join(families)}-{seed}"
    if not (folder / "done").exists():
        await generate("terminal", GenerateSettings(num_tasks=count, seed=seed, families=families), folder)
        (folder / "done").touch()
    return load_tasks(folder)


def instruction_of(task: Task) -> str:
    return Spec.from_task(task).text("instruction.md")


def reworded(task: Task) -> Task:
    spec = Spec.from_task(task)
    command = spec.text(SOLUTION).strip().splitlines()[-1].split()
    instruction = OTHER_WORDINGS[task.labels["family"]].format(*command)
    return Spec.from_files({**spec.files, "instruction.md": File(instruction.encode())}).to_task(task.id)


async def score(tasks: TaskSet, model: str, limits: Limits) -> dict[str, float]:
    settings = EvalSettings(model=model, limits=limits, sandbox=quickstart.SANDBOX, temperature=0, jobs=64)
    report = await evaluate(tasks, settings)
    return {"all": report.pass_at_k[1]} | {name: rate.pass_rate for name, rate in report.by["family"].items()}


async def run(out: Path, name: str, seed: int, done: dict[tuple[str, int], Any]) -> dict[str, Any]:
    experiment, folder = EXPERIMENTS[name], out / f"{name}-{seed}"
    start, limits = str(quickstart.teach_format(out / "start", 0)), limits_of(experiment.families)
    held_out = await tasks_of(out, experiment.families, HELD_OUT, 1)
    reserved = set(map(instruction_of, held_out.tasks))
    supply = (await tasks_of(out, experiment.families, TRAINING, 0)).tasks
    training = TaskSet(tuple(task for task in supply if instruction_of(task) not in reserved))
    values = {"model": start, "limits": limits, "sandbox": quickstart.SANDBOX, "seed": seed, **experiment.settings}
    values |= {"patience": 1000, "checkpoint_every": 1000}

    async def cpu_seconds(**more: Any) -> float:
        began = time.process_time()
        await train(training, TrainSettings(**values | more), folder)
        return time.process_time() - began

    shutil.rmtree(folder, ignore_errors=True)
    budget = done[experiment.as_costly_as, seed]["cpu_s"] if experiment.as_costly_as else 0
    if name == "supervised":
        trial = await cpu_seconds(warm_start={"steps": 4})
        shutil.rmtree(folder)
        steps = round(4 * budget / trial * 1.3)  # loading and saving are a larger share of the trial
        spent = await cpu_seconds(warm_start={"steps": steps})
    else:
        steps = values["steps"]
        spent = await cpu_seconds()
        while spent < 0.95 * budget:
            steps = max(steps + 1, round(steps * budget / spent))
            spent += await cpu_seconds(steps=steps)

    model, metrics = str(folder / "model"), list(Journal(folder / "metrics.jsonl"))
    same_start = [line for (other, _), line in done.items() if EXPERIMENTS[other].families == experiment.families]
    result: dict[str, Any] = {"name": name, "seed": seed, "steps": steps, "cpu_s": round(spent)}
    result["before"] = same_start[0]["before"] if same_start else await score(held_out, start, limits)
    result["after"] = await score(held_out, model, limits)
    result["curve"] = [line["pass_rate"] for line in metrics]
    if metrics:
        result["env_share"] = sum(m["seconds_waiting_for_envs"] for m in metrics) / sum(m["seconds"] for m in metrics)
    (folder / "checkpoint.pt").unlink()
    if name != "guided":
        shutil.rmtree(folder / "model")
    return result


async def generalise(out: Path, seeds: list[int]) -> None:
    """The starting model and each guided one, on wordings and on families that they never trained on."""
    known = await tasks_of(out, STALLING, HELD_OUT, 1)
    sets = {"wordings": TaskSet(tuple(map(reworded, known.tasks[:70]))), "families": await tasks_of(out, UNSEEN, 40, 1)}
    for model in (out / "start", *(out / f"guided-{seed}/model" for seed in seeds)):
        rates = {kind: await score(tasks, str(model), limits_of(STALLING)) for kind, tasks in sets.items()}
        print(json.dumps({"model": str(model.relative_to(out)), **rates}), flush=True)


def plot(results: list[dict[str, Any]], path: Path) -> None:
    from matplotlib import pyplot

    titles = {
        "ppo": "PPO, the quickstart's families",
        "grpo": "Plain GRPO, with two families it cannot find",
        "guided": "The same, --guide --curriculum",
        "two-turns": "Two turns, --guide --curriculum",
    }
    figure, panels = pyplot.subplots(1, len(titles), figsize=(14, 3.4), sharey=True, layout="constrained")
    for panel, (name, title) in zip(panels, titles.items(), strict=True):
        for line in (line for line in results if line["name"] == name):
            colour, steps = f"C{line['seed']}", len(line["curve"])
            panel.plot(range(1, steps + 1), line["curve"], colour, alpha=0.55, label=f"seed {line['seed']}")
            panel.plot([0, steps], [line["before"]["all"], line["after"]["all"]], f"{colour}o", clip_on=False)
        panel.set(xlabel="step", ylim=(0, 1))
        panel.set_title(title, fontsize=10, pad=8)
        panel.xaxis.get_major_locator().set_params(integer=True)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("pass rate")
    panels[0].legend(frameon=False, loc="lower right", title="lines: training\ndots: held out")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="*", default=list(EXPERIMENTS), choices=EXPERIMENTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--generalise", action="store_true", help="also score unseen wordings and families")
    parser.add_argument("--plot", type=Path, help="needs matplotlib")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("drillyard").setLevel(logging.INFO)
    logging.root.handlers[0].addFilter(lambda record: not hasattr(record, "progress"))
    args.out.mkdir(parents=True, exist_ok=True)
    journal = Journal(args.out / "results.jsonl")
    for seed in args.seeds:
        for name in args.only:
            if (name, seed) not in (done := {(line["name"], line["seed"]): line for line in journal}):
                journal.append(asyncio.run(run(args.out, name, seed, done)))
    for name in EXPERIMENTS:
        if lines := [line for line in journal if line["name"] == name]:
            rates = {key: [round(line[key]["all"], 3) for line in lines] for key in ("before", "after")}
            by_family = {family: round(fmean(ln["after"][family] for ln in lines), 2) for family in lines[0]["after"]}
            print(json.dumps({"name": name, **rates, "cpu_s": [line["cpu_s"] for line in lines], "means": by_family}))
    if args.generalise:
        asyncio.run(generalise(args.out, args.seeds))
    if args.plot:
        plot(list(journal), args.plot)


if __name__ == "__main__":
    main()
