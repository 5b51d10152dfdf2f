"""Replays players' solutions through whole episodes, and compares keystroke counts with the published ones.

    python benchmarks/vimgolf_replay.py CHALLENGES SOLUTIONS [--env NAME]

SOLUTIONS is JSON Lines with `id`, `keys`, `extension`, `replays` (whether the keys solve the challenge in a real
terminal) and `published_keystrokes` (or null). Exits with 1 if a verdict or a count differs.
"""

import argparse
import asyncio
from collections import Counter
from pathlib import Path
from typing import Any

from drillyard.core.files import read_jsonl
from drillyard.core.records import Task
from drillyard.integrations.lifetime import loop_runner
from drillyard.policies.scripted import Oracle
from drillyard.rollout.runners import run_episode
from drillyard.rollout.task_sets import load_tasks
from drillyard.worlds.vimgolf.challenge import SINGLE_TURN

Solved = tuple[Task, dict[str, Any]]


def solved_tasks(challenges: Path, solutions: Path, env: str = SINGLE_TURN) -> list[Solved]:
    """Each solution, with its challenge as a task that has it for a reference."""
    tasks = {task.id: task for task in load_tasks(challenges, env=env).tasks}
    pairs = ((tasks[row["id"]], row) for _, row in read_jsonl(solutions))
    return [(t.with_spec({**t.spec, "type": row["extension"], "solution": row["keys"]}), row) for t, row in pairs]


async def compare(pairs: list[Solved]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for task, row in pairs:
        episode = await run_episode(task, Oracle(), runner=await loop_runner())
        facts = {"replays" if row["replays"] else "does not replay": episode.passed == row["replays"]}
        if row["published_keystrokes"] is not None and episode.turns:
            facts["keystrokes"] = episode.turns[0].step.info["keystrokes"] == row["published_keystrokes"]
        for name, agrees in facts.items():
            counts[f"{name}: {'agrees' if agrees else 'differs'}"] += 1
            if not agrees:
                print(f"{task.id}: {name} differs for {row['keys']}: {episode.outcome}")
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("challenges", type=Path)
    parser.add_argument("solutions", type=Path)
    parser.add_argument("--env", default=SINGLE_TURN)
    args = parser.parse_args()
    counts = asyncio.run(compare(solved_tasks(args.challenges, args.solutions, args.env)))
    for name, count in sorted(counts.items()):
        print(f"{count:5} {name}")
    return any(name.endswith("differs") for name in counts)


if __name__ == "__main__":
    raise SystemExit(main())
