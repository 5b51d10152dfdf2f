"""What share of a job's CPU time is spent in its one coordinating process, with workers and without?

Each job runs at two sizes, and the difference between them is taken, which leaves start-up out.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from sandbox_episode import FILES

from drillyard.sandbox.inside import linux
from drillyard.worlds.terminal.files import write_files

PROGRAM = (sys.executable, "-m", "drillyard")
_ADOPT_ORPHANS = 36  # PR_SET_CHILD_SUBREAPER, so that the time of every process comes back to us


def cpu_seconds(job: str, count: int, workers: int) -> tuple[float, float]:
    """Of the coordinating process, and of all."""
    with tempfile.TemporaryDirectory() as top:
        for number in range(count if job == "check" else 1):
            write_files(Path(top, "tasks", str(number)), FILES)
        attempts = ["--model", "oracle", "--num-solutions", str(count)]
        flags = {
            "eval": [f"{top}/tasks", *attempts, "--out-dir", f"{top}/run"],
            "check": [f"{top}/tasks"],
            "generate": ["terminal", "--num-tasks", str(count), "--difficulty", "medium", "--out-dir", f"{top}/run"],
            "serve": [f"{top}/tasks", "--port", "0"],
        }[job]
        command = [*PROGRAM, job, *flags, "--workers", str(workers), "--json"]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        assert process.stdout
        said = json.loads(process.stdout.readline())
        if job == "serve":
            subprocess.run([*PROGRAM, "eval", said["url"], *attempts], check=True, capture_output=True)
            process.send_signal(signal.SIGINT)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        everything = 0.0
        with suppress(ChildProcessError):
            while usage := os.wait3(0)[2]:
                everything += usage.ru_utime + usage.ru_stime
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), everything


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1000, help="for check and generate, a tenth as many tasks")
    args = parser.parse_args()
    linux.prctl(_ADOPT_ORPHANS, 1)
    for job in ("eval", "serve", "check", "generate"):
        count = args.episodes // (1 if job in ("eval", "serve") else 10)
        for workers in (0, 1):
            small, large = (cpu_seconds(job, size, workers) for size in (2, 2 + count))
            own, everything = (more - less for less, more in zip(small, large, strict=True))
            print(f"{job}, {workers} workers: {own / everything:.1%} of {1000 * everything / count:.0f} ms", flush=True)


if __name__ == "__main__":
    main()
