"""What tests share: small tasks, the real program, and a scripted chat server."""

import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from drillyard.core.settings import EnvSettings
from drillyard.evaluate import checking
from drillyard.policies.scripted import Script
from drillyard.rollout.runners import Runner, run_episode
from drillyard.sandbox.file import File
from drillyard.worlds.terminal.files import write_files
from drillyard.worlds.terminal.spec import Spec

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
PROGRAM = [sys.executable, "-m", "drillyard"]
DONE_TEST = "import os\ndef test_done(): assert os.path.exists('/tmp/done')\n"


def task_files(tests=DONE_TEST, solution="touch /tmp/done", setup="", toml="", more=None):
    texts = {
        "instruction.md": "Create /tmp/done.",
        "task.toml": toml,
        "environment/Dockerfile": f"FROM drillyard/base\n{setup}\n",
        "tests/test_final_state.py": tests,
        "solution/solve.sh": solution,
        **(more or {}),
    }
    return {name: File(text.encode()) for name, text in texts.items() if text is not None}


def make_task(name="task", **parts):
    return Spec.from_files(task_files(**parts)).to_task(name)


def write_task(folder, **parts):
    write_files(folder, task_files(**parts))
    return folder


async def play(task, *commands, **settings):
    """An episode in which the agent sends these commands and then says it is done."""
    policy = Script(*(f"<command>{command}</command>" for command in commands))
    return await run_episode(task, policy, settings=EnvSettings(**settings))


async def check_task(task, settings):
    async with Runner() as runner:
        return await checking.check_task(task, settings, runner, repeats=getattr(settings, "repeats", 3))


async def write_to_a_full_disk(runner):
    """A job for a worker, which cannot import a test's own module."""
    Path("/dev/full").write_text("a")


def seen(episode, turn=0):
    return episode.turns[turn].step.observation[0].text


def cli(*args, code=0, **options):
    """Runs the real program and checks its exit code. With --json, `.json` holds what it printed."""
    done = subprocess.run([*PROGRAM, *map(str, args)], capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    done.json = json.loads(done.stdout) if "--json" in args and done.stdout else None
    return done


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


def completion(text, finish_reason="stop"):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}


def calls(*functions):
    """A completion that calls each (name, arguments). Arguments that are text are sent as they are."""
    listed = [
        {
            "id": f"id{n}",
            "type": "function",
            "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
        }
        for n, (name, given) in enumerate(functions)
    ]
    status, answer = completion(None, "tool_calls")
    answer["choices"][0]["message"]["tool_calls"] = listed
    return status, answer


@contextmanager
def chat_server(answer):
    """A server on loopback that offers the model `scripted`. `answer(body)` gives a reply's text, or (status, JSON)."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(200, {"data": [{"id": "scripted"}]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            server.requests.append({**body, "headers": self.headers})
            result = answer(body)
            self.send(*(completion(result) if isinstance(result, str) else result))

        def send(self, status, value, headers=()):
            data = json.dumps(value).encode()
            self.send_response(status)
            self.send_header("content-length", str(len(data)))
            for name in headers:
                self.send_header(name, headers[name])
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def workers(parent="self"):
    children = " ".join(path.read_text() for path in Path(f"/proc/{parent}/task").glob("*/children")).split()
    return [int(pid) for pid in children if b"runners.processes" in Path(f"/proc/{pid}/cmdline").read_bytes()]
