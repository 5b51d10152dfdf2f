"""What a task's author should be told of it, although it runs."""

import stat
from collections.abc import Iterator

from drillyard.core.records import Task
from drillyard.worlds.terminal import terminal_bench
from drillyard.worlds.terminal.config import unknown_keys
from drillyard.worlds.terminal.spec import COMPOSE, DOCKERFILE, Spec


def warnings(task: Task) -> Iterator[str]:
    spec = Spec.from_task(task)
    yield from unread_warnings(spec)
    for name, file in spec.under("environment").items():
        if stat.S_IFMT(file.mode) in (0, stat.S_IFREG):
            with file.open() as stream:
                line = stream.readline(1000)
            is_script = name.endswith(".sh") or line.removeprefix(b"\xef\xbb\xbf").startswith(b"#!")
            if is_script and (line.endswith(b"\r\n") or line.startswith(b"\xef\xbb\xbf")):
                yield (
                    f"The script environment/{name} has CRLF line ends or a byte order mark, and reaches the image "
                    "with them. Unless the task is about that, save it with LF and no mark."
                )


def unread_warnings(spec: Spec) -> Iterator[str]:
    for key in unknown_keys(spec.config):
        yield f"task.toml has the key {key[:200]!r}, which Harbor does not know, so it has no effect."
    for key in terminal_bench.about(spec.files).model_extra or () if spec.is_terminal_bench else ():
        yield f"task.yaml has the key {key[:200]!r}, which Terminal-Bench does not know, so it has no effect."
    for name in ("docker-compose.yml", "compose.yaml", "compose.yml") if COMPOSE not in spec.files else ():
        if f"environment/{name}" in spec.files and name not in spec.text(DOCKERFILE):
            yield f"{name} starts no services, here or in its own harness. If it should, name it docker-compose.yaml."
