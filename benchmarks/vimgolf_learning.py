"""What reinforcement learning adds on easy generated VimGolf challenges, after a warm start that teaches the format.

python benchmarks/vimgolf_learning.py runs/vimgolf
"""

import argparse
import json
import logging
from pathlib import Path

import drillyard
from drillyard.core.files import Journal
from drillyard.quickstart import MODEL
from drillyard.worlds.registry import problem_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--warm-start", type=int, default=10)
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("drillyard").setLevel(logging.INFO)
    for name, count, seed in (("training", 200, 0), ("held-out", 100, 1)):
        drillyard.generate_tasks("vimgolf", args.out / name, num_tasks=count, seed=seed, difficulties=["easy"])
    reserved = set(map(problem_of, drillyard.load_tasks(args.out / "held-out")))
    drillyard.train_model(
        [task for task in drillyard.load_tasks(args.out / "training") if problem_of(task) not in reserved],
        out_dir=(run := args.out / f"run-{args.seed}"),
        model=MODEL,
        limits={"max_tokens": 10},
        warm_start={"steps": args.warm_start, "episodes_per_step": 10, "learning_rate": 1e-4},
        steps=args.steps,
        learning_rate=1e-5,
        tasks_per_step=8,
        group_size=10,
        jobs=80,
        eval_tasks=str(args.out / "held-out"),
        eval_every=1000,
        checkpoint_every=1000,
        seed=args.seed,
    )
    for line in Journal(run / "evaluations.jsonl"):
        families = {name: rate["pass_rate"] for name, rate in line["by"]["family"].items()}
        print(json.dumps({key: line[key] for key in ("step", "pass_rate", "interval")} | {"families": families}))


if __name__ == "__main__":
    main()
