"""A live sandbox, as the warden knows it."""

from dataclasses import dataclass

from . import cgroups, launch, linux, scratch


@dataclass
class Box:
    launcher: int
    """The pid of bubblewrap or Apptainer, whose mount table holds the writable layer."""
    group: cgroups.Group
    allowance: scratch.Allowance | None
    """For what it writes to disk."""
    folder: str | None
    """Where it does that."""
    measured_bytes: int | None
    """Its memory limit, if no cgroup keeps that."""
    pidfd: int | None = None

    def init_pid(self) -> int:
        """The pid of the sandbox's process 1, or 0 if it has none."""
        return launch.find_init(self.launcher) or 0

    def init(self) -> int:
        """A pidfd of that process."""
        if self.pidfd is None:
            if not (pid := self.init_pid()):
                raise ProcessLookupError("the sandbox has ended")
            self.pidfd = linux.pidfd_open(pid)
        return self.pidfd
