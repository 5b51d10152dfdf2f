"""Steps a second on the simulated phone, through the whole episode loop, on one core.

python benchmarks/phone_speed.py [--seeds 10]
"""

import argparse
import asyncio
import json
import time

from drillyard.core.settings import EnvSettings
from drillyard.policies.scripted import Oracle
from drillyard.rollout.runners import run_episode
from drillyard.worlds.android.generator import TEMPLATES, make_task

EMULATOR_STEPS_PER_S = 1.0
"""Not measured: android_world waits about a second for each screen to settle."""


async def measure(observation: str, seeds: range) -> dict[str, object]:
    """Setting up, solving and grading are all timed. Each task runs once, so no picture is drawn from practice."""
    tasks = [make_task(family, seed) for seed in seeds for family in TEMPLATES]
    settings = EnvSettings(options={"android": {"observation": observation}})
    await run_episode(make_task("open_app", -1), Oracle(), settings=settings)  # imports and templates
    steps, wall, cpu = 0, time.perf_counter(), time.process_time()
    for task in tasks:
        episode = await run_episode(task, Oracle(), settings=settings)
        assert episode.passed, task.id
        steps += len(episode.turns)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return {
        "observation": observation,
        "steps": steps,
        "steps_per_cpu_s": round(steps / cpu),
        "steps_per_wall_s": round(steps / wall),
        "times_an_emulator": round(steps / cpu / EMULATOR_STEPS_PER_S),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="of each template; a tenth as many with screenshots")
    seeds = parser.parse_args().seeds
    for observation, count in (("elements", seeds), ("both", max(1, seeds // 10))):
        print(json.dumps(asyncio.run(measure(observation, range(count)))), flush=True)


if __name__ == "__main__":
    main()
