"""Times the oracle on os-std in drillyard's sandboxes against a Docker container for each problem.

    python benchmarks/agentbench_speed.py DATA [--docker-every 8]

Run it as root with docker.io installed; it starts a Docker daemon of its own. The two take turns, a batch at a time.
The Docker side does what AgentBench does: a container, an `exec` for each script and for the shell, upstream's
scoring. Images are built and loaded before the clock starts. With cgroup v1, both run in one control group, so that on
a busy machine they get the same share of the cores, and their CPU time is reported.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from drillyard.core.errors import TaskError
from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings, SandboxSettings
from drillyard.integrations.lifetime import loop_runner
from drillyard.policies.scripted import Oracle
from drillyard.rollout.many import for_each
from drillyard.rollout.runners import run_episode
from drillyard.rollout.task_sets import load_tasks
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.backends.limits import own_groups
from drillyard.worlds.agentbench import images
from drillyard.worlds.agentbench.problem import NAME, AgentBenchOptions, Problem, ProblemScript

ENGINES = Path(__file__).parent.parent / "tests/sandbox/engines.bash"
OURS = EnvSettings()
DOCKER = EnvSettings(sandbox=SandboxSettings(backend="docker"), options={NAME: {"scoring": "upstream"}})
BATCHES = 3


def cpu_groups() -> dict[str, Path]:
    groups = own_groups(Path("/proc/self/cgroup").read_text(), Path("/proc/self/mountinfo").read_text())
    return {name: groups[name] for name in ("cpu", "cpuacct") if name in groups}


def used_s() -> float:
    group = cpu_groups().get("cpuacct")
    return int((group / "cpuacct.usage").read_text()) / 1e9 if group else float("nan")


def run_in_own_group() -> int:
    """Runs this script again, in a new group beneath this process's."""
    groups = {home / f"benchmark-{os.getpid()}" for home in cpu_groups().values()}

    def join() -> None:
        for group in groups:
            (group / "cgroup.procs").write_text("0")

    for group in groups:
        group.mkdir()
    try:
        return subprocess.run([sys.executable, *sys.argv, "--grouped"], preexec_fn=join).returncode
    finally:
        time.sleep(5)  # the sandboxes' helper removes its own groups as it ends
        for group in groups:
            group.rmdir()


@dataclass
class Tally:
    settings: EnvSettings
    problems: int = 0
    passed: int = 0
    wall_s: float = 0
    cpu_s: float = 0

    async def warm_up(self, tasks: Sequence[Task]) -> None:
        seen = set()
        for task in tasks:
            try:
                image, _ = await images.prepare(
                    Problem.model_validate(task.spec),
                    AgentBenchOptions(),
                    self.settings.sandbox,
                    (await loop_runner()).shared,
                )
            except TaskError:  # its episode will be a fault
                continue
            if image.layers not in seen:
                seen.add(image.layers)
                async with open_sandbox(image, self.settings.sandbox):
                    pass

    async def run(self, tasks: Sequence[Task], jobs: int) -> None:
        async def one(task: Task) -> None:
            episode = await run_episode(task, Oracle(), settings=self.settings, runner=await loop_runner())
            self.passed += episode.passed

        start, cpu_s = time.perf_counter(), used_s()
        await for_each(tasks, one, jobs=jobs)
        self.wall_s += time.perf_counter() - start
        self.cpu_s += used_s() - cpu_s
        self.problems += len(tasks)


def emptied(task: Task) -> Task:
    """The problem with scripts that do nothing, which leaves drillyard's own cost."""
    problem, nothing = Problem.model_validate(task.spec), ProblemScript(code=":")
    scripts = {
        "init": tuple(nothing for _ in problem.init),
        "start": problem.start and nothing,
        "check": tuple(script and nothing for script in problem.check),
        "example": problem.example and nothing,
    }
    return task.model_copy(update={"spec": problem.model_copy(update=scripts).model_dump(mode="json")})


async def measure(tasks: Sequence[Task], every: int, jobs: int) -> None:
    sample = tasks[::every]
    sides = [("drillyard", Tally(OURS), tasks), ("Docker", Tally(DOCKER), sample)]
    sides.append(("drillyard, scripts emptied", Tally(OURS), [emptied(task) for task in tasks]))
    if every > 1:
        sides.append(("drillyard, Docker's sample", Tally(OURS), sample))
    for _, tally, chosen in sides:
        await tally.warm_up(chosen)
    for batch in range(BATCHES):
        for _, tally, chosen in sides:
            await tally.run(chosen[batch::BATCHES], jobs)
    docker = sides[1][1]
    print(f"{'':28}{'problems':>9}{'passed':>8}{'wall ms each':>14}{'ratio':>7}{'CPU ms each':>14}{'ratio':>7}")
    for name, tally, _ in sides:
        row = f"{name:28}{tally.problems:9}{tally.passed:8}"
        for ours_s, theirs_s in ((tally.wall_s, docker.wall_s), (tally.cpu_s, docker.cpu_s)):
            row += f"{ours_s / tally.problems * 1e3:14.0f}{ours_s / tally.problems / (theirs_s / docker.problems):7.3f}"
        print(row)
    print(f"Load average: {os.getloadavg()[0]:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--docker-every", type=int, default=1, metavar="N", help="give Docker every Nth problem")
    parser.add_argument("--jobs", type=int, default=8)
    parser.add_argument("--grouped", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.grouped:
        sys.exit(run_in_own_group())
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
