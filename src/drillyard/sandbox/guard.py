"""Asks for the grader's view of a sandbox, in the JSON that `inside/grader_view.py` builds it from."""

import base64
import re
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from drillyard.sandbox.file import File

_SYSTEM_PATH = re.compile(r"(?<![\w./-])/(?:usr|s?bin|lib)(?:/\.?[\w+@-](?:[\w.+@-]*[\w+])?)+")
_CHANGE = (
    r"fix|mend|repair|restore|replace|patch|upgrade|update|downgrade|(?:re|un)?install|remove|(?:re)?build|compile"
)
_OBJECT = re.compile(rf"\b(?:{_CHANGE})(?:e?d|ing)?((?:[ \t]+[^\s;:]{{0,200}}[^\s.;:]){{1,6}})")
_SUBJECT = re.compile(r"((?:\S{1,200} ){1,3})(?:is|are|was|has been|seems) (?:broken|corrupt|damaged|outdated|missing)")
_OBJECT_ENDS = re.compile(r"\s(?:using|with|that|so|which|to|for|by|from|in|into|via|then|when|if)\b")
_MAX_SOURCE_BYTES = 1 << 20
LENT = "/.grader/lent"


@dataclass(frozen=True)
class Guard:
    """Asks for the grader's view: the image's own programs, and `files` under /tests, unseen by the agent."""

    files: Mapping[str, File] = field(default_factory=dict)
    agent_paths: tuple[str, ...] = ()
    """System paths that the task asks the agent to change, and where its version is therefore shown."""
    instruction: str | None = None
    """What the agent was asked. If given, the changes under /usr that `inside/changes.py` allows are shown too."""
    image_pytest: bool = False
    """Adds the code that `inside/image_pytest.py` needs."""
    reward_folder: bool = False
    """Makes /logs/verifier an empty folder of the view's own."""
    layers: tuple[str, ...] = ()
    """Layers that the grader sees above the image's own, and that the agent never sees."""
    lent: Mapping[str, File] = field(default_factory=dict)
    """Files for the grader's own use, by name in the folder LENT."""
    one_mount: bool = False
    """Lets files move between the top folders, at the cost of some protection. See `inside/one_mount.py`."""


def asked_names(instruction: str) -> set[str]:
    """The words that may name a program or package which the instruction asks to install, mend or replace."""
    text = instruction.lower()
    phrases = [_OBJECT_ENDS.split(phrase)[0] for phrase in _OBJECT.findall(text)] + _SUBJECT.findall(text)
    return set(re.findall(r"\w[\w+-]*(?:\.\w+)*(?![\w/])", " ".join(phrases)))


def sources(files: Mapping[str, File], suffixes: tuple[str, ...]) -> str:
    """The text of the files that are small enough to be scripts."""
    chosen = (file for name, file in sorted(files.items()) if name.endswith(suffixes) and not stat.S_ISDIR(file.mode))
    return "\n".join(file.data.decode(errors="replace") for file in chosen if file.size <= _MAX_SOURCE_BYTES)


def _system_paths(text: str) -> list[str]:
    """/bin, /sbin and /lib are taken for links into /usr, as they are in today's distributions."""
    return [f"/usr{path.removeprefix('/usr')}" for path in _SYSTEM_PATH.findall(text)]


def _files(files: Mapping[str, File]) -> dict[str, Any]:
    return {name: [file.mode, base64.b64encode(file.data).decode()] for name, file in files.items()}


def view_request(guard: Guard, scratch_mb: int, mounted: Sequence[str] = ()) -> dict[str, Any]:
    """`mounted` are files in /etc that the back end mounts over the image's."""
    return {
        "files": _files(guard.files),
        "agent_paths": guard.agent_paths,
        "asked_paths": _system_paths(guard.instruction or ""),
        "asked_names": None if guard.instruction is None else sorted(asked_names(guard.instruction)),
        "lent": _files(guard.lent),
        "reward_folder": guard.reward_folder,
        "image_pytest": guard.image_pytest,
        "one_mount": guard.one_mount,
        "scratch_mb": scratch_mb,
        "mounted": mounted,
    }


def guarded_env(env: Mapping[str, str]) -> dict[str, str]:
    python_path = ":".join(filter(None, ("/.grader/python", env.get("PYTHONPATH"))))
    return {**env, "PATH": f"/.grader/bin:{env['PATH']}", "PYTHONNOUSERSITE": "1", "PYTHONPATH": python_path}
