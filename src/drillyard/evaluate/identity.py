"""When two tasks are the same problem."""

import hashlib
import json
from typing import Any

from drillyard.core.records import Task


def problem_of(task: Task) -> str:
    """Like `Task.digest`, but the same after a terminal task gains a reference solution or other metadata."""
    content: Any = task.spec
    if task.env == "terminal":
        parts = ("instruction.md", "environment/", "tests/", "steps/")
        content = {path: file for path, file in content["files"].items() if path.startswith(parts)}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:24]
