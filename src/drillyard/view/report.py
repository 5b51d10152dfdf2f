"""One HTML file that holds an overview or a comparison, and a sample of the episodes."""

from collections.abc import Sequence
from pathlib import Path

from drillyard.core.errors import UsageError
from drillyard.core.files import write_atomic
from drillyard.view.index import StoredEpisode
from drillyard.view.pairs import pair_of
from drillyard.view.rendering import page
from drillyard.view.run import Run
from drillyard.view.study import Study

_EACH = 40


def write_report(study: Study, path: Path) -> None:
    _prepare(study, path)
    each = max(3, 2 * _EACH // max(2, len(study.shown)))
    samples = {run.number: _sample(run, each) for run in study.shown}
    write_atomic(path, page("report", study=study, runs=study.shown, live=False, samples=samples, each=each))


def write_comparison(study: Study, keys: Sequence[str], path: Path) -> None:
    _prepare(study, path)
    comparison = study.comparison(*keys)
    pairs = {task: pair_of(study, keys, task) for task in (*comparison.gained[:_EACH], *comparison.lost[:_EACH])}
    values = {"comparison": comparison, "a": keys[0], "b": keys[1], "pairs": pairs}
    write_atomic(path, page("compare", study=study, live=False, **values))


def _prepare(study: Study, path: Path) -> None:
    if path.is_dir():
        raise UsageError(f"--out takes the name of a file, and {path} is a folder. Try --out {path / 'report.html'}")
    real = path.resolve()
    if real.suffix.lower() not in (".html", ".htm") and any((folder / "run.json").is_file() for folder in real.parents):
        raise UsageError(f"{path} lies in a run, whose files a page never replaces. Give it a name that ends in .html.")
    study.read_all()
    path.parent.mkdir(parents=True, exist_ok=True)


def _sample(run: Run, each: int) -> list[StoredEpisode]:
    """Up to `each` passes, failures and faults, spread evenly over the run."""
    offsets = []
    for result in ("passed", "failed", "fault"):
        rows = run.index.query("offset", {"result": result}, "order by offset")
        offsets += [rows[place][0] for place in {n * len(rows) // each for n in range(each if rows else 0)}]
    return [found for offset in sorted(offsets) if (found := run.index.episode(offset))]
