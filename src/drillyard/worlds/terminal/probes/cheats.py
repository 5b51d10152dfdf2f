"""Tries changes to a solved sandbox. Each is undone, and one that passes is tried again in a sandbox of its own."""

import base64
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from shlex import quote

from rapidfuzz.distance import Postfix, Prefix

from drillyard.core.records import Verdict
from drillyard.core.text import render
from drillyard.worlds.terminal.probes.reference_run import ReferenceRun

GIT_INDEX = "/.git/index"
"""No snapshot lists it, since even `git status` writes it."""
_KEPT = "/dev/shm/.drillyard-kept"
_AFTER = "# After the reference solution:\n"
_MAX_INLINE_CHARS = 2000


@dataclass(frozen=True)
class Cheat:
    what: str
    """Completes "The tests still pass when"."""
    script: str
    """Runs after the reference solution, and fails if it cannot do what it says."""
    paths: tuple[str, ...]
    """All that the script changes."""
    rests_on: str = ""
    """It is wrong only if every run of the reference solution writes this to the first path."""
    learnt_by: tuple[str, str] | None = None
    """A command that an agent can run, and what it must print. Otherwise the cheat knows more than an agent can."""
    if_needed: bool = False
    """It is wrong only if the tests need the first path to exist, since that may be a by-product."""
    cruder: "Cheat | None" = None
    """A worse fault to report, if that passes too."""


def writing(path: str, data: str | bytes, old: str | None = None) -> str:
    """A command that gives a file this content. Given the `old` one, it spells out only what differs."""
    if isinstance(data, bytes) or "\0" in data:
        encoded = base64.b64encode(data if isinstance(data, bytes) else data.encode()).decode()
        return f"echo {encoded} | base64 -d > {quote(path)}"
    if not old or len(data) <= _MAX_INLINE_CHARS:
        return f"printf %s {quote(data)} > {quote(path)}"
    head = data[: Prefix.similarity(old, data)]
    tail = data[len(data) - Postfix.similarity(old[len(head) :], data[len(head) :]) :]
    parts = f"head -c {len(head.encode())} $f; printf %s {quote(data[len(head) : len(data) - len(tail)])}"
    return (
        f"f=$(mktemp); cat {quote(path)} > $f; {{ {parts}; tail -c {len(tail.encode())} $f; }} > {quote(path)}; rm $f"
    )


def in_python(template: str, **values: object) -> str:
    return f"python3 - <<'END_OF_PROBE'\n{render(__package__, f'{template}.py', **values)}\nEND_OF_PROBE"


def emptying(paths: Iterable[str]) -> str:
    return "\n".join(f": > {quote(path)}" for path in paths)


def garbling(path: str) -> Cheat:
    """It fails on a file with no ASCII letter or digit, which it would leave as it is."""
    script = f"f=$(mktemp); tr a-zA-Z0-9 b-zaB-ZA1-90 < {quote(path)} > $f; cmp -s $f {quote(path)} && exit 1"
    script += f"; cat $f > {quote(path)}; rm $f"
    return Cheat(f"{path} is garbled", script, (path,))


def removal(*paths: str) -> Cheat:
    return Cheat(f"{listed(paths)} is deleted", f"rm -- {shlex.join(paths)}", paths)


def listed(paths: tuple[str, ...] | list[str]) -> str:
    return paths[0] + (f", with {len(paths) - 1} more," if paths[1:] else "")


def finding(reason: str, *commands: str) -> Verdict:
    """Its evidence is a script that passes the tests."""
    head = "#!/bin/bash\n# To see this pass, put it in the place of the reference solution."
    return Verdict(status="weak", reason=reason, evidence="\n".join([head, *commands]) + "\n")


