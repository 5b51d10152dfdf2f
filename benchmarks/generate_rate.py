"""What a fully checked terminal task costs, and whether that grows with the number of tasks.

`rate` makes medium and hard tasks from the grammar, with their near misses. Its yardstick is one run of pytest in a new
process, which is the least that checking a task costs without a waiting grader. `run` is one unbroken run of easy
tasks, timed in blocks. `window` adds easy tasks, in turns, to folders that were filled with 1,000 and 10,000 unchecked
ones.
"""

import argparse
import asyncio
import ctypes
import json
import os
import platform
import secrets
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from drillyard.core.files import Journal
from drillyard.core.generation import GenerateSettings
from drillyard.generate.generation import generate
from drillyard.worlds.registry import generating

EASY = ("copy-file", "delete-file", "make-file", "make-folder", "rename-file", "write-word")


class CpuClock:
    """Counts this process and all that it starts from now on. `getrusage` misses what is killed with a sandbox."""

    def __init__(self) -> None:
        software, task_clock, inherit = 1, 1, 2
        attributes = struct.pack("IIQQQQQ", software, 128, task_clock, 0, 0, 0, inherit).ljust(128, b"\0")
        perf_event_open = {"x86_64": 298, "aarch64": 241}[platform.machine()]
        self._fd = ctypes.CDLL(None, use_errno=True).syscall(perf_event_open, attributes, 0, -1, -1, 8)
        if self._fd < 0:
            sys.exit(f"perf_event_open: {os.strerror(ctypes.get_errno())}. Lower kernel.perf_event_paranoid.")

    def seconds(self) -> float:
        return int.from_bytes(os.read(self._fd, 8), sys.byteorder) / 1e9


def fresh(count: int, families: tuple[str, ...] = ()) -> GenerateSettings:
    """With a new seed, so that no image is in the cache."""
    return GenerateSettings(num_tasks=count, families=families, seed=secrets.randbits(32))


async def rate(clock: CpuClock, folder: Path, count: int | None) -> dict[str, object]:
    settings = fresh(count or 108).model_copy(update={"difficulties": ("medium", "hard")})
    cpu, wall = clock.seconds(), time.monotonic()
    report = await generate("terminal", settings, folder / "tasks")
    cpu, wall = clock.seconds() - cpu, time.monotonic() - wall
    (folder / "test_one.py").write_text("def test_one():\n    assert True\n")
    start, env = clock.seconds(), {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    argv = [sys.executable, "-m", "pytest", "test_one.py"]
    for _ in range(5):
        subprocess.run(argv, cwd=folder, env=env, check=True, capture_output=True)
    return {
        "tasks": report.generated,
        "rejects": [line for line in Journal(folder / "tasks/generation.jsonl") if line["status"] != "ok"],
        "cpu_s_per_task": cpu / report.generated,
        "pytest_starts_per_task": cpu / report.generated / ((clock.seconds() - start) / 5),
        "cores_obtained": cpu / wall,
        "tasks_per_wall_hour": 3600 * report.generated / wall,
        "tasks_per_hour_on_two_cores": 7200 * report.generated / cpu,
    }


async def run(clock: CpuClock, folder: Path, count: int | None) -> dict[str, object]:
    total, journal = count or 10_000, folder / "generation.jsonl"
    job = asyncio.create_task(generate("terminal", fresh(total, EASY), folder))
    done, cpu, blocks, offset, since = 0, clock.seconds(), {}, 0, 0
    while not job.done():
        await asyncio.wait([job], timeout=1)
        if journal.exists():
            with journal.open("rb") as file:
                file.seek(offset)
                done, offset = done + file.read().count(b"\n"), file.tell()
        if done > since and (done - since >= total // 5 or job.done()):
            blocks[f"{since}-{done}"] = (clock.seconds() - cpu) / (done - since)
            cpu, since = clock.seconds(), done
    return {"rejected": job.result().rejected, "cpu_s_per_task": blocks}


async def window(clock: CpuClock, folder: Path, count: int | None) -> dict[str, object]:
    step, settings, spent = count or 40, {size: fresh(size, EASY) for size in (1000, 10_000)}, {1000: 0.0, 10_000: 0.0}
    for size, given in settings.items():
        supply, journal = generating("terminal")[1].supply(given), Journal(folder / str(size) / "generation.jsonl")
        for index in range(size):
            generating("terminal")[1].write(task := supply(index), folder / str(size))
            journal.append({"index": index, "id": task.id, "stage": "check", "status": "ok"})
    for turn in (1, 2):
        for size, given in settings.items():
            start = clock.seconds()
            await generate("terminal", given.model_copy(update={"num_tasks": size + turn * step}), folder / str(size))
            spent[size] += (clock.seconds() - start) / (2 * step)
    return {"cpu_s_per_task": spent, "ratio": spent[10_000] / spent[1000]}


async def main() -> None:
    modes = {"rate": rate, "run": run, "window": window}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=modes)
    parser.add_argument("--tasks", type=int)
    args, clock = parser.parse_args(), CpuClock()
    with tempfile.TemporaryDirectory(prefix="drillyard-") as folder:
        await generate("terminal", fresh(1, EASY), Path(folder, "warm-up"))
        print(json.dumps(await modes[args.mode](clock, Path(folder), args.tasks), indent=2))


if __name__ == "__main__":
    asyncio.run(main())
