"""Asks for the grader's view of a sandbox, in the JSON that `inside/view.py` builds it from."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from drillyard.sandbox.file import File

_SYSTEM_PATH = re.compile(r"(?<![\w./-])/(?:usr|s?bin|lib)(?:/\.?[\w+@-](?:[\w.+@-]*[\w+])?)+")


@dataclass(frozen=True)
class Guard:
    """Asks for the grader's view: the image's own programs, and `files` under /tests, unseen by the agent."""

    files: Mapping[str, File] = field(default_factory=dict)
    agent_paths: tuple[str, ...] = ()
    """System paths that the task asks the agent to change, and where its version is therefore shown."""
    instruction: str | None = None
    """What the agent was asked. If given, the changes under /usr that `inside/changes.py` allows are shown too."""
    cold_grader: bool = False
    """Lends the code that `cold.py` runs."""
    reward_folder: bool = False
    """Makes /logs/verifier an empty folder of the view's own."""
    layers: tuple[str, ...] = ()
    """Layers that the grader sees above the image's own, and that the agent never sees."""


def _system_paths(text: str) -> list[str]:
    """/bin, /sbin and /lib are taken for links into /usr, as they are in today's distributions."""
    return [f"/usr{path.removeprefix('/usr')}" for path in _SYSTEM_PATH.findall(text)]


def _files(files: Mapping[str, File]) -> dict[str, Any]:
    return {name: [file.mode, base64.b64encode(file.data).decode()] for name, file in files.items()}


def view(guard: Guard, scratch_mb: int, mounted: Sequence[str] = ()) -> dict[str, Any]:
    """`mounted` are files in /etc that the back end mounts over the image's."""
    scripts = (file.data.decode(errors="replace") for name, file in guard.files.items() if name[-3:] in (".py", ".sh"))
    words = None if guard.instruction is None else list(set(re.findall(r"\w+", guard.instruction.lower())))
    return {
        "files": _files(guard.files),
        "agent_paths": guard.agent_paths,
        "asked_paths": _system_paths(guard.instruction or ""),
        "tested_paths": _system_paths("\n".join(scripts)),
        "words": words,
        "reward_folder": guard.reward_folder,
        "cold": guard.cold_grader,
        "scratch_mb": scratch_mb,
        "mounted": mounted,
    }


def guarded_env(env: Mapping[str, str]) -> dict[str, str]:
    python_path = ":".join(filter(None, ("/.grader/python", env.get("PYTHONPATH"))))
    return {**env, "PATH": f"/.grader/bin:{env['PATH']}", "PYTHONNOUSERSITE": "1", "PYTHONPATH": python_path}
