"""What a working set-up of a real program is, and how it can be broken."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from drillyard.worlds.terminal.generator.software.checks import Check


@dataclass(frozen=True)
class Fault:
    name: str
    symptom: str
    """What a user would report."""
    breaks: str
    mends: str
    """Both are bash, and run in the set-up's folder."""
    permissions_of: str = ""
    """The path whose owner and mode the agent may then choose."""


def edit(name: str, symptom: str, path: str, right: str, wrong: str) -> Fault:
    """A fault in a file's text. Each of the two texts must occur in it just once."""

    def replacing(old: str, new: str) -> str:
        values = f"old={shlex.quote(old)} new={shlex.quote(new)} text=$(< {path})"
        return f'{values}\nprintf \'%s\\n\' "${{text/"$old"/"$new"}}" > {path}'

    return Fault(name, symptom, replacing(right, wrong), replacing(wrong, right))


def not_executable(name: str, symptom: str, path: str) -> Fault:
    return Fault(name, symptom, f"chmod -x {path}", f"chmod +x {path}", path)


@dataclass(frozen=True)
class Setup:
    what: str
    files: Mapping[str, str]
    """README.md among them states every behaviour that is checked."""
    faults: Sequence[Fault]
    checks: Sequence[Check]
    shortcut: str
    """Bash for a tempting wrong mend, which hides symptoms and breaks a promise."""
    fixed: Sequence[str] = ()
    """The files that have no fault, and that the agent must leave alone."""
    packages: Sequence[str] = ()
    build: str = ""
    """Bash that completes the set-up, before it is broken."""
    needs_root: bool = False
    """Then the checks run in the agent's own sandbox before the tests arrive, and not on a copy."""
    data: Sequence[str] = ()
    """Those of `files` that are the owner's data. Their text must stay too, though the instruction names none."""
    varied: Sequence[str] = ()
    """Those of `fixed` and `data` that the checks rewrite. The others must also outlast the checks."""
    built: Mapping[str, int] = field(default_factory=dict)
    """The modes of what `build` makes for root. Like those of `files`, they must stay."""
