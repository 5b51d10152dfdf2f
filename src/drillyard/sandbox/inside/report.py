"""Runs one test file under pytest and reports each test as a line of JSON, on a descriptor that no child inherits.

An image's own Python and pytest may run this, so it keeps to what old versions have.
"""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from typing import Any, Literal

import pytest

from . import lookup

_MAX_MESSAGE = 1000
_NO_PLUGINS = "PYTEST_DISABLE_PLUGIN_AUTOLOAD"
# No ini file, no plugin and no conftest.py from outside /tests, which the agent never sees.
_OPTIONS = [
    "-c",
    "/dev/null",
    "--rootdir=/tests",
    "--confcutdir=/tests",
    "--import-mode=importlib",
    "-qs",
    "--tb=native",
]
_UNUSED_PLUGINS = ("cacheprovider", "faulthandler", "junitxml", "doctest", "stepwise", "pastebin", "warnings")


class Reporter:
    results = -1

    def say(self, **line: object) -> None:
        os.write(self.results, f"{json.dumps(line)}\n".encode())

    def run(self, session: pytest.Session, name: str) -> None:
        sys.path.append("/tests")
        folders = [os.getcwd(), *os.environ.get("PYTHONPATH", "").split(":")]
        lookup.install([folder for folder in folders if folder and not folder.startswith("/.grader")])
        os.environ.pop(_NO_PLUGINS, None)  # a test may run pytest on the agent's project
        if os.path.exists("/tests/conftest.py"):  # pytest looked for it when it started, before there were tests
            session.config.pluginmanager.import_plugin("conftest")
        items = session.perform_collect([f"/tests/{name}"])
        with suppress(OSError):  # tests may run the agent's programs, which must not read the answers
            os.unlink(f"/tests/{name}")
        self.say(collected=[item.nodeid for item in items if isinstance(item, pytest.Item)])
        for index, item in enumerate(items, 1):
            following = items[index] if index < len(items) else None
            session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        sys.stdout.flush()
        self.say(finished=True)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.say(test="collection", outcome=report.outcome, message=str(report.longrepr)[-_MAX_MESSAGE:])

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[Any]) -> pytest.TestReport:
        """In place of pytest's own, which spends longer formatting a failure than the test took."""
        outcome: Literal["passed", "failed"] = "failed" if call.excinfo else "passed"
        message = call.excinfo.exconly()[:_MAX_MESSAGE] if call.excinfo else None
        return pytest.TestReport(item.nodeid, item.location, {}, outcome, message, call.when)  # type: ignore[arg-type]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self.say(test=report.nodeid, outcome=report.outcome, message=str(report.longrepr or ""))


class Once(Reporter):
    def __init__(self, results: int, name: str) -> None:
        self.results, self._name = results, name

    def pytest_collection(self, session: pytest.Session) -> None:
        self.run(session, self._name)
        os._exit(0)


def start(plugin: Reporter) -> None:
    os.environ[_NO_PLUGINS] = "1"
    pytest.main([*_OPTIONS, *(f"-pno:{name}" for name in _UNUSED_PLUGINS)], plugins=[plugin])
