"""Turns the keys of a Terminal-Bench solution.yaml into a script."""

import re
import shlex
from collections.abc import Iterator, Sequence

from pydantic import BaseModel, NonNegativeFloat

from drillyard.worlds.terminal import reference

_LAST_WAIT_S = 20
"""For a last command that does not block. The harness takes about as long to start its tests."""
_KEYS = {"enter": "\r", "escape": "\x1b", "tab": "\t", "space": " ", "bspace": "\x7f", "dc": "\x1b[3~"}
_KEYS |= {"up": "\x1bOA", "down": "\x1bOB", "right": "\x1bOC", "left": "\x1bOD", "home": "\x1b[1~", "end": "\x1b[4~"}
"""By the names that tmux gives them."""

# The terminal outlives the script, as does a server that was left running in it.
_OPEN = r"""__tty=$(mktemp -d -p /dev/shm) && chmod 777 "$__tty" && mkfifo "$__tty/keys"
TERM=screen SHELL=/bin/bash setsid -f script -qfc 'stty cols 160 rows 40; exec bash -i' /dev/null \
    <>"$__tty/keys" >"$__tty/screen" 2>&1
__type() { printf %b "$1" >>"$__tty/keys"; }
__run() {
    rm -f "$__tty/ended"
    __type "$1; : >$__tty/ended\r"
    timeout "$2" sh -c 'until [ -e "$1" ]; do sleep 0.05; done' sh "$__tty/ended"
}
__run : 60"""
_SAVE = rf'__run "(export -p; declare -p PWD) >$__tty/state" {_LAST_WAIT_S}'
_ADOPT = '[ ! -e "$__tty/state" ] || { . "$__tty/state"; cd "$PWD"; }'


class TypedInput(BaseModel, allow_inf_nan=False):
    """Text, or the name of one key, that the harness types into a terminal."""

    command: str
    min_timeout_sec: NonNegativeFloat = 0
    max_timeout_sec: NonNegativeFloat = 180
    block: bool = False
    append_enter: bool = True

    @property
    def is_awaited(self) -> bool:
        return self.block and (self.append_enter or self.command.endswith(("\n", "\r")))


def script_of(entries: Sequence[TypedInput], *, same_shell: bool) -> str:
    """With `same_shell`, it leaves its folder and variables in the agent's shell, where the tests will see them."""
    if not all(entry.is_awaited and _key(entry.command) is None for entry in entries):
        lines = [_OPEN, *_typed(entries), _SAVE, *([_ADOPT] if same_shell else []), 'tail -c 4000 "$__tty/screen"']
        return reference.script_of(["\n".join(lines)])
    commands = "".join(f"{entry.command}\n" for entry in entries)
    return reference.script_of([commands]) if same_shell else f"#!/bin/bash\n{commands}"


def _typed(entries: Sequence[TypedInput]) -> Iterator[str]:
    for entry in entries:
        key = _key(entry.command)
        if entry.is_awaited and key is None:
            yield f"__run {_quoted(entry.command.rstrip())} {entry.max_timeout_sec:g}"
        else:
            keys = (entry.command if key is None else key) + "\r" * entry.append_enter
            yield f"__type {_quoted(keys)}; sleep {max(entry.min_timeout_sec, 0.1):g}"


def _key(name: str) -> str | None:
    if control := re.fullmatch(r"(?:C-|\^)([@-_])", name.upper()):
        return chr(ord(control[1]) & 0x1F)
    if meta := re.fullmatch(r"[Mm]-(.)", name):
        return f"\x1b{meta[1]}"
    return _KEYS.get(name.lower())


def _quoted(keys: str) -> str:
    """The keys, quoted for `printf %b`."""
    return shlex.quote(re.sub(r"[\0-\x1f\x7f\\]", lambda match: f"\\0{ord(match[0]):03o}", keys))
