"""Times the verifying of a solution against vimgolf-gym's `verify_keys`, turn about, on the same solutions.

    python -m venv .venv-vimgolf && .venv-vimgolf/bin/pip install vimgolf-gym==0.1.1
    python benchmarks/vimgolf_verify.py CHALLENGES SOLUTIONS --peer-python .venv-vimgolf/bin/python

SOLUTIONS is as for vimgolf_replay.py. The peer runs its keys in the host's Vim, with no sandbox, so use only solutions
that you trust. Our time is a whole episode's; the peer's leaves out the environment that `verify_keys` is called on.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from vimgolf_replay import Solved, solved_tasks

from drillyard.core.settings import EnvSettings, SandboxSettings
from drillyard.integrations.lifetime import loop_runner
from drillyard.policies.scripted import Oracle
from drillyard.rollout.runners import run_episode

PEER = """
import contextlib, json, sys, time
from vimgolf_gym.lib import make_env_with_text
for line in sys.stdin:
    spec = json.loads(line)
    with contextlib.redirect_stdout(sys.stderr), make_env_with_text(spec["input"], spec["target"]) as env:
        start = time.perf_counter()
        passed = env.verify_keys(spec["solution"])
        seconds = time.perf_counter() - start
    print(json.dumps([passed, seconds]), flush=True)
"""
OURS, COLD, THEIRS = "drillyard", "drillyard, new sandbox each time", "vimgolf-gym verify_keys"


def busy_s() -> float:
    """CPU time of the whole machine, other work included, since neither side's Vim is a child of ours."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


async def measure(pairs: list[Solved], peer: "subprocess.Popen[str]") -> dict[str, list[tuple[bool, float, float]]]:
    """For each contender and solution: the verdict, wall time and CPU time."""
    assert peer.stdin and peer.stdout
    results: dict[str, list[tuple[bool, float, float]]] = {OURS: [], COLD: [], THEIRS: []}
    await run_episode(pairs[0][0], Oracle(), runner=await loop_runner())  # starts what a process starts once
    for number, (task, _) in enumerate(pairs):
        unseen = EnvSettings(
            sandbox=SandboxSettings(memory_mb=3000 + number)
        )  # no sandbox with these is there to reuse
        for name, settings in ((OURS, EnvSettings()), (COLD, unseen)):
            cpu, start = busy_s(), time.perf_counter()
            episode = await run_episode(task, Oracle(), settings=settings, runner=await loop_runner())
            results[name].append((episode.passed, time.perf_counter() - start, busy_s() - cpu))
        cpu = busy_s()
        print(json.dumps(task.spec), file=peer.stdin, flush=True)
        passed, seconds = json.loads(await asyncio.to_thread(peer.stdout.readline))
        results[THEIRS].append((passed, seconds, busy_s() - cpu))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("challenges", type=Path)
    parser.add_argument("solutions", type=Path)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--count", type=int, default=30)
    args = parser.parse_args()
    pairs = [pair for pair in solved_tasks(args.challenges, args.solutions) if pair[1]["replays"]]
    pairs = random.Random(0).sample(pairs, args.count)
    with tempfile.TemporaryDirectory() as home:  # the peer makes a cache folder when it is imported
        command, env = [args.peer_python, "-c", PEER], os.environ | {"HOME": home}
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as peer:
            results = asyncio.run(measure(pairs, peer))
    theirs = statistics.median(seconds for _, seconds, _ in results[THEIRS])
    print(f"{'':34}{'passed':>8}{'median ms':>11}{'mean ms':>9}{'machine CPU ms':>16}{'speed':>8}")
    for name, rows in results.items():
        passed, wall, cpu = zip(*rows, strict=True)
        median = statistics.median(wall)
        times = f"{median * 1e3:11.1f}{statistics.mean(wall) * 1e3:9.1f}{statistics.mean(cpu) * 1e3:16.0f}"
        print(f"{name:34}{sum(passed):>8}{times}{theirs / median:7.1f}x")


if __name__ == "__main__":
    main()