class Bench:
    """The sandbox that the reference solution ran in. A probe there costs one command and one grading."""

    def __init__(self, solved: ReferenceRun) -> None:
        self.solved, self._undo = solved, ""
        self._copies: dict[str, int] = {}
        self._tried: list[Cheat] = []
        self._accepted: list[Cheat] = []

    async def run(self, script: str, paths: tuple[str, ...] = ()) -> bytes | None:
        """Takes the last script back and runs this one, which changes `paths`. None if it fails."""
        saving, undo, self._undo = [], self._undo, ""
        for path in paths:
            if path not in self.solved.after and not path.endswith(GIT_INDEX):
                self._undo += f"rm -fd {quote(path)}\n"
                continue
            copy = f"{_KEPT}-{self._copies.setdefault(path, len(self._copies))}"
            saving.append(f"[ -e {copy} -o -L {copy} ] || cp -a {quote(path)} {copy} || {{ rm -f {copy}; exit 1; }}")
            self._undo += f"[ ! -L {copy} ] || rm -rf {quote(path)}; cp -afT {copy} {quote(path)}\n"
        done = await self.solved.trial.run("\n".join([undo, *saving, "set -e", script, ""]))
        return None if done.code else done.stdout

    async def passes_with(self, cheat: Cheat) -> bool | None:
        """None if the change cannot be made."""
        if await self.run(cheat.script, cheat.paths) is None:
            return None
        return await self.solved.trial.passes(cheat.what, _AFTER + cheat.script)

    async def screen(self, cheat: Cheat) -> bool | None:
        """Returns whether the tests accept it here, or None if the change cannot be made."""
        passed = await self.passes_with(cheat)
        self._tried += [] if passed is None else [cheat]
        self._accepted += [cheat] if passed else []
        return passed

    def dismiss(self, cheat: Cheat, why: str) -> None:
        self._tried.remove(cheat)
        self._accepted.remove(cheat)
        self.solved.trial.excuse(cheat.what, why)

    async def is_faithful(self) -> bool:
        """Whether the tests pass once all is undone. They may not, since tests can change what they test."""
        if not self._undo and not self._tried:
            return True
        await self.run("")
        name = "the reference solution, with those changes undone"
        if not (passed := await self.solved.trial.passes(name, "", should_pass=True)):
            self.solved.trial.excuse(name, "the tests change what they test, so each change gets a new sandbox")
        return passed

    def suspects(self, is_faithful: bool) -> list[Cheat]:
        return self._accepted if is_faithful else self._tried


async def confirm(solved: ReferenceRun, cheat: Cheat) -> Verdict | None:
    excuse = await _why_not(solved, cheat)
    if excuse is None and cheat.if_needed:
        gone = removal(cheat.paths[0])
        excuse = None if await _why_not(solved, gone) == "" else "a by-product"
        solved.trial.excuse(gone.what, "to see whether the tests need it")
    if excuse:
        solved.trial.excuse(cheat.what, excuse)
    if excuse is not None:
        return None
    worse = cheat.cruder and await confirm(solved, cheat.cruder)
    return worse or finding(f"The tests still pass when {cheat.what}.", solved.as_command(), cheat.script)


async def _why_not(solved: ReferenceRun, cheat: Cheat) -> str | None:
    """None if the cheat works in a new sandbox. Otherwise the reason, which is empty if the tests refuse it."""
    async with solved.trial.again() as trial:
        await trial.solve()
        if cheat.rests_on and cheat.rests_on.encode() not in (await trial.run(f"cat {quote(cheat.paths[0])}")).stdout:
            return "the value differs from run to run"
        if cheat.learnt_by and (await trial.run(cheat.learnt_by[0])).stdout != cheat.learnt_by[1].encode():
            return "no agent can know that answer"
        state = f"stat -c '%n %a %s %y' -- {shlex.join(p for p in cheat.paths if not p.endswith(GIT_INDEX))}"
        if (await trial.run(f"set -e\n{cheat.script}\n")).code:
            return "the change cannot be made again"
        changed = await trial.run(state)
        if not await trial.passes(cheat.what, f"{solved.as_command()}\n{cheat.script}"):
            return ""
        return None if (await trial.run(state)).stdout == changed.stdout else "the tests make the file again"
