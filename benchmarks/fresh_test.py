"""What GRPO teaches SmolLM2-135M, on a test set that plays no part in any choice. It resumes.

Each seed trains on the quickstart's families, and a validation set picks its checkpoint. Only that one is tested.
"""

import argparse
import asyncio
import json
import time
from pathlib import Path

from drillyard import quickstart
from drillyard.core.files import Journal
from drillyard.core.generation import GenerateSettings
from drillyard.evaluate.evaluation import EvalSettings, evaluate
from drillyard.generate.generation import generate
from drillyard.rollout.task_sets import TaskSet, load_tasks
from drillyard.train.settings import TrainSettings
from drillyard.train.training import train
from drillyard.worlds.terminal.spec import Spec

# The size and the generator's seed of each set. No other benchmark uses these seeds.
SETS = {"test": (100, 7001), "validation": (30, 7002), "training": (50, 7003)}
SHARED = {"limits": quickstart.LIMITS, "sandbox": quickstart.SANDBOX}


async def task_sets(out: Path) -> dict[str, TaskSet]:
    """No instruction is in two of them."""
    sets, taken = {}, set[str]()
    for name, (count, seed) in SETS.items():
        settings = GenerateSettings(num_tasks=count, seed=seed, families=quickstart.FAMILIES, repeats=1)
        await generate("terminal", settings, out / name)
        tasks = {Spec.from_task(task).text("instruction.md"): task for task in load_tasks(out / name).tasks}
        sets[name] = TaskSet(tuple(task for text, task in tasks.items() if text not in taken))
        taken |= tasks.keys()
    return sets


async def run(out: Path, seeds: list[int], steps: int) -> None:
    sets, start = await task_sets(out / "tasks"), str(quickstart.teach_format(out / "start", 0))

    async def test(model: str, name: str) -> dict[str, object]:
        report = await evaluate(sets["test"], EvalSettings(model=model, temperature=0, jobs=50, **SHARED), out / name)
        return {"test": report.pass_at_k[1], "interval": report.intervals[1], "faults": report.faults}

    sizes = {name: len(tasks.tasks) for name, tasks in sets.items()}
    print(json.dumps({"tasks": sizes, **await test(start, "test-start")}), flush=True)
    for seed in seeds:
        folder, began = out / f"train/seed-{seed}", time.process_time()
        settings = TrainSettings(model=start, seed=seed, steps=steps, tasks_per_step=4, eval_every=steps // 2, **SHARED)
        report = await train(sets["training"], settings, folder, sets["validation"])
        line = {"seed": seed, "cpu_s": round(time.process_time() - began), "best_step": report.best_step}
        line["validation"] = {row["step"]: row["pass_rate"] for row in Journal(folder / "evaluations.jsonl")}
        print(json.dumps(line | await test(f"{folder}:best", f"test/seed-{seed}")), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=8)
    args = parser.parse_args()
    asyncio.run(run(args.out, args.seeds, args.steps))
