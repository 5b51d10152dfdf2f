"""How long do the viewer and `compare` take on large runs?

It writes two evaluations of made-up episodes, each of 8 turns and about 2.5 KiB. The peer is the first thing that a
researcher would write: `json.loads` on each line of the same files, keeping the outcomes.
"""

import argparse
import json
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from random import Random

import httpx

from drillyard import Episode, Grade, Message, Reply, Step, Task
from drillyard.core.records import Turn
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.rollout.task_sets import TaskSet

PROGRAM = (sys.executable, "-m", "drillyard")


def write_run(path: Path, tasks: list[Task], attempts: int, rate: float) -> None:
    step = Step(observation=(Message.of("user", "report.csv notes.txt " * 3),), action="ls", info={"code": 0})
    turns = (Turn(reply=Reply(text="<command>ls</command>"), step=step),) * 8
    grades = [Grade(passed=passed, reward=passed, evidence="1 test ran.") for passed in (False, True)]
    random, opening = Random(rate), (Message.of("user", "Tidy the folder. " * 10),)
    with RunFolder.writing(path, "eval", {"model": path.name, "num_solutions": attempts}) as run:
        run.record(TaskSet(tuple(tasks)))
        for task in tasks:
            for attempt in range(attempts):
                grade, seconds = grades[random.random() < rate], {"step": random.random()}
                episode = Episode(task=task, opening=opening, turns=turns, stop="done", outcome=grade, seconds=seconds)
                run.save(Slot.of(task, attempt), episode)


def timed(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def read_plainly(run: Path) -> list[bool]:
    with (run / "episodes.jsonl").open("rb") as lines:
        return [json.loads(line)["episode"]["outcome"]["passed"] for line in lines]


def view(run: Path, peer_s: float) -> None:
    started = time.perf_counter()
    with subprocess.Popen([*PROGRAM, "view", run, "--port", "0"], stdout=subprocess.PIPE, text=True) as viewer:
        assert viewer.stdout
        with httpx.Client(base_url=viewer.stdout.readline().strip(), timeout=600) as client:
            client.get("/").raise_for_status()
            print(f"view, a first partial page: {time.perf_counter() - started:.1f} s")
            while client.get("/version").text != (time.sleep(1) or client.get("/version").text):
                pass
            assert "Still reading" not in client.get("/").text
            print(f"view, all indexed: {time.perf_counter() - started:.1f} s")
            for path in ("/", "/run/0/episodes", "/run/0/episodes?result=failed&family=f3"):
                spent = timed(lambda path=path: client.get(path).raise_for_status())
                print(f"view, {path}: {spent:.3f} s, {peer_s / spent:.0f}x as fast as the peer")
        viewer.send_signal(signal.SIGINT)
    print(f"view, peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=12_500)
    parser.add_argument("--attempts", type=int, default=8)
    args = parser.parse_args()
    spec = {"instruction": "x" * 2000}
    tasks = [Task(id=f"t{n}", env="made-up", spec=spec, labels={"family": f"f{n % 50}"}) for n in range(args.tasks)]
    with tempfile.TemporaryDirectory() as folder:
        runs = [Path(folder, name) for name in "ab"]
        for run, rate in zip(runs, (0.4, 0.5), strict=True):
            write_run(run, tasks, args.attempts, rate)
        print(
            f"each run: {args.tasks * args.attempts} episodes, {(runs[0] / 'episodes.jsonl').stat().st_size >> 20} MiB"
        )
        peer_s = timed(lambda: [read_plainly(run) for run in runs])
        view(runs[0], peer_s / 2)
        spent = timed(lambda: subprocess.run([*PROGRAM, "compare", *runs, "--json"], check=True, capture_output=True))
        print(f"compare: {spent:.1f} s; the peer reads both in {peer_s:.1f} s, so {peer_s / spent:.1f}x as fast")


if __name__ == "__main__":
    main()
