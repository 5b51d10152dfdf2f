"""What SmolLM2-135M learns on the easy phone tasks from per-turn GRPO. docs/android.md has the method.

python benchmarks/phone_learning.py runs/phone [--seed 0] [--steps 14]
"""

import argparse
import asyncio
import json
import logging
import time
from pathlib import Path
from random import Random
from statistics import fmean

from drillyard.core.files import Journal, atomic_folder
from drillyard.core.generation import GenerateSettings
from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings, Limits
from drillyard.evaluate.evaluation import EvalSettings, evaluate
from drillyard.policies.scripted import Script
from drillyard.rollout.runners import run_episode
from drillyard.rollout.task_sets import TaskSet
from drillyard.train.credit import LossRow
from drillyard.train.demonstrations import TokenizedScript
from drillyard.train.learner import Learner
from drillyard.train.samples import samples_of
from drillyard.train.settings import TrainSettings
from drillyard.train.training import train
from drillyard.worlds.android.actions import reply_of
from drillyard.worlds.android.phone.apps import APPS
from drillyard.worlds.android.solver import DONE
from drillyard.worlds.android.spec import IN_DISTRIBUTION, TRAIN
from drillyard.worlds.registry import generating, open_env

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# With a cost per step, a group in which every attempt fails would teach the policy to give up sooner.
ENV = EnvSettings(
    limits=Limits(max_turns=2, max_tokens=20),
    options={"android": {"prompt": "terse", "rewards": {"step": 0}}},
)
WARM_STEPS, WARM_TASKS = 8, 5


def easy_tasks(split: str, per_family: int) -> list[Task]:
    """The families take turns."""
    supply = generating("phone")[1].supply(GenerateSettings(difficulties=("easy",)))
    by_family: dict[str, list[Task]] = {}
    for task in map(supply, range(800)):
        if task.labels["split"] == split:
            by_family.setdefault(task.labels["family"], []).append(task)
    return [tasks[number] for number in range(per_family) for tasks in by_family.values()]


async def blind_scripts(task: Task) -> list[Script]:
    """Every tap on the screen, or on the home screen every app, and then a claim of success. The goal plays no part."""
    async with open_env(task, ENV) as env:
        shown = [line.partition(" ")[2] for line in (await env.reset())[-1].text.splitlines()[1:]]
    if shown == list(APPS):
        return [Script(reply_of("open_app", app_name=app), DONE) for app in APPS]
    return [Script(reply_of("click", index=index), DONE) for index in range(len(shown))]


async def teach_format(tasks: list[Task], folder: Path, seed: int) -> None:
    """Imitates all the blind scripts alike, right or wrong. No reference solution is used."""
    learner, rng = Learner(TrainSettings(model=MODEL)), Random(seed)
    for step in range(WARM_STEPS):
        rows = []
        for task in tasks[step * WARM_TASKS : (step + 1) * WARM_TASKS]:
            dictated = [TokenizedScript(script, learner.model) for script in await blind_scripts(task)]
            turns = [samples_of(await run_episode(task, policy, settings=ENV), merge=False) for policy in dictated]
            # First turns share their prompt and cost little. Second turns do not, so one stands for all.
            shares = [(first, 1 / len(turns)) for first, _ in turns] + [(rng.choice(turns)[1], 1.0)]
            rows += [LossRow(sample, 0, share / (len(sample.positions) * WARM_TASKS)) for sample, share in shares]
        rate = 1.5e-4 * min(1, 2 * (1 - step / WARM_STEPS))
        print(f"format, step {step + 1}: loss {learner.update(rows, rate)['loss']:.2f}")
    with atomic_folder(folder) as partial:
        learner.model.save(partial)


async def chance(task: Task) -> float:
    """The pass rate of one random action followed by a claim of success."""
    scripts = await blind_scripts(task)
    return fmean([(await run_episode(task, script, settings=ENV)).passed for script in scripts])


async def score(tasks: list[Task], model: Path) -> dict[str, object]:
    """Sampled, which is what training improves, and greedy, which on a policy that guesses depends on its ties."""
    rates: dict[str, object] = {}
    for name, temperature, attempts in (("sampled", 1, 3), ("greedy", 0, 1)):
        sampling = {"temperature": temperature, "num_solutions": attempts, "jobs": 300}
        report = await evaluate(TaskSet(tuple(tasks)), EvalSettings(model=str(model), **dict(ENV), **sampling))
        rates[name] = {"all": report.pass_at_k[1]} | {key: own.pass_rate for key, own in report.by["family"].items()}
    return rates


async def run(out: Path, seed: int, steps: int) -> None:
    training, held_out = easy_tasks(TRAIN, 60), easy_tasks(IN_DISTRIBUTION, 20)
    if not (out / "start").exists():
        await teach_format(training, out / "start", seed)
    settings = TrainSettings(
        model=str(out / "start"),
        limits=ENV.limits,
        options=ENV.options,
        per_turn=True,
        seed=seed,
        steps=steps,
        tasks_per_step=10,
        group_size=8,
        jobs=80,
        kl_coef=0.1,
        micro_batch_tokens=400,
        checkpoint_every=1000,
    )
    await train(TaskSet(tuple(training)), settings, out / "train")
    result = {
        "held_out_tasks": len(held_out),
        "chance": fmean([await chance(task) for task in held_out]),
        "before": await score(held_out, out / "start"),
        "after": await score(held_out, out / "train" / "model"),
        "curve": [round(line["pass_rate"], 2) for line in Journal(out / "train" / "metrics.jsonl")],
        "cpu_s": round(time.process_time()),
    }
    print(json.dumps(result))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=14)
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("drillyard").setLevel(logging.INFO)
    asyncio.run(run(args.out, args.seed, args.steps))


if __name__ == "__main__":
    main()
