"""Reads challenges as they are published: the archive, its folders, or flat JSON Lines. Writes such folders."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from drillyard.core.errors import DrillyardError, TaskError
from drillyard.core.files import atomic_folder, decode, parse_json, read_jsonl, read_text
from drillyard.core.records import Task
from drillyard.core.world import Unreadable, in_split
from drillyard.worlds.vimgolf.challenge import Challenge

FORMAT = 1
MAX_JSON_BYTES = 1 << 20
MAX_DEPTH = 3
"""How far below the given path challenge folders are looked for."""

_CHALLENGE, _METADATA = "challenge.json", "metadata.json"
_SOLUTIONS = ("solution.json", "worst_solution.json")
_LABELS = ("family", "category", "difficulty", "split", "composition")

Found = Task | Unreadable


def load(env: str, path: Path, split: str | None) -> list[Found] | None:
    found = _from_folders(env, path) if path.is_dir() else _from_file(env, path)
    for name in ("challenges.zip", "challenges.jsonl", "challenges.json"):
        if not found and os.path.isfile(path / name):
            found = _from_file(env, path / name)
    if not found:
        return None
    return in_split(found, split)


def write(task: Task, out_dir: Path) -> None:
    challenge = Challenge.of(task.spec)
    sides = {"in": challenge.input, "out": challenge.target}
    files = {
        _CHALLENGE: {side: {"data": text, "type": challenge.type} for side, text in sides.items()},
        _METADATA: {"format": FORMAT, "title": challenge.title, "detail": challenge.detail, **task.labels},
        _SOLUTIONS[0]: {"solution": challenge.solution},
    }
    with atomic_folder(out_dir / task.id) as folder:
        for name, value in files.items():
            (folder / name).write_text(json.dumps(value, indent=2) + "\n")


def _from_file(env: str, path: Path) -> list[Found]:
    if path.name == _CHALLENGE:
        return _from_folders(env, path.parent)
    if path.suffix.lower() == ".zip":
        return _from_archive(env, path)
    if path.suffix.lower() not in (".jsonl", ".ndjson", ".json"):
        return []
    text = read_text(path)
    if '"input"' not in text or '"target"' not in text:  # some other world's
        return []
    found = []
    is_array = text.lstrip().startswith("[")
    for number, row in enumerate(parse_json(text, path), 1) if is_array else read_jsonl(path):
        given = row.get("id") if isinstance(row, dict) else None
        name = str(given) if given or given == 0 else f"{path.stem}-{number}"
        found.append(
            _attempt(name, f"{path}, {'entry' if is_array else 'line'} {number}", partial(_from_row, env, name, row))
        )
    return found


def _from_row(env: str, name: str, row: Any) -> Task:
    fields = _table(row, "The line")
    return _task(env, name, fields, _table(fields.get("metadata") or {}, "`metadata`"))


def _from_folders(env: str, path: Path) -> list[Found]:
    def read(folder: Path, name: str) -> str | None:
        if not os.path.lexists(folder / name):
            return None
        if not Path(os.path.realpath(folder / name)).is_relative_to(folder.resolve()) or not (folder / name).is_file():
            raise TaskError(f"{name} is not a regular file inside its folder. Copy the file in.")
        return read_text(folder / name, max_bytes=MAX_JSON_BYTES)

    names = ((os.path.basename(os.path.abspath(folder)), folder) for folder in _folders(path, MAX_DEPTH))
    return [_attempt(name, str(at), partial(_from_parts, env, name, partial(read, at))) for name, at in names]


def _folders(path: Path, depth: int) -> Iterator[Path]:
    if os.path.lexists(path / _CHALLENGE):
        yield path
    elif depth and os.path.isdir(path) and os.access(path, os.R_OK):
        for child in sorted(path.iterdir()):
            if not _stray(child.name):
                yield from _folders(child, depth - 1)


def _from_archive(env: str, path: Path) -> list[Found]:
    """Nothing is unpacked, so no name in the archive is ever used as a path."""

    def read(folder: PurePosixPath, name: str) -> str | None:
        if folder / name not in entries:
            return None
        try:
            with archive.open(entries[folder / name]) as file:
                data = file.read(MAX_JSON_BYTES + 1)
            if len(data) > MAX_JSON_BYTES:
                raise TaskError(f"{name} is larger than the limit of {MAX_JSON_BYTES >> 20} MiB. Shorten it.")
            return decode(data)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError) as error:
            raise TaskError(f"Cannot read {name} ({error}). Download the archive again.") from None

    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, OSError) as error:
        raise DrillyardError(f"Cannot read {path} ({error}). Download it again.") from None
    with archive:
        entries = {PurePosixPath(entry.filename.replace("\\", "/")): entry for entry in archive.infolist()}
        folders = sorted(at.parent for at in entries if at.name == _CHALLENGE and not any(map(_stray, at.parts)))
        names = ((folder.name or path.stem, folder) for folder in folders)
        return [
            _attempt(name, f"{path}: {at}", partial(_from_parts, env, name, partial(read, at))) for name, at in names
        ]


def _from_parts(env: str, name: str, read: Callable[[str], str | None]) -> Task:
    def table(file: str) -> dict[str, Any]:
        text = read(file)
        return _table(parse_json(text, Path(file)) or {}, file) if text and text.strip() else {}

    challenge = table(_CHALLENGE)
    before, after = (_table(challenge.get(side), f"`{side}` in {_CHALLENGE}") for side in ("in", "out"))
    solution = next(filter(None, (table(file).get("solution") for file in _SOLUTIONS)), None)
    fields = {"input": before.get("data"), "target": after.get("data"), "type": before.get("type")}
    return _task(env, name, {**fields, "solution": solution}, table(_METADATA))


def _task(env: str, name: str, fields: Mapping[str, Any], metadata: Mapping[str, Any]) -> Task:
    if metadata.get("format", FORMAT) != FORMAT:
        raise TaskError("It is in a format that this drillyard does not know. Upgrade drillyard.")
    values = {key: fields.get(key) for key in ("input", "target", "type", "solution")}
    values |= {key: metadata.get(key) for key in ("title", "detail")}
    challenge = Challenge.of({key: value for key, value in values.items() if value is not None})
    return challenge.to_task(name, env, {key: str(metadata[key]) for key in _LABELS if metadata.get(key)})


def _attempt(name: str, place: str, make: Callable[[], Task]) -> Found:
    try:
        return make()
    except DrillyardError as error:
        return Unreadable(name, f"{place}: {error}")


def _table(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise TaskError(f"{what} is not a JSON object. See docs/vimgolf.md for the layout.")
    return value


def _stray(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
