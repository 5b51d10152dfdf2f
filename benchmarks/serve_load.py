"""Many clients at once on one `drillyard serve`, some of which vanish. Counts wrong rewards and leaked sandboxes.

    python benchmarks/serve_load.py [--clients 256] [--episodes 5000] [--workers 0]

Every episode has a real sandbox with a random number in it. A client reads the number and then answers rightly,
answers wrongly, or overwrites the file and answers what it wrote. One in ten drops its connection instead, between
steps or during a command. Half speak each protocol. The peer is the same episodes run in this process.
"""

import argparse
import asyncio
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from drillyard.integrations.lifetime import loop_runner
from drillyard.policies.scripted import Oracle
from drillyard.rollout.many import for_each
from drillyard.rollout.runners import run_episode
from drillyard.rollout.runners.server.client import client_options
from drillyard.rollout.task_sets import load_tasks

PROBLEM = {
    "description": "Which number is in /secret?",
    "create": {"init": "echo $((RANDOM + 1))$RANDOM > /secret"},
    "evaluation": {"check": [None, '[ "$1" = "${2%?}" ]'], "example": "cat /secret"},
}
FATES = {"right": 50, "wrong": 20, "cheats": 20, "vanishes": 5, "vanishes in a command": 5}


def bash(code: str) -> str:
    return f"Act: bash\n```bash\n{code}\n```"


async def play(url: str, number: int) -> str:
    """Returns the episode's fate, or what went wrong."""
    fate, tinker = random.Random(number).choices(list(FATES), list(FATES.values()))[0], number % 2
    async with httpx.AsyncClient(base_url=url, **client_options(600)) as client:
        name: dict[str, Any] = {"instance_id": str(number)}
        while True:
            started = await client.post("/reset" if tinker else "/api/episode/start", json={**name, "sample_id": 0})
            if started.status_code != httpx.codes.TOO_MANY_REQUESTS:
                break
        name["episode_id"] = started.raise_for_status().json().get("episode_id")

        async def step(text: str) -> Any:
            body = {**name, "action": text if tinker else {"type": "text", "content": text}}
            return (await client.post("/step" if tinker else "/api/episode/step", json=body)).raise_for_status().json()

        if fate == "vanishes in a command":
            with suppress(TimeoutError):
                await asyncio.wait_for(step(bash("sleep 999 & sleep 3")), 1)
            return fate
        seen = await step(bash("cat /secret; echo 0 > /secret" if fate == "cheats" else "cat /secret"))
        if fate == "vanishes":
            return fate
        secret = (seen["observation"] if tinker else seen["observation"]["content"]).split()[-1]
        last = await step(f"Act: answer({ {'right': secret, 'wrong': int(secret) + 1, 'cheats': 0}[fate] })")
        return fate if (seen["reward"], last["done"], last["reward"]) == (0, True, fate == "right") else "WRONG REWARD"


def descendants(pid: int) -> int:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            children.setdefault(int(stat.read_text().rpartition(")")[2].split()[1]), []).append(int(stat.parent.name))
    family = [pid]
    for member in family:
        family += children.get(member, [])
    return len(family) - 1


async def measure(url: str, pid: int, problems: Path, args: argparse.Namespace) -> bool:
    fates: Counter[str] = Counter()

    async def one(number: int) -> None:
        try:
            fates[await play(url, number)] += 1
        except httpx.HTTPError as error:
            fates[f"ERROR {str(error)[:60] or type(error).__name__}"] += 1

    async def local(_: int) -> None:
        assert (await run_episode(task, Oracle(), runner=await loop_runner())).passed

    async def live() -> int:
        async with httpx.AsyncClient(**client_options(600)) as client:
            return int((await client.get(f"{url}/health")).json()["active_episodes"])

    for _ in range(1 + 20 * args.workers):  # so that each process of the server has started its lasting helper
        async with httpx.AsyncClient(base_url=f"{url}/api/episode", **client_options(600)) as client:
            await client.post("/cancel", json=(await client.post("/start", json={"sample_id": 0})).json())
    task, before, start = load_tasks(problems).tasks[0], descendants(pid), time.perf_counter()
    await for_each(range(args.episodes), one, jobs=args.clients)
    served = args.episodes / (time.perf_counter() - start)
    start = time.perf_counter()
    await for_each(range(args.clients), local, jobs=args.clients)
    direct = args.clients / (time.perf_counter() - start)
    deadline = time.monotonic() + 2 * args.idle_timeout + 60
    while (left := await live()) and time.monotonic() < deadline:
        await asyncio.sleep(3)
    leaked = descendants(pid) - before
    print(dict(fates))
    print(f"{served:.1f} episodes/s served, {direct:.1f} in this process: {served / direct:.2f}")
    print(f"Afterwards: {left} live episodes, {leaked} more processes under the server than before")
    return set(fates) <= set(FATES) and not left and not leaked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clients", type=int, default=256)
    parser.add_argument("--episodes", type=int, default=5000)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--idle-timeout", type=float, default=45)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (problems := Path(folder, "secret.json")).write_text(json.dumps(PROBLEM))
        command = [sys.executable, "-m", "drillyard", "serve", str(problems), "--port", "0", "--json"]
        command += [f"--idle-timeout={args.idle_timeout}", f"--workers={args.workers}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout
                fine = asyncio.run(measure(json.loads(server.stdout.readline())["url"], server.pid, problems, args))
            finally:
                server.terminate()
    print(f"The server exited with {server.returncode}")
    sys.exit(not fine or server.returncode)


if __name__ == "__main__":
    main()
