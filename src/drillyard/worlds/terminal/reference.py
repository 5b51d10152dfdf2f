"""Turns a task's solve.sh into the commands that the oracle sends."""

import re
from collections.abc import Sequence

from drillyard.worlds.terminal import protocol
from drillyard.worlds.terminal.spec import Spec

STEP_MARK = "# step"
_MAX_INLINE = 16_000


def script_of(steps: list[str]) -> str:
    """A solve.sh that bash runs from top to bottom, and that the oracle sends one step a turn."""
    return "#!/bin/bash\n" + "".join(f"{STEP_MARK}\n{step}\n" for step in steps)


def scripts_from(turns: Sequence[tuple[str, bool]]) -> list[str]:
    """Scripts that may do what an episode did, given each command and whether it succeeded. The tidiest is first."""
    choices = ([command for command, fine in turns if fine], [command for command, _ in turns])
    return list(dict.fromkeys(script_of(steps) for steps in choices if steps))


def is_shell(script: str) -> bool:
    return not script.startswith("#!") or bool(re.search(r"\b(ba)?sh\s*$", script.partition("\n")[0]))


def needs_own_file(shebang: str, body: str) -> bool:
    """Whether it would mean something else in brackets, which bash parses whole before it runs any of it."""
    words = re.findall(r"(?<!<)<<-?[ \t]*['\"\\]?([A-Z][A-Z_]+)\b", body)
    has_open_heredoc = not {line.lstrip("\t") for line in body.split("\n")}.issuperset(words)
    relies_on_dash = re.search(r"\bsh\s*$", shebang) and re.search(r"\becho\b.*\\.", body)  # its echo reads escapes
    return has_open_heredoc or bool(relies_on_dash) or "extglob" in body


def commands(spec: Spec, max_turns: int, folder: str = "solution") -> list[str] | None:
    """As a model could have written them, so that they also serve as a demonstration.

    None if the script has to be run from its folder: it has files beside it, is not bash, or looks for its own path.
    """
    script = spec.text(f"{folder}/solve.sh")
    shebang = script.partition("\n")[0] if script.startswith("#!") else ""
    body = script.removeprefix(shebang)
    if len(spec.under(folder)) > 1 or re.search(
        r"\$\{?0|BASH_SOURCE|/solution|/oracle", re.sub(r"'[^'\n]*'", "", body)
    ):
        return None
    if len(body) > _MAX_INLINE or not is_shell(script):
        return None
    before, *steps = (part.strip() for part in re.split(rf"(?m)^{STEP_MARK}$", body))
    if before or not 0 < len(steps) <= max_turns:
        if needs_own_file(shebang, body):
            return None
        steps = [f"(\n{body.strip()}\n)"]
    return steps if all(protocol.parse(protocol.command_reply(step)).command == step for step in steps) else None
