"""What the pages say about one run."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drillyard.core.errors import DrillyardError
from drillyard.core.files import Journal
from drillyard.core.stats import interval
from drillyard.evaluate.failures import KINDS
from drillyard.rollout.run_folder import RunFolder
from drillyard.view.index import LABELS, PHASES, Index

_MAX_ROWS = 200
_PASS_RATE = "avg(case result when 'passed' then 1.0 when 'failed' then 0.0 end)"


@dataclass(frozen=True)
class Bar:
    name: str
    share: float
    note: str
    filters: dict[str, Any] | None = None
    """The filters that select this row's episodes."""


class Run:
    def __init__(self, number: int, path: Path, name: str) -> None:
        self.number, self.name = number, name
        self.folder, self.index = RunFolder(path), Index(path)
        self.kind: str = self.folder.header["kind"]

    @property
    def version(self) -> str:
        """A value that changes whenever one of the run's pages might have changed."""
        sizes = [self.index.version]
        for name in ("metrics", "evaluations", "generation"):
            with suppress(OSError):
                sizes.append((self.folder.path / f"{name}.jsonl").stat().st_size)
        return "-".join(map(str, sizes))

    def journal(self, name: str) -> list[Any]:
        return list(Journal(self.folder.path / f"{name}.jsonl"))

    def scope(self) -> tuple[str, dict[str, Any]]:
        """The episodes that the tables describe. For a training run, those of its newest held-out evaluation."""
        if self.kind == "train" and (evaluations := self.journal("evaluations")):
            step = evaluations[-1]["step"]
            return f"held-out episodes at step {step}", {"phase": "eval", "step": step}
        return ("training episodes", {"phase": "train"}) if self.kind == "train" else ("episodes", {})

    def headline(self, scope: dict[str, Any]) -> dict[str, str]:
        counts = Counter({row[0]: row[1] for row in self.index.query("result, count(*)", scope, "group by result")})
        tiles = {"episodes": f"{counts.total():,}", "passed": f"{counts['passed']:,}", "faults": f"{counts['fault']:,}"}
        by_task = self.index.query(_PASS_RATE, scope, "group by task, digest")
        if rates := [row[0] for row in by_task if row[0] is not None]:
            low, high = interval(rates)
            tiles[f"pass@1 over {len(rates):,} tasks (95%: {low:.0%} to {high:.0%})"] = f"{sum(rates) / len(rates):.1%}"
        return tiles

    def tables(self, scope: dict[str, Any]) -> dict[str, list[Bar]]:
        tables = {}
        for label in LABELS:
            rows = self.index.query(f"{label}, {_PASS_RATE}, count(reward)", scope, f"group by 1 limit {_MAX_ROWS}")
            if bars := [
                Bar(value, rate, f"{rate:.0%} of {count:,}", {**scope, label: value})
                for value, rate, count in rows
                if value is not None and count and (len(rows) > 1 or label in ("family", "difficulty"))
            ]:
                tables[f"Pass rate by {label}"] = bars
        failed = self.index.query("failures, count(*)", {**scope, "result": "failed"}, "group by 1")
        if total := sum(count for _, count in failed):
            counts = {kind: sum(count for kinds, count in failed if kind in kinds.split()) for kind in KINDS}
            tables["Failure kinds"] = [
                Bar(kind.replace("_", " "), n / total, f"{n / total:.0%} of {total:,}", {**scope, "failure": kind})
                for kind, n in counts.items()
                if n
            ]
        [seconds] = self.index.query(", ".join(f"total({phase}_s)" for phase in PHASES), scope)
        tables["Episode time by phase"] = _shares(dict(zip(PHASES, seconds, strict=True)))
        metrics = self.journal("metrics")
        parts = ("sampling", "waiting_for_envs", "update", "eval")
        spent = {part.replace("_", " "): sum(line.get(f"seconds_{part}", 0) for line in metrics) for part in parts}
        tables["Training time by phase"] = _shares(spent)
        return {title: bars for title, bars in tables.items() if bars}


def _shares(seconds: dict[str, float]) -> list[Bar]:
    total = sum(seconds.values())
    return [Bar(name, spent / total, f"{spent:,.1f} s") for name, spent in seconds.items() if spent]


def open_runs(paths: Sequence[Path]) -> list[Run]:
    for path in paths:
        if not (path / "run.json").is_file() and (inside := sorted(path.glob("*/run.json"))):
            held = ", ".join(str(file.parent) for file in inside[:8])
            raise DrillyardError(f"{path} is not a run folder, but it holds some. Pass one of: {held}")
    names = [path.resolve().name for path in paths]
    if len(set(names)) < len(names):
        names = [str(path) for path in paths]
    return [Run(number, path, name) for number, (path, name) in enumerate(zip(paths, names, strict=True))]
