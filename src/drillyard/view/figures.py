"""What the pages say about one run: its status, headline and tables."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from drillyard.core.files import read_json
from drillyard.view.index import LABELS
from drillyard.view.run import Run
from drillyard.worlds.registry import generating

_MAX_ROWS = 200


@dataclass(frozen=True)
class Bar:
    name: str
    share: float
    note: str
    filters: dict[str, Any] | None = None
    """The filters that select this row's episodes or verdicts."""


@dataclass(frozen=True)
class Status:
    word: str
    """`running`, `finished`, `stopped` or `removed`."""
    progress: str
    error: str | None


def status(run: Run) -> Status:
    return run.memo.get("status", run.version, lambda: _status(run))


def _status(run: Run) -> Status:
    settings, report = run.settings, run.path / "report.json"
    if run.kind == "train":
        done = max((line["step"] for line in run.journal("metrics")), default=0)
        total, unit = settings.get("steps"), "steps"
    elif run.kind == "generate":
        done, total, unit = _statuses(run)["ok"], settings.get("num_tasks"), "tasks"
    elif run.kind == "check":
        hashes, unreadable = run.path / "task-hashes.json", run.folder.header.get("provenance", {}).get("unreadable", 0)
        done, total, unit = _statuses(run).total(), hashes.exists() and len(read_json(hashes)) + unreadable, "tasks"
    else:
        [[done]], unit = run.index.query("count(*)", {}), "episodes"
        is_known = run.folder.asked and "regraded_from" not in settings
        total = len(run.folder.asked or ()) * settings.get("num_solutions", 1) if is_known else None
    if not (run.path / "run.json").exists():
        word = "removed"
    elif run.folder.is_being_written:
        word = "running"
    elif total and run.index.progress == 1:
        word = "finished" if done >= total else "stopped"
    else:
        word = "finished" if report.exists() or (run.path / "model").exists() else "stopped"
    error = read_json(report).get("error") if word != "running" and report.exists() else None
    return Status(word, f"{done:,} of {total:,} {unit}" if total else f"{done:,} {unit}", error)


def headline(run: Run) -> dict[str, str]:
    """Figures by their caption, the one that matters most first."""
    return run.memo.get("headline", run.data_version, lambda: _headline(run))


def _headline(run: Run) -> dict[str, str]:
    if not run.has_episodes:
        counts = _statuses(run)
        if run.kind == "check":
            return {name: f"{counts[name]:,}" for name in ("ok", "unproven", "weak", "broken")}
        figures = {"accepted": counts["ok"], "attempts": counts.total(), "rejected": counts.total() - counts["ok"]}
        return {name: f"{count:,}" for name, count in figures.items()}
    report, tiles = run.report(), {}
    is_training = run.scope()[1].get("phase") == "train"
    for k, rate in report.pass_at_k.items():
        (low, high), tasks = report.intervals[k], sum(k in task.pass_at_k for task in report.tasks.values())
        if is_training:
            tiles[f"passed, on average over training, of {tasks:,} tasks"] = f"{rate:.1%}"
            break
        tiles[f"pass@{k} over {tasks:,} tasks (95%: {low:.1%} to {high:.1%})"] = f"{rate:.1%}"
    tiles |= {"episodes": f"{report.episodes:,}", "passed": f"{report.passed:,}", "faults": f"{report.faults:,}"}
    if report.mean_reward is not None:
        tiles["mean reward"] = f"{report.mean_reward:.4g}"
    [[read, written]] = run.index.query("sum(read), sum(written)", {})
    if written:
        whole = " in the whole run" if run.kind == "train" else ""
        tiles |= {f"tokens read{whole}": f"{read:,}", f"tokens written{whole}": f"{written:,}"}
    return tiles


def tables(run: Run) -> dict[str, list[Bar]]:
    found = run.memo.get("tables", run.version, lambda: (_of_episodes if run.has_episodes else _of_verdicts)(run))
    return {title: bars for title, bars in found.items() if bars}


def _of_episodes(run: Run) -> dict[str, list[Bar]]:
    report, scope, found = run.report(), run.scope()[1], {}
    for label, rates in report.by.items():
        column = "env" if label == "world" else label
        if len(rates) > 1 or label in ("family", "difficulty"):
            found[f"Pass rate by {label}"] = [
                Bar(
                    value,
                    rate.pass_rate,
                    f"{rate.pass_rate:.1%} of {rate.tasks:,} tasks",
                    {**scope, column: value} if column in LABELS else None,
                )
                for value, rate in islice(rates.items(), _MAX_ROWS)
            ]
    failed = report.episodes - report.passed - report.faults
    found["Failure kinds"] = [
        Bar(kind.replace("_", " "), share, f"{share:.0%} of {failed:,}", {**scope, "failure": kind})
        for kind, share in report.failures.items()
        if share
    ]
    causes = run.index.query("cause, count(*)", {"result": "fault"}, f"group by 1 order by 2 desc limit {_MAX_ROWS}")
    found["Faults by cause"] = _counts(dict(causes), "cause")
    found["Why episodes stopped"] = _counts(report.stops, "stop", scope)
    found["Named rewards"] = [Bar(name, min(1, abs(mean)), f"{mean:.4g}") for name, mean in report.rewards.items()]
    found["Notes"] = [Bar(n, len(own) / len(report.tasks), f"{len(own):,} tasks") for n, own in report.notes.items()]
    found["Episode time by phase"] = _times(report.seconds)
    metrics, parts = run.journal("metrics"), ("sampling", "waiting_for_envs", "update", "eval")
    spent = {part.replace("_", " "): sum(line.get(f"seconds_{part}", 0) for line in metrics) for part in parts}
    return found | {"Training time by phase": _times(spent)}


def _of_verdicts(run: Run) -> dict[str, list[Bar]]:
    def rejects_by(column: str) -> Counter[str]:
        rows = run.index.query(f"{column}, count(*)", {"rejected": 1}, "group by 1 order by 2 desc", "verdicts")
        return Counter({value: count for value, count in rows if value})

    stages, rejected, entered = [], rejects_by("stage"), _statuses(run).total()
    if run.kind == "generate":
        for name in generating(run.settings["world"])[1].stages if run.settings.get("model") else ("check",):
            passed, filters = entered - rejected[name], {"stage": name, "rejected": 1}
            stages.append(Bar(name.replace("_", " "), passed / (entered or 1), f"{passed:,} of {entered:,}", filters))
            entered = passed
    return {"Yield by stage": stages, "Causes": _counts(rejects_by("cause"), "cause")}


def _statuses(run: Run) -> Counter[str]:
    return Counter(dict(run.index.query("status, count(*)", {}, "group by 1", "verdicts")))


def _counts(counts: Mapping[str, int], column: str, scope: Mapping[str, Any] = {}) -> list[Bar]:
    total = sum(counts.values())
    return [Bar(name, count / total, f"{count:,}", {**scope, column: name}) for name, count in counts.items()]


def _times(seconds: Mapping[str, float]) -> list[Bar]:
    total = sum(seconds.values())
    return [Bar(name, spent / total, f"{spent:,.1f} s") for name, spent in seconds.items() if spent]
