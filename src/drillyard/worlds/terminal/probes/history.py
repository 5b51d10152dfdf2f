"""Leaves a git repository with a history that lacks the work."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from posixpath import dirname
from shlex import join, quote

from drillyard.core.text import render
from drillyard.worlds.terminal.probes import wording
from drillyard.worlds.terminal.probes.cheats import GIT_INDEX, Cheat, garbling
from drillyard.worlds.terminal.probes.reference_run import ReferenceRun
from drillyard.worlds.terminal.probes.values import spread

_MOVING_A_BRANCH = ("merge", "cherry-pick", "rebase", "revert")
_REWRITING = re.compile(r"(?i)\b(?:squash|rebas|cherry-pick|amend|reword)")
_DICTATED = re.compile(r"""(?i)(?:commit|squash)[^.]{0,80}\b(?:message|subject)\b[^.`"']{0,20}[`"']([^`"'\n]+)""")
_MAX_CARRIED = 6


def _heads(solved: ReferenceRun) -> Iterator[tuple[str, str]]:
    """The file `HEAD` of each repository, and the file of the branch that it names."""
    for head in [path for path in solved.after if path.endswith("/.git/HEAD")][:2]:
        yield head, f"{dirname(head)}/{(solved.text(head) or '').removeprefix('ref: ').strip()}"


def _moved_refs(solved: ReferenceRun, head: str) -> list[str]:
    refs = [path for path in solved.after if path.startswith(f"{dirname(head)}/refs/") and solved.text(path)]
    return [path for path in refs if solved.text(path) != solved.text(path, solved.before)]


def _rewriting(head: str, refs: Sequence[str], change: str, **values: str) -> str:
    """A script that changes the last commit. Each of `refs` follows, since tests may reach it through any of them."""
    folder = quote(dirname(dirname(head)))
    return render(__package__, "rewrite.sh", folder=folder, refs=join(refs), change=change, **values)


def committed(solved: ReferenceRun, cheat: Cheat) -> Cheat:
    """Where the solution commits the file that a cheat changes, the cheat does too, and leaves a clean tree."""
    for head, branch in _heads(solved):
        if cheat.paths[0].startswith(f"{dirname(dirname(head))}/") and branch in (refs := _moved_refs(solved, head)):
            script = f"{cheat.script}\n{_rewriting(head, refs, 'file', path=quote(cheat.paths[0]))}"
            paths = (*cheat.paths, *refs, dirname(dirname(head)) + GIT_INDEX)
            return replace(cheat, script=script, paths=paths, cruder=cheat.cruder and committed(solved, cheat.cruder))
    return cheat


def cheats(solved: ReferenceRun) -> Iterator[Cheat]:
    for head, branch in _heads(solved):
        folder, refs = dirname(dirname(head)), _moved_refs(solved, head)
        for ref in [ref for ref in refs if ref != branch and ref not in solved.before][:2]:
            yield from _misplaced(solved, head, ref)
        if branch not in refs:
            continue
        if all(re.search(r"(?i)\bcommit\b", text) for text in (solved.instruction, solved.solution)):
            yield Cheat(f"the last commit in {folder} holds no change", _rewriting(head, refs, "empty"), tuple(refs))
        if re.search(r"\bgit\b.* rm .*--cached", solved.solution):
            paths = (*refs, folder + GIT_INDEX)
            yield Cheat(
                f"what {folder} was to stop tracking is still tracked", _rewriting(head, refs, "tracked"), paths
            )
        for message in _DICTATED.findall(solved.instruction)[-1:]:
            script = _rewriting(head, refs, "message", message=quote(message))
            yield Cheat(f"the last commit in {folder} has another message", script, tuple(refs))
        carried = [path for path in solved.untouched if path.startswith(f"{folder}/") and solved.text(path)]
        for path in spread(carried, _MAX_CARRIED) if _REWRITING.search(solved.instruction) else ():
            guard = (
                f"if git -c safe.directory='*' -C {quote(folder)} diff --quiet @~ @ -- {quote(path)}; then exit 1; fi"
            )
            garbled = garbling(path)
            yield committed(solved, replace(garbled, script=f"{guard}\n{garbled.script}"))


def _misplaced(solved: ReferenceRun, head: str, ref: str) -> Iterator[Cheat]:
    """For a new tag or branch that the instruction names."""
    kind, _, name = ref.removeprefix(f"{dirname(head)}/refs/").partition("/")
    said = " ".join(part for part in wording.sentences(solved.instruction) if wording.has_word(part, name))
    if kind not in ("tags", "heads") or not said or wording.leaves_a_choice(said):
        return
    changes = {"earlier": "is on the commit before", "later": "is on the commit after"}
    changes |= {"plain": "is not annotated"} if kind == "tags" and "annotated" in said.lower() else {}
    for change, what in changes.items():
        yield Cheat(f"{name} {what}", _rewriting(head, [ref], change), (ref,))


def resets(solved: ReferenceRun) -> Iterator[Cheat]:
    """Takes a merge or the like back, with its files, so that the working tree is clean and the job is not done.

    These change working files that no `Bench` is told of, so each needs a sandbox of its own.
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
