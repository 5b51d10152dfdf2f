"""Times the oracle on os-std in drillyard's sandboxes against a Docker container for each problem.

    python benchmarks/agentbench_speed.py DATA [--docker-every 8]

Run it as root with docker.io installed; it starts a Docker daemon of its own. The two take turns, a batch at a time.
The Docker side does what AgentBench does: a container, an `exec` for each script and for the shell, upstream's
scoring. Images are built and loaded before the clock starts.
"""

import argparse
import asyncio
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from drillyard.core.errors import TaskError
from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings, SandboxSettings
from drillyard.envs.agentbench import images
from drillyard.envs.agentbench.problem import NAME, Options, Problem
from drillyard.envs.registry import load_tasks
from drillyard.policies.scripted import Oracle
from drillyard.rollout.episode import run_episode
from drillyard.rollout.many import for_each
from drillyard.sandbox.backends import open_sandbox

ENGINES = Path(__file__).parent.parent / "tests/sandbox/engines.bash"
OURS = EnvSettings()
DOCKER = EnvSettings(sandbox=SandboxSettings(backend="docker"), options={NAME: {"scoring": "upstream"}})
BATCHES = 3


@dataclass
class Tally:
    settings: EnvSettings
    problems: int = 0
    passed: int = 0
    wall_s: float = 0

    async def warm_up(self, tasks: Sequence[Task]) -> None:
        seen = set()
        for task in tasks:
            try:
                image, _ = await images.prepare(Problem.model_validate(task.spec), Options(), self.settings.sandbox)
            except TaskError:  # its episode will be a fault
                continue
            if image.layers not in seen:
                seen.add(image.layers)
                async with open_sandbox(image, self.settings.sandbox):
                    pass

    async def run(self, tasks: Sequence[Task], jobs: int) -> None:
        async def one(task: Task) -> None:
            episode = await run_episode(task, Oracle(), settings=self.settings)
            self.passed += episode.passed

        start = time.perf_counter()
        await for_each(tasks, one, jobs=jobs)
        self.wall_s += time.perf_counter() - start
        self.problems += len(tasks)


async def measure(tasks: Sequence[Task], every: int, jobs: int) -> None:
    sample = tasks[::every]
    sides = [("drillyard", Tally(OURS), tasks), ("Docker", Tally(DOCKER), sample)]
    if every > 1:
        sides.append(("drillyard, Docker's sample", Tally(OURS), sample))
    for _, tally, chosen in sides:
        await tally.warm_up(chosen)
    for batch in range(BATCHES):
        for _, tally, chosen in sides:
            await tally.run(chosen[batch::BATCHES], jobs)
    docker = sides[1][1]
    print(f"{'':28}{'problems':>9}{'passed':>8}{'wall s':>8}{'ms each':>9}{'of Docker':>11}")
    for name, tally, _ in sides:
        each_s = tally.wall_s / tally.problems
        share = each_s / (docker.wall_s / docker.problems)
        print(f"{name:28}{tally.problems:9}{tally.passed:8}{tally.wall_s:8.1f}{each_s * 1e3:9.0f}{share:11.3f}")
    print(f"Load average: {os.getloadavg()[0]:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--docker-every", type=int, default=1, metavar="N", help="give Docker every Nth problem")
    parser.add_argument("--jobs", type=int, default=8)
    args = parser.parse_args()
    tasks = load_tasks(args.data, env=NAME, split="os-std").tasks
    with (
        tempfile.TemporaryDirectory(prefix="engines-") as top,
        subprocess.Popen(["bash", ENGINES, top], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as daemon,
    ):
        assert daemon.stdout and daemon.stdout.readline() == b"ready\n", Path(top, "docker.log").read_text()[-2000:]
        os.environ["PATH"] = f"{top}/bin:{os.environ['PATH']}"
        asyncio.run(measure(tasks, args.docker_every, args.jobs))


if __name__ == "__main__":
    main()
