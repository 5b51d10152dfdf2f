"""What the pages say about a run of `generate`."""

from collections import Counter, deque
from typing import Any

from drillyard.core.files import Journal
from drillyard.view.run import Bar, Run
from drillyard.worlds.registry import generating

_SHOWN_REJECTS = 200


def generation_of(run: Run) -> dict[str, Any]:
    settings = run.folder.header["settings"]
    rejected: Counter[str] = Counter()
    rejects: deque[Any] = deque(maxlen=_SHOWN_REJECTS)
    attempts = 0
    for line in Journal(run.folder.path / "generation.jsonl"):
        attempts += 1
        if line["status"] != "ok":
            rejected[line["stage"]] += 1
            rejects.appendleft(line)
    stages, entered = [], attempts
    for name in generating(settings["world"])[1].stages if settings.get("model") else ("check",):
        passed = entered - rejected[name]
        stages.append(Bar(name.replace("_", " "), passed / (entered or 1), f"{passed:,} of {entered:,}"))
        entered = passed
    tiles = {"attempts": f"{attempts:,}", "accepted": f"{entered:,}", "rejected": f"{rejected.total():,}"}
    return {"tiles": tiles, "stages": stages, "rejects": rejects}
