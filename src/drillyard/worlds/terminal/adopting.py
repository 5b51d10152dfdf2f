"""Makes a passing episode the reference solution of a terminal task that has none."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from drillyard.core.files import write_atomic
from drillyard.core.records import Episode, Task
from drillyard.sandbox.file import File
from drillyard.worlds.terminal import folder, protocol, reference
from drillyard.worlds.terminal.spec import SOLUTION, Spec


class FolderAdopter:
    def __init__(self, source: Path) -> None:
        self._folders = dict(folder.find(source))

    def candidates(self, task: Task, passing: Sequence[Episode]) -> Iterator[Task]:
        spec = Spec.from_task(task)
        if SOLUTION not in spec.files and not spec.config.steps:
            for script in dict.fromkeys(script for episode in passing for script in _scripts(episode)):
                solved = Spec.from_files({**spec.files, SOLUTION: File(script.encode(), 0o755)})
                yield solved.to_task(task.id, task.folder)

    def save(self, task: Task) -> None:
        spec = Spec.from_task(task)
        path = self._folders[task.id] / ("solution.sh" if spec.is_terminal_bench else SOLUTION)
        path.parent.mkdir(exist_ok=True)
        write_atomic(path, spec.text(SOLUTION))
        path.chmod(0o755)


def _scripts(episode: Episode) -> list[str]:
    sent = ((protocol.parse(turn.reply.text).command, turn.step.info.get("exit_code") == 0) for turn in episode.turns)
    return reference.scripts_from([(command, fine) for command, fine in sent if command])
