"""One evaluation under faults. No episode may be lost, doubled or scored wrongly, and no process or mount be left.

A scripted model solves the even tasks and fails the odd ones. At seeded points of the run, this kills a worker, the
sandboxes' helper, the model server or drillyard itself, or fills the run's disk. Whenever drillyard ends early, the
same command resumes it. Run it as root: it mounts a small disk, in a mount table of its own.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random

from drillyard import read_table
from drillyard.sandbox.inside import linux

KINDS = ("worker", "helper", "model server", "drillyard", "full disk")
TASKS = 20
_ADOPT_ORPHANS = 36  # PR_SET_CHILD_SUBREAPER, so that whatever is left behind is still our descendant


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        command = "touch /tmp/done" if "even" in messages[1]["content"] else "true"
        text = f"<command>{command}</command>" if len(messages) < 3 else "<action>done</action>"
        body = json.dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def start_model(port: int) -> int:
    """Returns its pid."""
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", port), Model) as server:
        if not (pid := os.fork()):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # it would report each client that is killed
            server.serve_forever()
    return pid


def write_tasks(folder: Path) -> None:
    for number in range(TASKS):
        for name, text in {
            "instruction.md": f"Task {number} is {('even', 'odd')[number % 2]}. Create /tmp/done.",
            "environment/Dockerfile": "FROM drillyard/base",
            "tests/test_final_state.py": "import os\ndef test_done(): assert os.path.exists('/tmp/done')",
        }.items():
            (path := folder / str(number) / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)


def descendants(pid: int, holding: bytes = b"") -> list[int]:
    """Those that are alive, and whose command line holds that."""
    found, chosen = [pid], []
    for parent in found:
        with suppress(OSError):
            found += [
                int(n) for path in Path(f"/proc/{parent}/task").glob("*/children") for n in path.read_text().split()
            ]
            if parent != pid and (line := Path(f"/proc/{parent}/cmdline").read_bytes()) and holding in line:
                chosen.append(parent)
    return chosen


class Trial:
    def __init__(self, top: Path, episodes: int, random: Random) -> None:
        self.run, self.filler, self.random = top / "disk/run", top / "disk/filler", random
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.command = [
            sys.executable,
            "-m",
            "drillyard",
            "eval",
            top / "tasks",
            "--out-dir",
            self.run,
            "--workers",
            "2",
        ]
        self.command += ["--num-solutions", str(episodes // TASKS), "--model", "scripted"]
        self.command += ["--base-url", f"http://127.0.0.1:{self.port}/v1"]
        self.log, self.starts = top / "log", 0
        self._lines = self._bytes = 0
        self.model = start_model(self.port)
        self.start()

    def start(self) -> None:
        self.starts += 1
        with self.log.open("ab") as log:
            self.job = subprocess.Popen(self.command, stdout=log, stderr=log)

    def saved(self) -> int:
        with suppress(FileNotFoundError), (self.run / "episodes.jsonl").open("rb") as file:
            file.seek(self._bytes)
            whole = (data := file.read())[: data.rfind(b"\n") + 1]
            self._lines, self._bytes = self._lines + whole.count(b"\n"), self._bytes + len(whole)
        return self._lines

    def wait_for(self, episodes: int) -> bool:
        """False if the run has finished first."""
        while self.saved() < episodes:
            if (code := self.job.poll()) == 0:
                return False
            if code is not None:
                self.start()
            time.sleep(0.02)
        return self.job.poll() is None

    def strike(self, kind: str) -> bool:
        """Returns whether there was something to strike."""
        if kind == "drillyard":
            self.job.kill()
            self.job.wait()
        elif kind == "model server":
            os.kill(self.model, signal.SIGKILL)
            os.waitpid(self.model, 0)
            time.sleep(self.random.uniform(0, 5))
            self.model = start_model(self.port)
        elif kind == "full disk":
            with suppress(OSError), self.filler.open("wb", buffering=0) as file:
                while file.write(bytes(1 << 20)):
                    continue
            code = self.job.wait()
            self.filler.unlink()
            assert code == 1 and str(self.run) in self.log.read_text().splitlines()[-1], self.log.read_text()[-2000:]
        elif victims := descendants(self.job.pid, b"runners.processes" if kind == "worker" else b"import warden"):
            with suppress(ProcessLookupError):
                os.kill(self.random.choice(victims[:4]), signal.SIGKILL)
        else:
            return False
        return True


def main(episodes: int, faults: int, seed: int, top: Path) -> int:
    random, struck = Random(seed), Counter[str]()
    write_tasks(top / "tasks")
    mounts = Path("/proc/self/mountinfo").read_text()
    trial = Trial(top, episodes, random)
    try:
        for number, point in enumerate(sorted(random.sample(range(1, episodes * 3 // 4), faults))):
            if trial.wait_for(max(point, trial.saved() + 1)):
                struck[KINDS[number % len(KINDS)]] += trial.strike(KINDS[number % len(KINDS)])
        trial.wait_for(sys.maxsize)
        trial.start()  # it retries the faults that a finished run may still hold
        trial.wait_for(sys.maxsize)
    finally:
        trial.job.kill()
        os.kill(trial.model, signal.SIGKILL)
    deadline = time.monotonic() + 60
    while descendants(os.getpid()) and time.monotonic() < deadline:
        time.sleep(0.1)
    graded = [row for row in read_table(trial.run, replaced=True) if row["fault"] is None]
    places = Counter((row["task"], row["attempt"]) for row in graded)
    wrong = [row for row in graded if row["passed"] != (int(row["task"]) % 2 == 0)]
    problems = {
        "lost": episodes - len(places),
        "doubled": places.total() - len(places),
        "scored wrongly": len(wrong),
        "processes left": len(descendants(os.getpid())),
        "mounts changed": int(Path("/proc/self/mountinfo").read_text() != mounts),
        "tracebacks": trial.log.read_text().count("Traceback"),
    }
    print(json.dumps({"episodes": episodes, "faults": +struck, "starts": trial.starts, **problems}))
    if any(problems.values()):
        print(trial.log.read_text()[:20_000], *wrong, sep="\n", file=sys.stderr)
        print("The run is kept in", shutil.copytree(trial.run, f"{top}-failed"), file=sys.stderr)
    return any(problems.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    linux.private_mounts()
    linux.prctl(_ADOPT_ORPHANS, 1)
    with tempfile.TemporaryDirectory(prefix="drillyard-") as folder:
        os.mkdir(disk := f"{folder}/disk")
        linux.mount("tmpfs", disk, f"size={8 + args.episodes // 200}m")
        try:
            sys.exit(main(args.episodes // TASKS * TASKS, args.faults, args.seed, Path(folder)))
        finally:
            linux.detach(disk)
