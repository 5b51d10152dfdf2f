"""One run as the viewer follows it. Its figures come from `summarise`, as those of `report.json` do."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from drillyard.core.errors import DrillyardError
from drillyard.core.files import Journal
from drillyard.evaluate.report import Report, summarise
from drillyard.evaluate.results import Scope, held_out_scopes
from drillyard.rollout.run_folder import RunFolder
from drillyard.view.index import Index
from drillyard.view.search import Search

T = TypeVar("T")


class Memo:
    """Keeps the latest value for each key, for as long as its version holds."""

    def __init__(self) -> None:
        self._values: dict[object, tuple[object, Any]] = {}
        self._lock = threading.RLock()

    def get(self, key: object, version: object, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._values or self._values[key][0] != version:
                self._values[key] = version, make()
            value: T = self._values[key][1]
            return value


class Run:
    def __init__(self, number: int, path: Path, name: str) -> None:
        self.number, self.path, self.name = number, path, name
        self._stamp, self._openings = self._stamp_of("run.json", "task-hashes.json", "report.json"), 0
        self._lock, self.memo = threading.Lock(), Memo()
        self.folder = RunFolder(path)
        self._index_anew()

    @property
    def kind(self) -> str:
        return str(self.folder.header["kind"]).partition(" ")[0]

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.folder.header["settings"])

    @property
    def began(self) -> float:
        """When the run was last started, or 0 if it is gone."""
        with suppress(OSError):
            return (self.path / "run.json").stat().st_mtime
        return 0

    @property
    def has_episodes(self) -> bool:
        return self.kind not in ("generate", "check")

    @property
    def data_version(self) -> str:
        """Changes whenever one of the run's figures might have changed."""
        return f"{self._openings}-{self.index.version}-{self._stamp_of('evaluations.jsonl')}"

    @property
    def version(self) -> str:
        """Changes whenever one of the run's pages might have changed."""
        return f"{self.data_version}-{self._stamp}-{self._stamp_of('metrics.jsonl')}-{self.folder.is_being_written}"

    def advance(self) -> bool:
        """Catch up a little with the folder, which may have been resumed or run again. False if nothing was new."""
        with self._lock:
            before = self.folder
            if (stamp := self._stamp_of("run.json", "task-hashes.json", "report.json")) != self._stamp:
                with suppress(DrillyardError):  # the folder is gone, or is being made again
                    self.folder, self._stamp = RunFolder(self.path), stamp
            if self.index.is_stale or (self.folder is not before and _rule(self.folder) != _rule(before)):
                self._index_anew()
            return self.index.advance()

    def journal(self, name: str) -> list[Any]:
        file = f"{name}.jsonl"
        return self.memo.get(name, self._stamp_of(file), lambda: list(Journal(self.path / file)))

    def scope(self) -> tuple[str, dict[str, Any]]:
        """The episodes that the tables describe. For a training run, those of its newest held-out evaluation."""
        if self.kind != "train":
            return "episodes", {}
        if scopes := list(held_out_scopes(self.folder).values()):
            return f"held-out episodes at step {scopes[-1]['step']}", filters_of(scopes[-1])
        return "training episodes", {"phase": "train"}

    def report(self) -> Report:
        filters = self.scope()[1]
        # A finished held-out evaluation stays as it is while training goes on.
        is_settled = "step" in filters and self.index.progress == 1
        version = (self._openings, self.index.query("max(offset)", filters)[0][0]) if is_settled else self.data_version
        return self.memo.get("report", (version, filters), lambda: summarise(self.index.scores(filters)))

    def _index_anew(self) -> None:
        self.index = Index(self.folder)
        self.search: Callable[[str], Search] = lru_cache(16)(partial(Search, self.index))
        self._openings += 1

    def _stamp_of(self, *names: str) -> int:
        stamps = []
        for name in names:
            with suppress(OSError):
                found = (self.path / name).stat()
                stamps.append((found.st_ino, found.st_size, found.st_mtime_ns))
        return hash(tuple(stamps))


def filters_of(scope: Scope) -> dict[str, Any]:
    return {"grp" if key == "group" else key: value for key, value in scope.items()}


def _rule(folder: RunFolder) -> tuple[object, ...]:
    """All that decides which episodes count."""
    settings: Mapping[str, Any] = folder.header["settings"]
    return folder.header["kind"], folder.asked, settings.get("num_solutions"), "regraded_from" in settings
