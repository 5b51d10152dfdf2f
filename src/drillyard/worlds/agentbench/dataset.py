"""Reads AgentBench's `data/os_interaction` as either branch ships it, or one problem file in its format."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from drillyard.core.errors import DrillyardError, TaskError, UsageError, suggest
from drillyard.core.files import read_json, read_jsonl, read_text
from drillyard.core.progress import log
from drillyard.core.records import Task
from drillyard.core.world import Unreadable
from drillyard.worlds.agentbench.problem import NAME, Problem

MAX_SCRIPT_BYTES = 120_000
"""A script is passed as one argument, which Linux limits to 128 KiB."""
_DEV, _TRAINING = "dev", "train-0317"
_SPLITS = {
    "os-train": ("train", tuple("123456")),
    "os-eval": ("eval", ("7",)),
    "os-std": ("std", tuple("1234567")),
    "os-dev": ("dev", (_DEV,)),
    "os-train-0317": ("train", (_TRAINING,)),
}
"""How the ids in each start, and its sets."""
_OVERLAP = (
    "os-train is part of os-std, AgentBench's public test set, so a model trained on it has no fair os-std score. "
    "Evaluate it on os-eval, or train on os-train-0317."
)


@dataclass(frozen=True)
class _File:
    path: Path
    set: str
    scripts: Path

    def prefix(self, word: str) -> str:
        known = {"": "", _DEV: "dev-001-", _TRAINING: "train-0223-"}
        return f"{known.get(self.set, f'{word}-{self.set:0>3}-')}{self.path.stem}"


def load(path: Path, split: str | None) -> list[Task | Unreadable] | None:
    if not (files := _in_folder(path) if path.is_dir() else _alone(path)):
        return None
    word = "std"
    if split := split and split.casefold():
        if split not in _SPLITS:
            raise UsageError(f"Unknown split {split!r}. {suggest(split, _SPLITS)} An index file makes one of your own.")
        word, sets = _SPLITS[split]
        if not (files := [file for file in files if file.set in sets]):
            hint = " Only AgentBench's main branch has it." if _TRAINING in sets else ""
            raise DrillyardError(f"{path} holds no problem of {split}.{hint} Run `drillyard download {NAME}`.")
        if split == "os-train":
            log.warning(_OVERLAP)
    return [found for file in files for found in _read(file, file.prefix(word))]


def _in_folder(path: Path) -> list[_File]:
    """`path` is os_interaction, its `data`, or a folder above it as far up as where an archive was unpacked."""
    roots = [path, path / "os_interaction", path / "data/os_interaction", *sorted(path.glob("*/data/os_interaction"))]
    if path.resolve().name == "data":
        roots.append(path.resolve().parent)
    return next((files for files in map(_files, roots) if any(_holds_problems(file.path) for file in files)), [])


def _files(root: Path) -> list[_File]:
    sets = sorted((at for at in root.glob("data/*/") if at.name.isdecimal()), key=lambda at: int(at.name))
    files = [_File(path, at.name, root / "scripts" / at.name) for at in sets for path in sorted(at.glob("*.json*"))]
    files.append(_File(root / "data/dev.json", _DEV, root / "scripts/dev"))
    files.append(_File(root / "train_0317/training.json", _TRAINING, root / "scripts/7"))
    return [file for file in files if _is_json(file.path) and not file.path.name.startswith((".", "~"))]


def _alone(path: Path) -> list[_File]:
    """A file of the data set keeps its ids and script folder. Any other has its scripts beside it."""
    if not (_is_json(path) and _holds_problems(path)):
        return []
    path = path.resolve()
    known = (file for root in path.parents[1:3] for file in _files(root) if file.path == path)
    return [next(known, _File(path, "", path.parent))]


def _is_json(path: Path) -> bool:
    return path.suffix in (".json", ".jsonl") and path.is_file()


def _holds_problems(path: Path) -> bool:
    text = read_text(path)
    return '"description"' in text and '"evaluation"' in text


def _read(file: _File, prefix: str) -> Iterator[Task | Unreadable]:
    try:
        entries = (
            [entry for _, entry in read_jsonl(file.path)] if file.path.suffix == ".jsonl" else read_json(file.path)
        )
    except DrillyardError as error:
        yield Unreadable(prefix, str(error))
        return
    scripts, labels = _Scripts(file.scripts), {"category": f"set-{file.set}"} if file.set else {}
    for position, entry in enumerate(_list(entries)):
        name = f"{prefix}-{position:05d}"
        try:
            spec = _problem(entry, scripts).model_dump(mode="json", exclude_defaults=True)
        except DrillyardError as error:
            yield Unreadable(name, f"{file.path}, problem {position}: {error}")
        else:
            yield Task(id=name, env=NAME, spec=spec, labels=labels)


class _Scripts:
    def __init__(self, folder: Path) -> None:
        self._folder, self._text = folder.resolve(), cache(self._read)

    def __call__(self, script: Any) -> dict[str, Any] | None:
        if script is None:
            return None
        given = script if isinstance(script, dict) else {"code": script}
        code = self._text(str(given["file"])) if "file" in given else given.get("code")
        if not isinstance(code, str):
            raise TaskError("A script must be a string, or an object with `code` or `file`.")
        if "\0" in code or len(code.encode(errors="replace")) > MAX_SCRIPT_BYTES:
            raise TaskError(f"A script holds a NUL or is longer than {MAX_SCRIPT_BYTES} bytes. Split it.")
        return {"language": given.get("language", "bash"), "code": code}

    def _read(self, name: str) -> str:
        if "\0" in name or not (path := (self._folder / name).resolve()).is_relative_to(self._folder):
            raise TaskError(f"The script {name!r} lies outside {self._folder}. Copy it in.")
        if not path.is_file():
            raise TaskError(f"There is no script {name!r} in {self._folder}. Check its name.")
        return read_text(path, max_bytes=1 << 20)


def _problem(entry: Any, script: _Scripts) -> Problem:
    if not (isinstance(entry, dict) and isinstance(evaluation := entry.get("evaluation"), dict)):
        raise TaskError("A problem must be an object with `description` and `evaluation`.")
    create = entry["create"] if isinstance(entry.get("create"), dict) else {}  # two published ones have a list
    match = evaluation.get("match")
    fields = {
        "description": entry.get("description"),
        "image": create.get("local", "default"),
        "init": [script(one) for one in _list(create.get("init")) if one is not None],
        "start": script(entry.get("start")),
        "match": match if match is None or isinstance(match, dict) else {"answer": match},
        "check": [script(one) for one in _list(evaluation.get("check"))] if match is None else [],
        "example": script(evaluation.get("example", entry.get("example"))),
    }
    try:
        problem = Problem.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise TaskError(f"`{'.'.join(map(str, first['loc']))}`: {first['msg']}.") from None
    if not (any(problem.check) or (problem.match and (problem.match.answer is not None or problem.match.regex))):
        raise TaskError("`evaluation` needs a `match` with an answer or a regex, or a `check` with a script.")
    if None in problem.check and not problem.example:
        raise TaskError("A null in `check` stands for the example, but there is none.")
    return problem


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
