"""What building an image means, whichever file format described it."""

import stat
from collections.abc import Mapping
from dataclasses import dataclass, field

from drillyard.sandbox.file import Copy, File
from drillyard.sandbox.image import Healthcheck


@dataclass(frozen=True)
class Mount:
    """What one step sees at `target`, and the image does not keep."""

    target: str
    stage: str | None = None
    """The stage whose `source` is shown. Without one, the folder starts empty."""
    source: str = "/"
    cache: str | None = None
    """Steps that name the same cache see the same folder."""
    owner: tuple[int, int] = (0, 0)
    mode: int = 0o755


@dataclass(frozen=True)
class Run:
    origin: str
    """Where the step was written, for messages: `Dockerfile, line 3`."""
    argv: tuple[str, ...]
    env: Mapping[str, str]
    cwd: str = "/"
    user: str | None = None
    mounts: tuple[Mount, ...] = ()


@dataclass(frozen=True)
class CopyFrom:
    origin: str
    stage: str
    sources: tuple[str, ...]
    """Globs in that stage's files."""
    target: str
    into_folder: bool = False
    owner: str | None = None
    """Without one, each file keeps its own."""
    mode: int | None = None


@dataclass(frozen=True)
class MakeFolder(Run):
    """A WORKDIR. `argv` says what it means, and `as_copy` does that without running anything of the image's."""

    owner: str | None = None

    def as_copy(self) -> Copy:
        return Copy(self.origin, {self.argv[-1]: File(b"", stat.S_IFDIR | 0o755)}, self.owner)


Step = Run | Copy | CopyFrom
SCRATCH = "scratch"
"""The base that has no files."""


@dataclass(frozen=True)
class Recipe:
    base: str
    steps: tuple[Step, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: str = "/"
    start: tuple[str, ...] = ()
    user: str | None = None
    exports: bool = False
    """Whether the built image has Apptainer's scripts that set variables."""
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    healthcheck: Healthcheck | None = None
    stages: Mapping[str, "Recipe"] = field(default_factory=dict)
    """What steps take files from, by name. The outermost recipe lists them all, and those not needed are not built."""
    inherited: tuple[int, ...] = ()
    """Where the steps of each stage that this one continues end. Stages thus share the layers of a common parent."""
    exact: bool = False
    """Whether the base is wanted for its own files, so that `--base-image` must not put another in its place."""
    archive: File | None = None
    """A tar archive, whose entries are the base."""
