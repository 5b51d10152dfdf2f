"""Offers one emulator and android_world's tasks over HTTP on loopback. Run it with the Python that has android_world.

It serves one request at a time, so a call that hangs also hangs /health. Status 422 is the agent's mistake, 410 the
task's, and 500 the device's.
"""

import argparse
import base64
import difflib
import functools
import importlib
import io
import json
import random
import re
import shlex
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

_TEXTS = ("text", "content_description", "hint_text", "resource_name")
_FLAGS = ("checkable", "checked", "clickable", "editable", "focused", "scrollable", "visible")
_MAX_REQUEST_BYTES = 1 << 20
_CALL_TIMEOUT_S = 60


class Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def _module(name: str) -> Any:
    return importlib.import_module(f"android_world.{name}")


def task_types() -> dict[str, Any]:
    registry = _module("registry").TaskRegistry()
    return dict(registry.get_registry(registry.ANDROID_WORLD_FAMILY))


def make_task(kind: Any, seed: int, env: Any) -> Any:
    kind.set_device_time(env)
    random.seed(seed)
    return kind({**kind.generate_random_params(), "seed": seed})


def budget_of(task: Any) -> int:
    return int(10 * task.complexity)


class Bridge:
    """Each public method is a route. The connection to the emulator lasts as long as the process."""

    ROUTES = ("health", "start", "observe", "input", "open", "answer", "score", "finish")

    def __init__(self, env: Any) -> None:
        self._env, self._adb, self._types = env, _module("env.adb_utils"), task_types()
        self._task: Any = None

    def health(self) -> None:
        if self._shell("getprop", "sys.boot_completed").strip() != "1":
            raise RuntimeError("The emulator does not answer.")

    def start(self, task_type: str, seed: int) -> dict[str, Any]:
        if task_type not in self._types:
            near = "".join(f" Did you mean {name!r}?" for name in difflib.get_close_matches(task_type, self._types, 1))
            raise Refusal(410, f"android_world has no task {task_type!r}.{near}")
        self.finish()  # of a client that died
        self._task = task = make_task(self._types[task_type], seed, self._env)
        task.initialize_task(self._env)
        self._env.reset(go_home=task.start_on_home_screen)
        self._env.hide_automation_ui()
        return {"goal": task.goal, "max_steps": budget_of(task)}

    def observe(self, pixels: bool) -> dict[str, Any]:
        state = self._env.get_state(wait_to_stabilize=True)
        width, height = self._env.logical_screen_size
        elements = [
            {name: getattr(element, name) for name in (*_TEXTS, *(f"is_{flag}" for flag in _FLAGS))}
            | {"box": [int(edge) for edge in (box.x_min, box.y_min, box.x_max, box.y_max)]}
            for element in state.ui_elements
            if (box := element.bbox_pixels)
        ]
        return {"width": width, "height": height, "elements": elements, "png": _png(state.pixels) if pixels else None}

    def input(self, calls: list[list[str]]) -> None:
        """In place of android_world's own, which looks indices up in a fresh tree and passes over failed calls."""
        if any(words[0] not in ("input", "sleep") for words in calls):
            raise Refusal(400, "Only `input` and `sleep` can be called.")
        for words in calls:
            self._shell(*words)

    def open(self, app_name: str) -> None:
        """android_world would put a name that it does not know into a shell command, unquoted."""
        if self._adb.get_adb_activity(app_name) is None:
            installed = self._shell("pm", "list", "packages").split()
            if not re.fullmatch(r"[\w.]+", app_name) or f"package:{app_name}" not in installed:
                raise Refusal(422, "There is no such app. Open it from the home screen, or give its package name.")
        self._adb.launch_app(app_name, self._env.controller)

    def answer(self, text: str) -> None:
        """Question tasks read it from here. android_world would also send it through the shell, to display it."""
        self._env.interaction_cache = text

    def score(self) -> dict[str, float]:
        """Some checks take a failed read for a wrong state, so the device must answer before and after."""
        self.health()
        score = float(self._task.is_successful(self._env))
        self.health()
        return {"score": score}

    def finish(self) -> None:
        task, self._task = self._task, None
        if task:
            task.tear_down(self._env)

    def _shell(self, *words: str) -> str:
        response = self._adb.issue_generic_request(["shell", shlex.join(words)], self._env.controller, _CALL_TIMEOUT_S)
        self._adb.check_ok(response)
        return str(response.generic.output.decode(errors="replace"))


def _png(pixels: Any) -> str:
    from PIL import Image

    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return base64.b64encode(buffer.getvalue()).decode()


def serve(bridge: Bridge, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_POST(self) -> None:
            try:
                status, body = 200, json.dumps(self._dispatch() or {})
            except Refusal as refusal:
                status, body = refusal.status, str(refusal)
            except Exception as error:
                traceback.print_exc()
                status, body = 500, f"{type(error).__name__}: {error}"
            data = body.encode(errors="replace")
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def _dispatch(self) -> Any:
            length = self.headers.get("Content-Length", "")
            if not length.isdecimal() or int(length) > _MAX_REQUEST_BYTES:
                raise Refusal(413, "A request is JSON of at most 1 MiB.")
            body = self.rfile.read(int(length))
            if "Origin" in self.headers:
                raise Refusal(403, "Web pages may not drive the emulator.")
            if self.path[1:] not in bridge.ROUTES:
                raise Refusal(404, "This is drillyard's bridge. Check options.android.server.")
            return getattr(bridge, self.path[1:])(**json.loads(body))

        def log_message(self, *_: Any) -> None:
            pass

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        server.serve_forever()


def connect(args: argparse.Namespace) -> Any:
    # android_world has no setting for the adb server, and would use and restart the shared one on port 5037.
    config = _module("env.android_world_controller").config_classes
    config.AdbControllerConfig = functools.partial(config.AdbControllerConfig, adb_server_port=args.adb_server_port)
    return _module("env.env_launcher").load_and_setup_env(
        console_port=args.console_port, emulator_setup=args.setup, adb_path=args.adb, grpc_port=args.grpc_port
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="print each task type's budget of steps, as JSON")
    serving = commands.add_parser("serve")
    for name in ("--port", "--console-port", "--grpc-port", "--adb-server-port"):
        serving.add_argument(name, type=int, required=True)
    serving.add_argument("--adb", required=True, help="the path of adb")
    serving.add_argument("--setup", action="store_true", help="first install android_world's apps")
    args = parser.parse_args()
    if args.command == "list":
        print(json.dumps({name: budget_of(make_task(kind, 0, None)) for name, kind in task_types().items()}))
        return
    env = connect(args)
    try:
        serve(Bridge(env), args.port)
    finally:
        env.close()


if __name__ == "__main__":
    main()
