"""A run's episodes as flat rows."""

from pathlib import Path
from typing import Any

from drillyard.core.records import Episode, Fault
from drillyard.evaluate.results import seed_folders
from drillyard.rollout.rewards import measures_of, named_rewards
from drillyard.rollout.run_folder import RunFolder, Slot


def read_table(run: str | Path, *, replaced: bool = False) -> list[dict[str, Any]]:
    """A row for each episode, as `pandas.DataFrame` takes them. A folder of seeds gives the rows of all its runs.

    With `replaced`, the episodes that a later one took the place of are included, and marked.
    """
    folders = [Path(run)] if (Path(run) / "run.json").exists() else seed_folders(Path(run)) or [Path(run)]
    rows: list[dict[str, Any]] = []
    for folder in map(RunFolder, folders):
        current, seed = folder.current_lines(), folder.header["settings"].get("seed")
        for number, slot, episode in folder.numbered_episodes():
            if replaced or number in current:
                rows.append({"seed": seed, "replaced": number not in current} | _row(slot, episode))
    columns = dict.fromkeys(key for row in rows for key in row)
    return [columns | row for row in rows]


def _row(slot: Slot, episode: Episode) -> dict[str, Any]:
    grade, replies = episode.grade, [turn.reply for turn in episode.turns]
    row = slot.model_dump() | {
        "env": episode.task.env,
        "stop": episode.stop,
        "passed": grade and grade.passed,
        "reward": grade and grade.reward,
        "fault": episode.outcome.error if isinstance(episode.outcome, Fault) else None,
        "turns": len(replies),
        "prompt_tokens": _total([reply.prompt_tokens for reply in replies]),
        "completion_tokens": _total([reply.completion_tokens for reply in replies]),
        "seconds": sum(episode.seconds.values()),
    }
    rewards = {f"reward_{name}": value for name, value in named_rewards(grade).items()} if grade else {}
    rewards |= {f"measure_{name}": value for name, value in measures_of(grade).items()} if grade else {}
    return row | rewards | {f"label_{key}" if key in row else key: value for key, value in episode.task.labels.items()}


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))
