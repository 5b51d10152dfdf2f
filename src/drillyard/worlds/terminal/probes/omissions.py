"""Does too little: leaves a change undone, or gets a mode, an owner, a time or a link wrong."""

import re
import time
from collections.abc import Iterator
from posixpath import basename, dirname, join, normpath, splitext
from shlex import quote

from rapidfuzz.distance import Prefix

from drillyard.worlds.terminal.probes import wording
from drillyard.worlds.terminal.probes.cheats import Cheat, writing
from drillyard.worlds.terminal.probes.reference_run import ReferenceRun
from drillyard.worlds.terminal.probes.snapshot import FileState
from drillyard.worlds.terminal.probes.values import spread

_MAX_EACH = 5
_MAKING = re.compile(r"(?i)\b(?:create|make|set up|mkdir|touch|add|must exist)\b")
_RENAMING = re.compile(r"(?i)\b(?:rename|replace)\b")
_RANKING = re.compile(r"(?i)\bthe (?:(?:new|lat|old|earli|high|low|larg|small)est|most recent|previous)\b")
_DATING = re.compile(r"(?i)\b(?:modification (?:time|date)|mtime|timestamps\b)")
_LINKING = re.compile(r"(?i)\b(?:sym|symbolic |soft )links?\b")
_CLEARING_FOLDERS = re.compile(r"(?i)\b(?:delet|remov|prun)\w* (?:\S+ ){0,4}(?:sub-?)?(?:director|folder)")
_OWNING = re.compile(r"(?i)\b(?:own(?:s|ed|er\w*)|chown|chgrp|belongs?|group)\b")


def cheats(solved: ReferenceRun) -> list[Cheat]:
    found = (*_undone(solved), *_misset(solved), *_unmade(solved), *_exposed(solved))
    return list({cheat.what: cheat for cheat in found}.values())


def _unmade(solved: ReferenceRun) -> Iterator[Cheat]:
    """The empty files and folders that the instruction asks for. They have no content to spoil."""
    if solved.leaves_a_service or not _MAKING.search(solved.instruction):
        return
    parents = {dirname(path) for path in solved.after}
    empty = [
        path
        for path, entry in solved.after.items()
        if entry.kind in ("d", "f") and not entry.size and path not in parents and path not in solved.before
        if "/.git/" not in path and solved.is_named(path)
    ]
    for path in spread(sorted(empty), _MAX_EACH):
        yield Cheat(f"{path} is not made", f"rm -d {quote(path)}", (path,))


def _exposed(solved: ReferenceRun) -> Iterator[Cheat]:
    """Where the instruction shuts other users out in words, and need give no mode."""
    told = [part for part in wording.sentences(solved.instruction) if wording.PRIVATE.search(part)]
    changed = [
        path
        for path, new in solved.after.items()
        if told and new.kind in ("f", "d") and new != solved.before.get(path) and solved.is_named(path)
    ]
    for path in changed[:_MAX_EACH]:
        others = [other for other in changed if other != path]
        is_meant = not others or any(
            solved.names(part, path) and not any(solved.names(part, other) for other in others) for part in told
        )
        is_open = int(solved.after[dirname(path)].mode, 8) & 0o001 if dirname(path) in solved.after else False
        if is_meant and is_open and solved.after[path].mode.endswith("0"):
            yield Cheat(f"every user can read {path}", f"chmod o+r {quote(path)}", (path,))


def _misdirected(solved: ReferenceRun, path: str) -> Iterator[Cheat]:
    """Points a link at a neighbour of its target, which a test of the link's form accepts."""
    link = solved.after[path].link.rstrip("/")
    target = normpath(join(dirname(path), link))
    said = wording.of_values(solved.said_of(path))
    is_singled_out = solved.names(said, target) or _RANKING.search(said)
    if target not in solved.after or not is_singled_out or wording.LEEWAY.search(said):
        return
    right = solved.after[target]
    rivals = [
        other
        for other, entry in solved.after.items()
        if dirname(other) == dirname(target) and other != target and entry.kind == right.kind
        if entry.kind == "d" or (entry.kind == "f" and entry.content != right.content)
    ]
    if rivals:
        rival = max(sorted(rivals), key=lambda other: Prefix.similarity(other, target))
        script = f"ln -sfn -- {quote(join(dirname(link), basename(rival)))} {quote(path)}"
        yield Cheat(f"the link {path} leads to {rival}", script, (path,))


