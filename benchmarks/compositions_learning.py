"""Whether SmolLM2-135M, trained on some compositions of the grammar, solves others. It resumes.

python benchmarks/compositions_learning.py runs/compositions [--seeds 0 1 2]
"""

import argparse
import asyncio
import json
import shutil
import time
from pathlib import Path

from drillyard import quickstart
from drillyard.core.files import Journal
from drillyard.core.generation import GenerateSettings, composition_of
from drillyard.core.settings import Limits
from drillyard.evaluate.evaluation import EvalSettings, evaluate
from drillyard.export.splits import SplitSettings, split
from drillyard.generate.generation import generate
from drillyard.rollout.task_sets import TaskSet, load_tasks
from drillyard.train.settings import TrainSettings
from drillyard.train.training import train

LIMITS = Limits(max_turns=1, max_tokens=56)


async def tasks_of(folder: Path, count: int, *families: str) -> TaskSet:
    await generate("terminal", GenerateSettings(num_tasks=count, families=families, repeats=1, jobs=1), folder)
    return load_tasks(folder)


async def score(tasks: TaskSet, model: Path) -> dict[str, float]:
    settings = EvalSettings(model=str(model), limits=LIMITS, sandbox=quickstart.SANDBOX, temperature=0, jobs=64)
    report = await evaluate(tasks, settings)
    return {"all": report.pass_at_k[1]} | {name: rate.pass_rate for name, rate in report.by["family"].items()}


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=20, help="of 8 reference solutions each")
    args = parser.parse_args()
    singles = await tasks_of(args.out / "singles", 20, "lines-1")
    sides = split((await tasks_of(args.out / "composed", 200, "lines-[23]")).tasks, SplitSettings(validation_count=60))
    training, test = TaskSet((*singles.tasks, *sides["train"])), TaskSet(tuple(sides["validation"]))
    seen, unseen = (set(map(composition_of, side.tasks)) for side in (training, test))
    assert not seen & unseen
    print(json.dumps({"training": [len(training.tasks), len(seen)], "test": [len(test.tasks), len(unseen)]}))

    start, journal = quickstart.teach_format(args.out / "start", 0), Journal(args.out / "results.jsonl")
    for seed in (seed for seed in (None, *args.seeds) if seed not in [line["seed"] for line in journal]):
        began, folder = time.process_time(), args.out / f"seed-{seed}"
        if seed is not None:
            values = {"model": str(start), "limits": LIMITS, "sandbox": quickstart.SANDBOX, "seed": seed}
            await train(training, TrainSettings(steps=0, warm_start={"steps": args.steps}, **values), folder)
        spent = round(time.process_time() - began)
        journal.append({"seed": seed, "cpu_s": spent, **await score(test, start if seed is None else folder / "model")})
        shutil.rmtree(folder, ignore_errors=True)
    print("\n".join(map(json.dumps, journal)))


if __name__ == "__main__":
    asyncio.run(main())
