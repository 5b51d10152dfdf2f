"""The runs that the viewer was given or found in a folder, and the comparisons between them.

A side of a comparison has a key in the pages' addresses: the numbers of its runs, and for a training run the
evaluation, as in `3`, `4,5,6` or `0:base`.
"""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

from drillyard.core.errors import DrillyardError
from drillyard.evaluate.comparing import Comparison, compare
from drillyard.evaluate.results import Results, Side, held_out_scopes, scope_of, seed_folders, split_name
from drillyard.rollout.run_folder import RunFolder
from drillyard.view.run import Memo, Run, filters_of

MAX_RUNS = 1000
MAX_DEPTH = 4
_MAX_FOLDERS = 20_000
_MAX_HIGHLIGHTS = 12


@dataclass(frozen=True)
class Highlight:
    title: str
    a: str
    b: str
    comparison: Comparison


@dataclass(frozen=True)
class Spread:
    """Of the seeds in one folder."""

    name: str
    seeds: int
    mean: float
    deviation: float


class Study:
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths, self._memo, self._lock = paths, Memo(), threading.Lock()
        self._by_path: dict[Path, Run] = {}
        self.runs: list[Run] = []
        """By number. Besides those shown, it has the evaluations of a shown training run that lie beside it."""
        self.shown: list[Run] = []
        self.is_folder = not all((path / "run.json").is_file() for path in paths)
        for path in paths:
            if not next(_run_folders(path), None):
                raise DrillyardError(f"{path} is not a run folder and holds none. Pass the --out-dir of a run.")
            if (path / "run.json").is_file():
                RunFolder(path)  # raises if it cannot be read; such a run within a folder is passed over
        self.discover()
        if not self.shown:
            RunFolder(next(_run_folders(paths[0])))

    @classmethod
    def of_sides(cls, *names: str) -> tuple["Study", list[str]]:
        """With the key of each side, for names as `compare` takes them."""
        split = [split_name(name) for name in names]
        study, keys = cls([path for path, _ in split]), []
        for path, which in split:
            folders = [path] if (path / "run.json").exists() else seed_folders(path)
            keys.append(_key([study._by_path[folder.resolve()] for folder in folders], which))
        return study, keys

    @property
    def title(self) -> str:
        return " and ".join(path.resolve().name for path in self._paths)

    @property
    def version(self) -> str:
        return str(hash(tuple(run.version for run in self.runs)))

    def discover(self) -> None:
        """Take in the runs that have appeared. No run's number ever changes."""
        is_ambiguous = len({path.resolve().name for path in self._paths}) < len(self._paths)
        with self._lock:
            for root in self._paths:
                for path in _run_folders(root):
                    name = Path(root if is_ambiguous else root.resolve().name, path.relative_to(root))
                    is_only_root = len(self._paths) == 1 and path != root
                    run = self._open(path, str(path.relative_to(root) if is_only_root else name))
                    if run and run not in self.shown:
                        self.shown.append(run)
            for run in self.shown:
                if run.kind == "train" and not self.is_folder:
                    for file in sorted(run.path.resolve().parent.glob("*/run.json"))[:MAX_RUNS]:
                        with suppress(DrillyardError):
                            if file.parent not in self._by_path and _relation(run, RunFolder(file.parent)):
                                self._open(file.parent, file.parent.name)

    def advance(self) -> bool:
        return sum(run.advance() for run in list(self.runs)) > 0

    def read_all(self) -> None:
        while self.advance():
            pass

    def parse(self, key: str) -> tuple[list[Run], str]:
        match = re.fullmatch(r"([0-9]{1,4}(?:,[0-9]{1,4})*)(?::(\w+))?", key)
        if not match or max(numbers := [int(n) for n in match[1].split(",")]) >= len(self.runs):
            raise DrillyardError("There is no such run.")
        return [self.runs[number] for number in numbers], match[2] or ""

    def name(self, key: str) -> str:
        runs, which = self.parse(key)
        folder = str(Path(runs[0].name).parent)
        name = runs[0].name if len(runs) == 1 else self.title if folder == "." else folder
        return name + {"": "", "base": ", base model"}.get(which, f", step {which}")

    def choices(self) -> dict[str, str]:
        """The names of all that can be compared, by key."""
        keys = []
        for runs in [*self._seed_groups(), *([run] for run in self.runs)]:
            if runs[0].kind == "eval":
                keys.append(_key(runs))
            elif runs[0].kind == "train":
                first, *others = (held_out_scopes(run.folder) for run in runs)
                shared = [which for which in first if all(which in other for other in others)]
                keys += [_key(runs, which) for which in shared if which != "0" or first["0"] != first["base"]]
        return {key: self.name(key) for key in keys}

    def comparison(self, a: str, b: str) -> Comparison:
        runs = [run for key in (a, b) for run in self.parse(key)[0]]
        version = [(run.data_version, run.folder.is_being_written) for run in runs]
        return self._memo.get((a, b), version, lambda: compare(self._side(a), self._side(b)))

    def highlights(self, only: Run | None = None) -> list[Highlight]:
        """What each training run did for its model. Of exactly two evaluations, their difference."""
        groups = self._seed_groups()
        units = [*groups, *([run] for run in self.shown if not any(run in group for group in groups))]
        pairs = [pair for runs in ([[only]] if only else units) if runs[0].kind == "train" for pair in self._gain(runs)]
        scored = [runs for runs in units if runs[0].has_episodes]
        if not only and len(scored) == 2:
            if self.is_folder:  # the earlier one is A
                scored.sort(key=lambda runs: runs[0].began)
            pairs.insert(0, ("The two side by side", _key(scored[0]), _key(scored[1])))
        found = []
        for title, a, b in pairs[:_MAX_HIGHLIGHTS]:
            with suppress(DrillyardError):  # they have nothing in common, or not yet
                found.append(Highlight(title, a, b, self.comparison(a, b)))
        return found

    def spreads(self) -> Iterator[Spread]:
        for runs in self._seed_groups():
            scored = (run.report() for run in runs if run.has_episodes and run.scope()[1].get("phase") != "train")
            if len(rates := [report.pass_at_k[1] for report in scored if report.pass_at_k]) > 1:
                yield Spread(self.name(_key(runs)), len(rates), fmean(rates), stdev(rates))

    def _gain(self, runs: Sequence[Run]) -> Iterator[tuple[str, str, str]]:
        name, run = self.name(_key(runs)), runs[0]
        if len({tuple(scope.values()) for scope in held_out_scopes(run.folder).values()}) > 1:
            yield f"{name}, on its held-out tasks", _key(runs, "base"), _key(runs)
        evaluations = [(other, _relation(run, other.folder)) for other in self.runs if len(runs) == 1]
        for after in (other for other, relation in evaluations if relation == "after"):
            asked = after.folder.asked or {}
            before = (
                o for o, relation in evaluations if relation == "before" and asked.keys() & (o.folder.asked or ())
            )
            if earlier := next(before, None):
                yield f"{name}, {self._novelty(run, after)}", _key([earlier]), _key([after])

    def _novelty(self, training: Run, evaluation: Run) -> str:
        def count() -> int:
            trained = {row[0] for row in training.index.query("distinct digest", {"phase": "train"})}
            return sum(row[0] in trained for row in evaluation.index.query("distinct digest", {}))

        seen = self._memo.get((training, evaluation), (training.data_version, evaluation.data_version), count)
        return f"on tasks of which it trained on {seen:,}" if seen else "on held-out tasks"

    def _side(self, key: str) -> Side:
        runs, which = self.parse(key)
        results = [Results(r.folder, r.index.task_results(filters_of(scope_of(r.folder, which)))) for r in runs]
        return Side(self.name(key), results)

    def _seed_groups(self) -> list[list[Run]]:
        groups: defaultdict[Path, list[Run]] = defaultdict(list)
        for run in self.shown:
            if run.path.name.startswith("seed-"):
                groups[run.path.parent].append(run)
        return [runs for runs in groups.values() if len(runs) > 1] if self.is_folder else []

    def _open(self, path: Path, name: str) -> Run | None:
        if (real := path.resolve()) not in self._by_path and len(self.runs) < MAX_RUNS:
            with suppress(DrillyardError):
                self._by_path[real] = Run(len(self.runs), path, name)
                self.runs.append(self._by_path[real])
        return self._by_path.get(real)


def _key(runs: Sequence[Run], which: str = "") -> str:
    return ",".join(str(run.number) for run in runs) + (f":{which}" if which else "")


def _run_folders(root: Path) -> Iterator[Path]:
    for _, (folder, inner, files) in zip(range(_MAX_FOLDERS), os.walk(root), strict=False):
        is_deep = len(Path(folder).relative_to(root).parts) >= MAX_DEPTH
        inner[:] = [] if "run.json" in files or is_deep else sorted(name for name in inner if name[0] != ".")
        if "run.json" in files:
            yield Path(folder)


def _relation(training: Run, other: RunFolder) -> str | None:
    """Whether `other` evaluates the model that the training run began with, or one that it made."""
    if other.header["kind"] != "eval" or not (model := other.header["settings"].get("model")):
        return None
    own = re.escape(training.path.resolve().name)
    if re.search(rf"(^|/){own}/(model|checkpoints/step-\d+)/?$", model):
        # The path is as it was typed, so it is compared from its end. Runs that were moved together still match.
        return "after" if other.path.resolve().parent == training.path.resolve().parent else None
    return "before" if model == training.settings.get("model") else None
