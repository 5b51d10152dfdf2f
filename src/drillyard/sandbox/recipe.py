"""What building an image means, whichever file format described it."""

import fnmatch
import posixpath
import stat
from collections.abc import Mapping
from dataclasses import dataclass

from drillyard.sandbox.file import File
from drillyard.sandbox.image import Healthcheck


@dataclass(frozen=True)
class Run:
    origin: str
    """Where the step was written, for messages: `Dockerfile, line 3`."""
    argv: tuple[str, ...]
    env: Mapping[str, str]
    cwd: str = "/"
    user: str | None = None


@dataclass(frozen=True)
class Copy:
    origin: str
    files: Mapping[str, File]
    """By absolute path in the image. A mode may mark a folder, or a link whose data is its target."""
    owner: str | None = None
    name: str | None = None
    """What a single file is called if its path turns out to be a folder."""


@dataclass(frozen=True)
class MakeFolder(Run):
    """A WORKDIR. `argv` says what it means, and `as_copy` does that without running anything of the image's."""

    owner: str | None = None

    def as_copy(self) -> Copy:
        return Copy(self.origin, {self.argv[-1]: File(b"", stat.S_IFDIR | 0o755)}, self.owner)


@dataclass(frozen=True)
class Recipe:
    base: str
    steps: tuple[Run | Copy, ...]
    env: Mapping[str, str]
    workdir: str
    start: tuple[str, ...] = ()
    user: str | None = None
    exports: bool = False
    """Whether the built image has Apptainer's scripts that set variables."""
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    healthcheck: Healthcheck | None = None


def matches(pattern: str, context: Mapping[str, File]) -> dict[str, dict[str, File]]:
    """Each file or folder that a glob names, with its files by path within it. A lone file's path is empty."""
    pattern = posixpath.normpath(pattern.lstrip("/") or ".")
    if pattern == ".":
        return {".": dict(context)}
    wanted = pattern.split("/")
    found: dict[str, dict[str, File]] = {}
    for path, file in context.items():
        parts = path.split("/")
        head, rest = parts[: len(wanted)], parts[len(wanted) :]
        if head == wanted or (len(head) == len(wanted) and all(map(fnmatch.fnmatchcase, head, wanted))):
            found.setdefault("/".join(head), {})["/".join(rest)] = file
    return found
