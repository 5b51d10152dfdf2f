"""Many sandboxes: what each costs while live, whether a long run leaks, and what a build or a fork takes.

python benchmarks/sandbox_scale.py live|soak|layers [--count N]
"""

import argparse
import asyncio
import json
import os
import re
import secrets
import statistics
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from sandbox_episode import task

from drillyard.core.settings import SandboxSettings
from drillyard.integrations.lifetime import loop_runner
from drillyard.policies.scripted import Oracle
from drillyard.rollout.many import for_each
from drillyard.rollout.runners import run_episode
from drillyard.sandbox.backends import limits
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.backends.shell import Shell
from drillyard.sandbox.file import File
from drillyard.sandbox.images.base_image import base_image
from drillyard.sandbox.images.build import build_image

SETTINGS = SandboxSettings()


def family() -> list[Path]:
    """This process and its descendants, as folders of /proc."""
    found = [Path(f"/proc/{os.getpid()}")]
    for process in found:
        for children in process.glob("task/*/children"):
            with suppress(OSError):
                found += [Path("/proc", pid) for pid in children.read_text().split()]
    return found


def groups() -> list[Path]:
    homes = limits.available().homes
    return list(Path(homes["memory"]).glob(f"{limits.prefix(os.getpid())}*")) if "memory" in homes else []


def footprint() -> dict[str, float]:
    processes = family()
    rollups = "".join((process / "smaps_rollup").read_text() for process in processes)
    return {
        "processes": len(processes),
        "pss_mib": round(sum(map(int, re.findall(r"(?m)^Pss: +(\d+)", rollups))) / 1024, 1),
        "anonymous_mib": round(sum(map(int, re.findall(r"(?m)^Anonymous: +(\d+)", rollups))) / 1024, 1),
        "descriptors": sum(len(os.listdir(process / "fd")) for process in processes),
        "mounts": sum((process / "mountinfo").read_text().count("\n") for process in processes),
        "cgroups": len(groups()),
    }


async def live(count: int) -> None:
    image = await base_image()
    async with AsyncExitStack() as stack:
        shells: list[Shell] = []

        async def start(_: int) -> None:
            sandbox = await stack.enter_async_context(open_sandbox(image, SETTINGS))
            shells.append(shell := await stack.enter_async_context(Shell(sandbox)))
            await shell.run("echo $$ > /srv/mine", timeout_s=600)

        await start(0)
        before, began = footprint(), time.perf_counter()
        await for_each(range(count - 1), start, jobs=16)
        seconds = time.perf_counter() - began
        results = await asyncio.gather(*(shell.run("test -s /srv/mine", timeout_s=600) for shell in shells))
        usage = "memory.current" if limits.available().unified else "memory.usage_in_bytes"
        report = {
            "answering": sum(result.code == 0 for result in results),
            "start_s": round(seconds, 1),
            "pss_mib_each": round((footprint()["pss_mib"] - before["pss_mib"]) / (count - 1), 2),
            # Unlike PSS, this counts the kernel's share: namespaces, mounts and page tables.
            "cgroup_mib_each": round(sum(int((group / usage).read_text()) for group in groups()) / count / 2**20, 2),
        }
        print(json.dumps(report), flush=True)


async def soak(count: int) -> None:
    problem, passed = task(), 0

    async def one(_: int) -> None:
        nonlocal passed
        episode = await run_episode(problem, Oracle(), runner=await loop_runner())
        passed += episode.passed

    for batch in range(1, 21):
        await for_each(range(count // 20), one, jobs=4)
        await asyncio.sleep(0.5)  # for the last processes to be reaped
        print(json.dumps({"episodes": batch * (count // 20), "passed": passed, **footprint()}), flush=True)


async def layers(count: int) -> None:
    times: dict[str, list[float]] = {}

    def lap(name: str, began: float) -> None:
        times.setdefault(name, []).append(time.perf_counter() - began)

    async with open_sandbox(await base_image(), SETTINGS) as parent:
        await parent.write_files({f"/srv/{number}": File(b"x" * 1000) for number in range(1000)})
        for _ in range(count):
            for name, last in (("copy_build_ms", ""), ("run_build_ms", "RUN true")):
                files, began = {str(n): File(secrets.token_bytes(1000)) for n in range(10)}, time.perf_counter()
                await build_image(f"FROM drillyard/base\nWORKDIR /home/user\nCOPY . .\n{last}", files, SETTINGS)
                lap(name, began)
            began = time.perf_counter()
            async with parent.snapshot() as image:
                lap("snapshot_1000_files_ms", began)
                for name, source in (("start_fork_ms", image), ("start_plain_ms", parent.image)):
                    began = time.perf_counter()
                    async with open_sandbox(source, SETTINGS):
                        lap(name, began)
    print(json.dumps({name: round(1000 * statistics.median(values), 1) for name, values in times.items()}))


def main() -> None:
    jobs = {"live": (live, 1024), "soak": (soak, 20_000), "layers": (layers, 20)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--count", type=int)
    args = parser.parse_args()
    job, count = jobs[args.job]
    asyncio.run(job(args.count or count))


if __name__ == "__main__":
    main()
