"""Tasks on disk: one `<id>.android.json` file each, alone or in a folder."""

import json
from collections.abc import Iterator
from pathlib import Path

from drillyard.core.errors import DrillyardError, TaskError, UsageError, suggest
from drillyard.core.files import parse_json, read_text, write_atomic
from drillyard.core.records import Task
from drillyard.core.world import Unreadable, in_split
from drillyard.worlds.android.spec import SPLITS, spec_of, task_of

FORMAT = 1
SUFFIX = ".android.json"
MAX_FILE_BYTES = 1 << 20


def write(task: Task, folder: Path) -> None:
    values = {"format": FORMAT, "labels": dict(task.labels), **task.spec}
    write_atomic(folder / f"{task.id}{SUFFIX}", json.dumps(values, indent=1, ensure_ascii=False) + "\n")


def load(path: Path, split: str | None) -> list[Task | Unreadable] | None:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    found = list(_read_all([file for file in files if file.name.endswith(SUFFIX) and not file.name.startswith(".")]))
    found, split = in_split(found, None), split and split.casefold()
    if not found or split is None:
        return found or None
    known = {task.labels["split"] for task in found if isinstance(task, Task) and "split" in task.labels} | {*SPLITS}
    if split not in known:
        raise UsageError(f"Unknown split {split!r}. {suggest(split, known)}")
    return in_split(found, split)


def _read_all(files: list[Path]) -> Iterator[Task | Unreadable]:
    for file in files:
        id = file.name.removesuffix(SUFFIX)
        try:
            yield _read(id, file)
        except TaskError as error:
            yield Unreadable(id, f"{file}: {error}")
        except DrillyardError as error:
            yield Unreadable(id, str(error))


def _read(id: str, file: Path) -> Task:
    values = parse_json(read_text(file, max_bytes=MAX_FILE_BYTES), file)
    if not isinstance(values, dict):
        raise TaskError("A task is one JSON object. See docs/android.md.")
    if values.pop("format", FORMAT) != FORMAT:
        raise TaskError("This drillyard does not know its format. Upgrade drillyard.")
    labels = values.pop("labels", {})
    if not (isinstance(labels, dict) and all(isinstance(value, str) for value in labels.values())):
        raise TaskError("`labels` must be an object of strings.")
    return task_of(id, spec_of(values), labels)