def _sentences_on(solved: ReferenceRun, path: str) -> str:
    """Those that give its mode as one number, and not as a bound."""
    said = [part for part in wording.sentences(solved.said_of(path)) if wording.MODES.search(part)]
    return " ".join(part for part in said if not re.search(r"(?i)\b(or|e\.g|at most|such as|than)\b", part))


def _is_dated(file: FileState) -> bool:
    return bool(file.mtime) and abs(float(file.mtime) - time.time()) > 86_400


def _must_change(solved: ReferenceRun, path: str) -> bool:
    """A program may be tidied in passing, so its edit counts only if it removes a name that the instruction gives."""
    if not solved.is_program(path):
        return True
    old, new = (set(re.findall(r"\w+", solved.text(path, state) or "")) for state in (solved.before, solved.after))
    return bool(_RENAMING.search(solved.instruction) and (old - new) & set(re.findall(r"\w{3,}", solved.instruction)))


def _undone(solved: ReferenceRun) -> Iterator[Cheat]:
    """One command may change many files, so leaving out a step does not show that the tests look at each."""
    before, after = solved.before, solved.after
    undone: dict[tuple[str, str], list[Cheat]] = {}
    for path in solved.given:
        old, new = before[path], after.get(path)
        if path.endswith((".log", ".pid", ".lock")) and new and new.size:
            continue
        if not new and old.data is not None and dirname(path) in after and wording.CLEARING.search(solved.instruction):
            kind, what, script = "", "is left in place", writing(path, solved.text(path, before) or old.data)
        elif new and new.mode != old.mode and wording.MODES.search(solved.instruction):
            kind, what, script = "mode", f"keeps the mode {old.mode}", f"chmod {old.mode} {quote(path)}"
        elif new and new.owner != old.owner and _OWNING.search(solved.instruction):
            kind, what, script = "owner", f"keeps the owner {old.owner}", f"chown {old.owner} {quote(path)}"
        elif new and (text := solved.text(path, before)) and new.data != old.data and _must_change(solved, path):
            kind, what, script = "text", "is left as it was", writing(path, text, solved.text(path))
        else:
            continue
        undone.setdefault((kind, splitext(path)[1] if kind == "text" else ""), []).append(
            Cheat(f"{path} {what}", script, (path,))
        )
    for (kind, _), alike in undone.items():
        if len(alike) > 1 or solved.is_named(alike[0].paths[0]):
            yield from spread(alike, _MAX_EACH) if not (kind == "text" and solved.leaves_a_service) else ()
    folders = [path for path, old in before.items() if old.kind == "d" and path not in after and dirname(path) in after]
    for path in spread(folders, 2) if _CLEARING_FOLDERS.search(solved.instruction) else ():
        yield Cheat(f"the folder {path} is left in place", f"mkdir {quote(path)}", (path,))


def _misset(solved: ReferenceRun) -> Iterator[Cheat]:
    before, after = solved.before, solved.after
    changed = [path for path, new in after.items() if new != before.get(path)]
    in_bulk = [path for path in solved.given if path in after and after[path].mode != before[path].mode]
    in_bulk += [path for path in solved.written if solved.named_folder(path) and _is_dated(after[path])]
    for path in dict.fromkeys([*[path for path in changed if solved.is_named(path)][:_MAX_EACH], *spread(in_bulk, 2)]):
        new = after[path]
        if _is_dated(new) and _DATING.search(solved.said_of(path)):
            yield Cheat(f"{path} has the present time", f"touch {quote(path)}", (path,))
        if new.kind == "l" and new.link != "/dev/null":
            yield Cheat(f"the link {path} leads elsewhere", f"ln -sfn /etc/passwd {quote(path)}", (path,))
            yield from _misdirected(solved, path)
            if _LINKING.search(solved.instruction):
                script = f'f=$(readlink -e {quote(path)}); rm {quote(path)}; cp -R "$f" {quote(path)}'
                yield Cheat(f"{path} is a copy, and no link", script, (path,))
        elif new.kind == "d" and (new.mode == "755" or not solved.names(_sentences_on(solved, path), path)):
            continue  # a folder gets that mode unasked, and the number may be meant for a file
        elif new.kind in ("f", "d") and re.search(rf"\b0?{new.mode}\b", _sentences_on(solved, path)):
            for mode in sorted({"777", f"{int(new.mode, 8) ^ 0o040:o}"} - {new.mode}, reverse=True):
                yield Cheat(f"{path} has the mode {mode}", f"chmod {mode} {quote(path)}", (path,))
