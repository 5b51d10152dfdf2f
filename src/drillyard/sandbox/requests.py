"""The JSON that the code in `inside/` is told what to do with."""

import base64
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

from drillyard.sandbox.interface import File, Guard
from drillyard.sandbox.recipe import Copy

_SYSTEM_PATH = re.compile(r"(?<![\w./-])/(?:usr|s?bin|lib)(?:/\.?[\w+@-](?:[\w.+@-]*[\w+])?)+")


def _system_paths(text: str) -> list[str]:
    """/bin, /sbin and /lib are taken for links into /usr, as they are in today's distributions."""
    return [f"/usr{path.removeprefix('/usr')}" for path in _SYSTEM_PATH.findall(text)]


def _files(files: Mapping[str, File]) -> dict[str, Any]:
    return {name: [file.mode, base64.b64encode(file.data).decode()] for name, file in files.items()}


def copy(step: Copy) -> dict[str, Any]:
    files = {posixpath.join("/", path): file for path, file in step.files.items()}
    return {"origin": step.origin, "files": _files(files), "owner": step.owner, "name": step.name}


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
