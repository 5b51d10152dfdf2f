"""A pytest that has already started, and forks once for each sandbox it grades.

It runs on the built-in base image only, because it holds the privilege to enter any sandbox. Starting pytest costs
ten times what a typical task's tests do, so the fork happens as late as it can: just before collection.
"""

import base64
import gc
import importlib
import json
import os
import signal
import site
import socket
import sys
from typing import Any

import pytest

from . import compiled, enter, grader_view, linux, report

_COMMON = ("csv", "datetime", "hashlib", "sqlite3", "subprocess", "tarfile", "zipfile", "encodings.idna")
# pytest keeps the copies it has loaded. Tests import afresh, since their image may have installed newer ones.
_REPLACEABLE = ("attr", "attrs", "iniconfig", "packaging")


class Zygote(report.Reporter):
    def pytest_collection(self, session: pytest.Session) -> bool:
        channel = socket.socket(fileno=os.dup(0))
        os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
        home = os.open("/proc/self/ns/pid", os.O_RDONLY)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        for name in [name for name in sys.modules if name.partition(".")[0] in _REPLACEABLE]:
            del sys.modules[name]
        gc.freeze()
        while received := linux.receive(channel):
            request, fds = received
            self._fork(session, request, fds, home, private=[channel.fileno(), home])
            for fd in fds:
                os.close(fd)
        os._exit(0)

    def _fork(
        self, session: pytest.Session, request: dict[str, Any], fds: list[int], home: int, private: list[int]
    ) -> None:
        init, self.results, output, code, *lent = fds
        view, doors = lent[: request["mounts"]], lent[request["mounts"] :]

        def grade() -> None:
            enter.redirect([0, output, output])
            try:
                env = enter.enter(request, init, doors, view)
            except grader_view.Wrecked as error:
                self.say(wrecked=str(error))
                return
            except Exception as error:
                self.say(fault=f"{type(error).__name__}: {error}")
                return
            for fd in (init, view[0], output, *private):
                os.close(fd)
            name = request["test_file"]
            source = base64.b64decode(request["guard"]["files"][name][1])
            compiled.prepare(f"/tests/{name}", source, code, session.config)
            os.environ.clear()
            os.environ.update(env)
            sys.path.remove("/.grader")
            importlib.invalidate_caches()
            site.addsitepackages(set(sys.path))
            self.run(session, name)

        try:
            enter.fork_into(init, home, grade, output)
            # From here on, a grader that ends without a verdict in a live sandbox was killed from inside it.
            line = json.dumps({"started": True})
        except OSError as error:
            line = json.dumps({"fault": f"cannot start the grader: {error}"})
        try:
            os.write(self.results, f"{line}\n".encode())
        except BrokenPipeError:
            return  # the episode was cancelled


def main() -> None:
    for name in _COMMON:
        importlib.import_module(name)
    report.start(Zygote())
