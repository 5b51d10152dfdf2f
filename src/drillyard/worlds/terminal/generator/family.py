"""What a family of terminal tasks is, and how one of its drafts becomes a task."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, partial
from importlib import import_module
from pathlib import PurePosixPath
from random import Random

import tomli_w

from drillyard.core.records import Task
from drillyard.core.text import render
from drillyard.worlds.terminal import reference
from drillyard.worlds.terminal.files import text_files
from drillyard.worlds.terminal.folder import harbor_test_script
from drillyard.worlds.terminal.generator import families
from drillyard.worlds.terminal.generator.inside import source_of
from drillyard.worlds.terminal.spec import DOCKERFILE, FINAL_TESTS, SOLUTION, Spec

WORKDIR = "/work"
# An easy task is too short to say this, so its tests allow a few backups and helpers.
_CLOSINGS = (
    "Leave everything else as it is, and keep scratch files in /tmp.",
    "Do not change anything else here. Use /tmp for temporary files.",
    "Nothing else in this folder should change, so put any helper files in /tmp.",
)
# A task's folder may have been copied under any umask.
_KNOWN_MODES = "find . -type f ! -name '*.sh' -exec chmod 644 {} + -o -exec chmod 00755 {} +\n"


@dataclass(frozen=True)
class Draft:
    instruction: str
    files: Mapping[str, str]
    """What the working folder starts with."""
    steps: Sequence[str]
    """The reference solution, a command a turn."""
    checks: Sequence[str]
    """Python statements, each the body of a test. Paths are relative; prompts/test_final_state.py.j2 has helpers."""
    touches: Sequence[str] = ()
    """The paths, or patterns like `logs/*`, that the task is about. Any other file must stay, and no other appear."""
    setup: str = ""
    """Bash that the build runs in the working folder, for what is not plain text: modes, archives, a repository."""
    parts: Sequence[str] = ()
    """The families that a composed task draws on."""
    chmods: Sequence[str] = ()
    """The paths whose mode and group the checks judge. Unless the task is easy, those of other files must stay."""
    carried: Sequence[str] = ()
    """Paths besides `files` that hold what was given: the set-up makes them, or the task moves it there."""
    erases: bool = False
    """Whether something must be gone. An easy task then allows no new file but a backup of one that stays."""


@dataclass(frozen=True)
class Family:
    category: str
    difficulty: str
    draft: Callable[[Random], Draft]


def family(category: str, difficulty: str) -> Callable[[Callable[[Random], Draft]], Family]:
    """Marks a function in `families/` as a family, which takes the function's name with hyphens."""
    return partial(Family, category, difficulty)


@cache
def all_families() -> dict[str, Family]:
    modules = (import_module(f"{families.__name__}.{file.name}") for file in pkgutil.iter_modules(families.__path__))
    found = {name: value for module in modules for name, value in vars(module).items() if isinstance(value, Family)}
    return {name.replace("_", "-"): found[name] for name in sorted(found)}


def mode_of(path: str) -> str:
    """Of a file that a draft starts with."""
    return "755" if path.endswith(".sh") else "644"


def _tests(draft: Draft, is_easy: bool) -> str:
    kept = {path: text for path, text in draft.files.items() if not any(fnmatchcase(path, t) for t in draft.touches)}
    modes = {str(folder): "755" for path in kept for folder in PurePosixPath(path).parents[:-1]}
    modes |= {path: mode_of(path) for path in kept} | dict.fromkeys(draft.chmods, "")
    # An edit may make its file executable, and no more.
    touched = {path: {mode_of(path), "755"} for path in draft.files} | {path: {mode_of(path)} for path in draft.carried}
    touched |= {str(folder): {"755"} for path in touched for folder in PurePosixPath(path).parents[:-1]}
    edited = {} if is_easy else {path: sorted(allowed) for path, allowed in touched.items() if path not in modes}
    values = {"workdir": WORKDIR, "draft": draft, "kept": kept, "edited": edited, "apart": source_of("apart")}
    return render(__package__, "test_final_state.py", is_easy=is_easy, modes={} if is_easy else modes, **values) + "\n"


def make_task(name: str, seed: int) -> Task:
    family, rng = all_families()[name], Random(seed)
    draft = family.draft(rng)
    metadata = {"family": name, "category": family.category, "difficulty": family.difficulty, "seed": seed}
    metadata |= {"parts": " ".join(draft.parts)} if draft.parts else {}
    is_easy = family.difficulty == "easy"
    closing = "" if is_easy else f"\n\n{rng.choice(_CLOSINGS)} Make nothing writable by everyone."
    script = (draft.setup if is_easy else _KNOWN_MODES + draft.setup).strip()
    setup = f'SHELL ["/bin/bash", "-ec"]\nRUN <<\'SETUP\'\n{script}\nSETUP\n' if script else ""
    texts = {
        "instruction.md": f"{draft.instruction}{closing}\n",
        "task.toml": tomli_w.dumps({"schema_version": "1.4", "metadata": metadata}),
        DOCKERFILE: f"FROM drillyard/base\nCOPY files/ {WORKDIR}/\nWORKDIR {WORKDIR}\n{setup}",
        FINAL_TESTS: _tests(draft, is_easy),
        "tests/test.sh": harbor_test_script(),
        SOLUTION: reference.script_of(list(draft.steps)),
        **{f"environment/files/{path}": text for path, text in draft.files.items()},
    }
    return Spec.from_files(text_files(texts)).to_task(f"{name}-{seed:012x}")
