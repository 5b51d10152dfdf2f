"""What a family of terminal tasks is, and how one of its drafts becomes a task."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from random import Random

import tomli_w

from drillyard.core.records import Task
from drillyard.core.text import render
from drillyard.envs.terminal import reference
from drillyard.envs.terminal.spec import DOCKERFILE, FINAL_TESTS, SOLUTION, Spec
from drillyard.generate.terminal import families
from drillyard.sandbox.interface import File

WORKDIR = "/work"


@dataclass(frozen=True)
class Draft:
    instruction: str
    files: Mapping[str, str]
    """What the working folder starts with."""
    steps: Sequence[str]
    """The reference solution, a command a turn."""
    checks: Sequence[str]
    """Python statements, each the body of a test. `Path` and `read` are in scope, and paths are relative."""
    touches: Sequence[str] = field(default=())
    """The paths that the task is about. Any other file must stay as it was, and no other may appear."""


@dataclass(frozen=True)
class Family:
    category: str
    difficulty: str
    draft: Callable[[Random], Draft]


@cache
def all_families() -> dict[str, Family]:
    names = sorted(module.name for module in pkgutil.iter_modules(families.__path__))
    return {name.replace("_", "-"): importlib.import_module(f"{families.__name__}.{name}").FAMILY for name in names}


def make_task(name: str, seed: int) -> Task:
    family = all_families()[name]
    draft = family.draft(Random(seed))
    metadata = {"family": name, "category": family.category, "difficulty": family.difficulty, "seed": seed}
    kept = {path: text for path, text in draft.files.items() if path not in draft.touches}
    texts = {
        "instruction.md": draft.instruction + "\n",
        "task.toml": tomli_w.dumps({"schema_version": "1.4", "metadata": metadata}),
        DOCKERFILE: f"FROM drillyard/base\nCOPY files/ {WORKDIR}/\nWORKDIR {WORKDIR}\n",
        FINAL_TESTS: render(__package__, "test_final_state.py", workdir=WORKDIR, draft=draft, kept=kept) + "\n",
        "tests/test.sh": render(__package__, "test.sh") + "\n",
        SOLUTION: reference.script_of(list(draft.steps)),
        **{f"environment/files/{path}": text for path, text in draft.files.items()},
    }
    files = {path: File(text.encode(), 0o755 if path.endswith(".sh") else 0o644) for path, text in texts.items()}
    return Spec.from_files(files).to_task(f"{name}-{seed:012x}")
