"""A terminal task's files within a `Task`: a small one is held, and a large one is named by its hash."""

import base64
import os
from collections.abc import Mapping
from typing import Any

from pydantic import JsonValue

from drillyard.core.records import Task
from drillyard.sandbox.file import File, OnDisk

MAX_PACKED_BYTES = 128 << 20
"""A larger task is never read into memory, so another machine must find its folder at the same path."""


def task_of(task_id: str, files: Mapping[str, File], labels: Mapping[str, str], folder: str | None) -> Task:
    """Makes the task. Without a `folder`, the task itself holds every file, however large."""
    entries: dict[str, JsonValue] = {name: _entry(file, folder) for name, file in sorted(files.items())}
    on_disk = any(isinstance(file.content, OnDisk) for file in files.values())
    return Task(id=task_id, env="terminal", spec={"files": entries}, labels=labels, folder=folder if on_disk else None)


def files_of(task: Task) -> dict[str, File]:
    entries: Any = task.spec["files"]
    return {name: File(_content(entry, task.folder or ""), entry["mode"]) for name, entry in entries.items()}


def pack(task: Task) -> Task:
    files = files_of(task)
    fits = sum(file.size for file in files.values()) <= MAX_PACKED_BYTES
    return task_of(task.id, files, task.labels, None) if fits else task


def _entry(file: File, folder: str | None) -> dict[str, JsonValue]:
    if folder and isinstance(file.content, OnDisk):
        path = os.path.relpath(file.content.path, folder)
        return {"path": path, "size": file.size, "sha256": file.sha256, "mode": file.mode}
    data = file.data
    try:
        return {"text": data.decode(), "mode": file.mode}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode(), "mode": file.mode}


def _content(entry: Mapping[str, Any], folder: str) -> bytes | OnDisk:
    if "path" in entry:
        return OnDisk(os.path.join(folder, entry["path"]), entry["size"], entry["sha256"])
    return str(entry["text"]).encode() if "text" in entry else base64.b64decode(entry["base64"])
