"""Two episodes of one task, one from each side of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.table import Table
from rich.text import Text

from drillyard.core.errors import DrillyardError
from drillyard.evaluate.results import scope_of
from drillyard.view.controls import visible
from drillyard.view.index import StoredEpisode
from drillyard.view.run import Run, filters_of
from drillyard.view.study import Study


@dataclass(frozen=True)
class Attempts:
    """One side's episodes of the task, and the one to show."""

    name: str
    results: Sequence[str]
    chosen: int
    run: Run
    found: StoredEpisode


def pair_of(
    study: Study, keys: Sequence[str], task: str, wanted: Sequence[int | None] = (None, None)
) -> list[Attempts]:
    """Unless `wanted` gives their positions, those that show the change: of a gain, A's failure and B's pass."""
    sides: list[list[tuple[Run, int, str]]] = []
    for key in keys:
        runs, which = study.parse(key)
        filters = [filters_of(scope_of(run.folder, which)) | {"task": task} for run in runs]
        rows = (
            run.index.query("offset, result", own, "order by attempt") for run, own in zip(runs, filters, strict=True)
        )
        if not (attempts := [(run, row[0], row[1]) for run, own in zip(runs, rows, strict=True) for row in own]):
            raise DrillyardError(f"{study.name(key)} has no episode of the task {task!r:.200}. Choose a paired task.")
        sides.append(attempts)
    results = [[result for _, _, result in side] for side in sides]
    before, after = (own.count("passed") / (len(own) - own.count("fault") or 1) for own in results)
    telling = ("failed", "passed") if after > before else ("passed", "failed") if after < before else ("failed",) * 2
    pair = []
    for key, side, outcomes, best, position in zip(keys, sides, results, telling, wanted, strict=True):
        if position is None or not 0 <= position < len(side):
            position = outcomes.index(best) if best in outcomes else 0
        run, offset, _ = side[position]
        if not (found := run.index.episode(offset)):
            raise DrillyardError("The run's files have just changed. Try again.")
        pair.append(Attempts(study.name(key), outcomes, position, run, found))
    return pair


def side_by_side(study: Study, keys: Sequence[str], task: str) -> Table:
    """For a terminal."""
    pair, table = pair_of(study, keys, task), Table(show_lines=True, expand=True)
    for side in pair:
        table.add_column(Text(visible(f"{side.name}: {side.results[side.chosen]}")), ratio=1, overflow="fold")
    episodes = [side.found.episode for side in pair]
    for number in range(max(len(episode.turns) for episode in episodes)):
        cells = [Text() for _ in episodes]
        for cell, episode in zip(cells, episodes, strict=True):
            for turn in episode.turns[number : number + 1]:
                cell.append(visible(turn.step.action or turn.reply.text), "bold")
                cell.append(visible("".join(f"\n{message.text}" for message in turn.step.observation)))
        table.add_row(*cells)
    table.add_row(*(Text(visible(e.grade.evidence if e.grade else "a fault")) for e in episodes))
    return table
