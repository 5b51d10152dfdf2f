"""Leaves a git repository with a history that lacks the work."""

import re
from collections.abc import Iterator
from posixpath import dirname
from shlex import join, quote

from drillyard.core.text import render
from drillyard.worlds.terminal.probes.cheats import Cheat
from drillyard.worlds.terminal.probes.reference_run import ReferenceRun

_MOVING_A_BRANCH = ("merge", "cherry-pick", "rebase", "revert")


def _heads(solved: ReferenceRun) -> Iterator[tuple[str, str]]:
    """The file `HEAD` of each repository, and the file of the branch that it names."""
    for head in [path for path in solved.after if path.endswith("/.git/HEAD")][:2]:
        yield head, f"{dirname(head)}/{(solved.text(head) or '').removeprefix('ref: ').strip()}"


def empty_commits(solved: ReferenceRun) -> Iterator[Cheat]:
    """Leaves the working files as they are, and has the branch's last commit hold none of their changes.

    Every new branch and tag of that commit moves too, since tests may reach it through any of them.
    """
    if not all(re.search(r"(?i)\bcommit\b", text) for text in (solved.instruction, solved.solution)):
        return
    for head, branch in _heads(solved):
        refs = [path for path in solved.after if path.startswith(f"{dirname(head)}/refs/") and solved.text(path)]
        refs = [path for path in refs if solved.text(path) != solved.text(path, solved.before)]
        if branch in refs:
            script = render(__package__, "empty_commit.sh", folder=quote(dirname(head)), refs=join(refs))
            yield Cheat(f"the last commit in {dirname(dirname(head))} holds no change", script, tuple(refs))


def resets(solved: ReferenceRun) -> Iterator[Cheat]:
    """Takes a merge or the like back, with its files, so that the working tree is clean and the job is not done.

    These change git's index, which a `Bench` cannot restore, so each needs a sandbox of its own.
    """
    if not any(
        re.search(rf"(?i)\b{verb}\b", solved.instruction) and re.search(rf"\bgit\b.* {verb}\s", solved.solution)
        for verb in _MOVING_A_BRANCH
    ):
        return
    for head, branch in _heads(solved):
        old, folder = solved.text(branch, solved.before), dirname(dirname(head))
        if old and old != solved.text(branch):
            script = f"git -c safe.directory='*' -C {quote(folder)} reset -q --hard {quote(old.strip())}"
            yield Cheat(f"the branch in {folder} is back at the commit where it began", script, (branch,))
