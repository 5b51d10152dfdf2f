"""What a reward function and a row of the table add to the time of an episode.

python benchmarks/reward_hook.py [--episodes N]
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from sandbox_episode import task

from drillyard import EnvSettings, Runner, read_table
from drillyard.policies.scripted import Oracle
from drillyard.rollout.run_folder import RunFolder, Slot


async def main(count: int, folder: Path) -> None:
    problem, sides = task(), {"plain": EnvSettings(), "shaped": EnvSettings(reward=("length", "tests"))}
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    async with Runner() as runner:
        with RunFolder.writing(folder, "eval", {}) as run:
            for attempt in range(count + 1):  # the first round warms up
                for name, settings in sorted(sides.items(), reverse=attempt % 2 == 0):
                    start = time.perf_counter()
                    episode = await runner.run(problem, Oracle(), settings)
                    seconds[name].append(time.perf_counter() - start)
                run.save(Slot.of(problem, attempt), episode)
    start = time.perf_counter()
    rows = read_table(folder)
    row_s = (time.perf_counter() - start) / len(rows)
    plain, shaped = (statistics.median(seconds[name][1:]) for name in sides)
    print(f"An episode takes {plain * 1e3:.1f} ms")
    print(f"Two reward functions add {shaped / plain - 1:.1%}, and its row of the table {row_s / plain:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=200)
    with tempfile.TemporaryDirectory(prefix="drillyard-") as scratch:
        asyncio.run(main(parser.parse_args().episodes, Path(scratch)))
