"""How an engine is installed. None of the three installs with pip alone."""

import shlex
from dataclasses import dataclass


@dataclass(frozen=True)
class Install:
    requirement: str
    compiled: tuple[str, ...] = ("flash-attn==2.8.3",)
    """These have no wheels, and are built against the torch that the first command installs."""
    left_out: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()

    def commands(self) -> tuple[str, str]:
        """For bash."""
        excluded = (*(pin.partition("==")[0] for pin in self.compiled), *self.left_out)
        lists = {"--excludes": excluded, "--overrides": self.overrides}
        files = "".join(f" {flag} <(printf '%s\\n' {shlex.join(names)})" for flag, names in lists.items() if names)
        return (
            f"uv pip install {shlex.quote(self.requirement)} setuptools{files}",
            f"uv pip install --no-build-isolation {shlex.join(self.compiled)}",
        )

    def __str__(self) -> str:
        return "".join(f"\n  {command}" for command in self.commands())
