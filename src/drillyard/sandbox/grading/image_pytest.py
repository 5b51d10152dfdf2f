"""Runs pytest with the image's own Python: on other base images, in virtual environments and in containers."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from drillyard.core.errors import TaskError
from drillyard.sandbox.backends.interface import Exec, Sandbox
from drillyard.sandbox.guard import Guard

_IMAGE = "/.grader/image"
_PROBE = """
import importlib.util, json, os, site, sys
packages = [folder for folder in site.getsitepackages() if os.path.isdir(folder)]
if not importlib.util.find_spec("pytest"):
    packages.append("/usr/lib/python3/dist-packages")  # a virtual environment borrows the system's
    sys.path.append(packages[-1])
if importlib.util.find_spec("pytest"):
    python, *packages = map(os.path.realpath, [sys.executable, *packages])
    print(json.dumps({"python": python, "executable": sys.executable, "packages": packages}))
"""
_START = "import sys; sys.path.append('/.grader'); from inside import image_pytest as m; sys.path.pop(); m.main()"
_STARTED = b'{"started": true}\n'
_START_S = 10  # on top of the tests' own time


async def image_pytest(
    sandbox: Sandbox, test_file: str, guard: Guard, found: dict[str, Any], timeout_s: float, env: Mapping[str, str]
) -> Exec:
    """`found` says where the image's Python is, and is filled if it is empty. Raises TaskError if it has no pytest."""
    if not found:
        # Asked of the untouched image, so the agent can stop the question but not change the answer.
        argv = ["/usr/sbin/chroot", _IMAGE, "python3", "-IB", "-c", _PROBE]
        asked = await sandbox.exec(argv, timeout_s=60, guard=Guard())
        if asked.code > 127 or b"cannot be graded" in asked.stderr:
            return dataclasses.replace(asked, stdout=_STARTED)
        if not asked.stdout.startswith(b'{"python"'):
            raise TaskError(
                "The image has no python3 with pytest to run the tests. Add `RUN pip install pytest` to the "
                f"Dockerfile, or pass --base-image builtin.\n{asked.output[-500:]}"
            )
        found.update(json.loads(asked.stdout))
    job = found | {"packages": [*map(_untouched, found["packages"])], "test_file": test_file}
    done = await sandbox.exec(
        [_untouched(found["python"]), "-ISB", "-c", _START],
        timeout_s=timeout_s + _START_S,
        stdin=json.dumps(job).encode(),
        env=env,
        guard=dataclasses.replace(guard, image_pytest=True),
    )
    return dataclasses.replace(done, stdout=_STARTED + done.stdout)


def _untouched(path: str) -> str:
    """The view guards /usr. Anything else, such as /opt/venv, must be taken from the image's own mount."""
    return path if path.startswith("/usr/") else _IMAGE + path
