"""Whether the `golf` reward lowers keystrokes, beside the `bounded` reward from the same start.

Two thirds of the warm start's demonstrations end in `:wq<CR>` where `ZZ` would do, so there is something to save.

python benchmarks/vimgolf_keystrokes.py runs/keystrokes
"""

import argparse
import json
from pathlib import Path

import drillyard
from drillyard.core.files import Journal
from drillyard.core.records import Task
from drillyard.quickstart import MODEL
from drillyard.worlds.registry import problem_of

FAMILIES = ["delete-first-line", "delete-last-line", "join-lines", "swap-lines"]


def wasteful(task: Task) -> Task:
    solution = str(task.spec["solution"]).removesuffix("ZZ") + ":wq<CR>"
    return task.model_copy(update={"spec": {**task.spec, "solution": solution}})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name, count, seed in (("training", 72, 0), ("held-out", 40, 1)):
        drillyard.generate_tasks("vimgolf", args.out / name, num_tasks=count, seed=seed, families=FAMILIES, repeats=1)
    reserved = set(map(problem_of, drillyard.load_tasks(args.out / "held-out")))
    tasks = [task for task in drillyard.load_tasks(args.out / "training") if problem_of(task) not in reserved]
    for rewards in ("golf", "bounded"):
        drillyard.train_model(
            [wasteful(task) if index % 3 else task for index, task in enumerate(tasks)],
            out_dir=(run := args.out / f"{rewards}-{args.seed}"),
            model=MODEL,
            limits={"max_tokens": 10},
            options={"vimgolf-single-turn": {"rewards": rewards}},
            warm_start={"steps": 10, "episodes_per_step": 10, "learning_rate": 1e-4},
            steps=args.steps,
            learning_rate=1e-5,
            tasks_per_step=6,
            group_size=8,
            jobs=48,
            eval_tasks=str(args.out / "held-out"),
            eval_every=1000,
            checkpoint_every=1000,
            seed=args.seed,
        )
        for line in Journal(run / "evaluations.jsonl"):
            figures = {key: line.get(key) for key in ("step", "label", "pass_rate", "measures")}
            print(json.dumps({"rewards": rewards} | figures), flush=True)


if __name__ == "__main__":
    main()
