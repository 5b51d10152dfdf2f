"""A job's trace folder: for each episode its screenshots and what was said, and a line in `traces.jsonl`."""

import json
import os
import re
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from drillyard.core.files import write_atomic
from drillyard.core.records import Grade, Message, Step, Task
from drillyard.worlds.android.screen import Screen

FORMAT = 1
_THIS_PROCESS = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"


class Trace:
    def __init__(self, root: Path, job: str | None, task: Task, where: Mapping[str, JsonValue]) -> None:
        name = re.sub(r"[^\w-]", "_", task.id)[:80]
        self.folder = root / f"job_{job or _THIS_PROCESS}" / f"{name}-{uuid.uuid4().hex[:12]}"
        self.folder.mkdir(parents=True)
        self.grade: Grade | None = None
        self._header: dict[str, Any] = {"format": FORMAT, "episode": self.folder.name, "task": task.id, **where}
        self._opening: dict[str, Any] = {}
        self._turns: list[dict[str, Any]] = []

    def begin(self, goal: str, opening: Sequence[Message], screen: Screen) -> None:
        self._header["goal"] = goal
        self._opening = {"messages": [message.text for message in opening], "screenshot": self._save(screen, 0)}

    def add(self, reply: str, step: Step, screen: Screen | None) -> None:
        self._turns.append(
            {
                "reply": reply,
                **step.model_dump(include={"action", "reward", "info"}),
                "observation": "".join(message.text for message in step.observation),
                "screenshot": self._save(screen, len(self._turns) + 1),
            }
        )

    def close(self, error: BaseException | None) -> None:
        """An episode without a grade is recorded as a fault, and has no reward."""
        if self.grade:
            outcome = self.grade.model_dump(include={"passed", "reward", "evidence"})
        else:
            outcome = {"fault": str(error or "") or "The episode was interrupted."}
        summary = {**self._header, "steps": len(self._turns), **outcome}
        whole = {**summary, "opening": self._opening, "turns": self._turns}
        write_atomic(self.folder / "episode.json", json.dumps(whole, indent=1))
        # One unbuffered append, and no Journal, whose mending would cut a line that another worker is writing.
        with (self.folder.parent / "traces.jsonl").open("ab", buffering=0) as index:
            index.write(json.dumps(summary).encode() + b"\n")

    def _save(self, screen: Screen | None, number: int) -> str | None:
        if not (screen and screen.png):
            return None
        (self.folder / f"{number:03}.png").write_bytes(screen.png)
        return f"{number:03}.png"
