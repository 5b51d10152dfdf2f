"""Grades a repair, in a fresh copy of the task's image. Of the agent's work it takes only the listed source files."""

import json
import os
import re
import tarfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

SOURCES = "/opt/source-files.txt"
HANDED_OVER = "/logs/artifacts/sources.tar"
_MAX_SOURCE_BYTES = 8 << 20
_COUNT = re.compile(r"(?im)\b(\d+) (?:passed|passing|tests?\b|examples?\b)|^\W*(?:pass|passed|tests run)[:=]? *(\d+)")


def tests_counted(output: str) -> int:
    """How many tests a runner's summary speaks of, or 0 if it has none that is known."""
    return max((int(one or other) for one, other in _COUNT.findall(output)), default=0)


def _take_sources() -> None:
    allowed = set(Path(SOURCES).read_text().split("\n"))
    with suppress(OSError, tarfile.TarError), tarfile.open(HANDED_OVER, "r:") as archive:
        for member in archive:
            if member.name in allowed and member.isfile() and member.size <= _MAX_SOURCE_BYTES:
                file = archive.extractfile(member)
                if file and (data := file.read()) != Path(member.name).read_bytes():
                    Path(member.name).write_bytes(data)


def _contents(paths: Sequence[str]) -> list[bytes | None]:
    return [Path(path).read_bytes() if os.path.isfile(path) else None for path in paths]


def _complaint(plan: dict[str, Any], apart: Callable[..., Any]) -> str | None:
    def run() -> Any:
        return apart(plan["command"], os.getcwd(), plan["timeout_s"], os.environ["HOME"])

    _take_sources()
    tests, control = _contents(plan["tests"]), plan["control"]
    ran = run()
    print(ran.out[-3000:], ran.err[-3000:])
    if ran.code != 0:
        return "The tests ran out of time." if ran.code is None else "The tests fail."
    if tests_counted(ran.out + ran.err) < plan["count"]:
        return "Fewer tests ran than the code base has."
    if _contents(plan["tests"]) != tests:
        return "The tests were changed while they ran."
    if control:
        # Code that a test runner loads can end it with success. Such code also passes a test that cannot pass.
        Path(control["path"]).unlink()
        Path(control["path"]).write_bytes(control["text"].encode())
        os.chmod(control["path"], 0o755)
        later = os.stat(control["path"]).st_mtime + 2
        os.utime(control["path"], (later, later))
        if run().code == 0:
            return "The command also succeeds with a test that must fail."
    return None


def judge(apart: Callable[..., Any]) -> None:
    plan = json.loads(Path("/tests/plan.json").read_text())
    os.chdir(plan["folder"])
    complaint = _complaint(plan, apart)
    print(complaint or "The tests pass.")
    Path("/logs/verifier/reward.txt").write_text("0\n" if complaint else "1\n")
