"""Grades wrong and defensible solutions of generated terminal tasks, and lists those that get the wrong score.

python benchmarks/reward_review.py
"""

import argparse
import asyncio
import tomllib
from pathlib import Path

from drillyard.core.settings import EnvSettings
from drillyard.policies.scripted import Script
from drillyard.rollout.runners import Runner
from drillyard.worlds.terminal import protocol
from drillyard.worlds.terminal.generator import GENERATOR
from drillyard.worlds.terminal.spec import SOLUTION, Spec


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", type=Path, nargs="?", default=Path(__file__).parents[1] / "tests/generate/rewards.toml"
    )
    parser.add_argument("--review", type=int, help="only the cases of this one")
    args = parser.parse_args()
    cases = [
        case for case in tomllib.loads(args.cases.read_text())["case"] if args.review in (None, case.get("review"))
    ]
    misjudged = 0
    async with Runner() as runner:
        for case in cases:
            family, seed = case["task"].rsplit("-", 1)
            task = GENERATOR.make(family, int(seed, 16))
            reference = f"{{\n{Spec.from_task(task).text(SOLUTION)}\ncd /work; }}"
            reply = protocol.command_reply(f"(\n{case['script'].replace('REF', reference)}\n)")
            episode = await runner.run(task, Script(reply), EnvSettings())
            if not episode.grade or episode.grade.reward != case["score"]:
                misjudged += 1
                print(f"{case['task']}: {case['does']}: should score {case['score']}. {episode.outcome}", flush=True)
    print(f"{misjudged} of {len(cases)} got the wrong score")


if __name__ == "__main__":
    asyncio.run(main())
