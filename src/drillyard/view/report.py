"""One HTML file that holds a run's overview and a sample of its episodes."""

from collections.abc import Sequence
from pathlib import Path

from drillyard.core.files import write_atomic
from drillyard.view.index import StoredEpisode
from drillyard.view.rendering import page
from drillyard.view.run import Run

_EACH = 40


def write_report(runs: Sequence[Run], path: Path) -> None:
    for run in runs:
        while run.index.advance():
            pass
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomic(path, page("report", runs=runs, live=False, samples=[_sample(run) for run in runs], each=_EACH))


def _sample(run: Run) -> list[StoredEpisode]:
    """Up to _EACH passes, failures and faults each, spread evenly over the run."""
    offsets = []
    for result in ("passed", "failed", "fault"):
        rows = run.index.query("offset", {"result": result}, "order by offset")
        offsets += [rows[place][0] for place in {n * len(rows) // _EACH for n in range(_EACH if rows else 0)}]
    return [found for offset in sorted(offsets) if (found := run.index.episode(offset))]
