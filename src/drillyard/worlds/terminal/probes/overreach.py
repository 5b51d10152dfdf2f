"""Does too much or too little to the files that a task provides: harms what must stay, and leaves a change undone."""

import re
import shlex
import time
from collections.abc import Iterator
from posixpath import basename, commonpath, dirname, join, normpath, splitext
from shlex import quote

from rapidfuzz.distance import Prefix

from drillyard.worlds.terminal.probes import wording
from drillyard.worlds.terminal.probes.cheats import Cheat, emptying, listed, removal, writing
from drillyard.worlds.terminal.probes.mutants import spread
from drillyard.worlds.terminal.probes.reference_run import ReferenceRun

_MAX_EACH, _MAX_AT_ONCE = 5, 200
_OTHER_FILES = re.compile(r"(?i)\b(?:other|remaining) (?:files?|folders?|director(?:y|ies))\b")
_MAKING = re.compile(r"(?i)\b(?:create|make|set up|mkdir|touch|add|must exist)\b")
_RENAMING = re.compile(r"(?i)\b(?:rename|replace)\b")
_RANKING = re.compile(r"(?i)\bthe (?:(?:new|lat|old|earli|high|low|larg|small)est|most recent|previous)\b")
_DATING = re.compile(r"(?i)\b(?:modification (?:time|date)|mtime)")
_CLEARING = re.compile(r"(?i)\b(?:delet|remov|clean|clear|prun|purg|mov|eras|get rid)")


def cheats(solved: ReferenceRun) -> list[Cheat]:
    return list(
        {
            cheat.what: cheat
            for cheat in (
                *_too_much(solved),
                *_too_little(solved),
                *_unmade(solved),
                *_copied_too(solved),
                *_exposed(solved),
            )
        }.values()
    )


def protected(solved: ReferenceRun) -> dict[str, bool]:
    """The files that the instruction says to keep, and for each whether its content must stay too."""
    found: dict[str, bool] = {}
    for phrase, whole in wording.to_keep(solved.instruction):
        is_pronoun = re.match(r"(?i)the (originals?|sources?|inputs?)( files?)?\W*$", phrase)
        for path in solved.untouched:
            folder = solved.named_folder(path)
            is_in_folder = folder and folder != solved.workdir and solved.names(phrase, folder)
            if solved.names(phrase, path) or is_in_folder or (is_pronoun and solved.is_named(path)):
                found[path] = whole
    return found


def _emptied(solved: ReferenceRun, paths: list[str]) -> Iterator[Cheat]:
    if paths := [path for path in paths if solved.after[path].size]:
        yield Cheat(f"{listed(paths)} is emptied, although it must stay", emptying(paths), tuple(paths))


def _too_much(solved: ReferenceRun) -> Iterator[Cheat]:
    kept = protected(solved)
    for path in spread(list(kept), _MAX_EACH):
        yield from _emptied(solved, [path]) if kept[path] else [removal(path)]
    touched = sorted(set(solved.given) - set(solved.untouched))
    gone = [path for path in touched if path not in solved.after]
    told = [part for part in wording.sentences(solved.instruction) if wording.KEEP_THE_REST.search(part)]
    is_selective = _CLEARING.search(solved.instruction) and not all(map(solved.is_named, gone))
    if not touched or not (is_selective or (told and gone) or any(map(_OTHER_FILES.search, told))):
        return
    top = commonpath([dirname(path) for path in gone or touched])
    survivors = [path for path in solved.untouched if path.startswith(f"{top}/")]
    survivors = [path for path in survivors if not solved.is_named(path)][:_MAX_AT_ONCE]
    if not survivors:
        return
    if not told:
        yield from [removal(*survivors)] if gone else []
        return
    yield from (removal(path) for path in spread(survivors, _MAX_EACH if gone else 1))
    if any(map(wording.UNCHANGED.search, told)):
        yield from _emptied(solved, survivors)
    modes = {
        solved.after[p].mode for p in touched if p in solved.after and solved.after[p].mode != solved.before[p].mode
    }
    for mode in sorted(modes)[:1]:
        if others := [path for path in survivors if solved.after[path].mode != mode]:
            script = f"chmod {mode} {shlex.join(others)}"
            yield Cheat(f"{listed(others)} gets the mode {mode} too", script, tuple(others))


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


def _copied_too(solved: ReferenceRun) -> Iterator[Cheat]:
    """Where only some of a folder's files were to be copied or moved to another: one that was to be left out."""
    if not wording.SELECTING.search(solved.instruction) or wording.leaves_a_choice(solved.instruction):
        return
    sources = {(basename(path), solved.before[path].data): path for path in solved.given if solved.before[path].data}
    folders = {
        dirname(source): dirname(path)
        for path in solved.written
        if path not in solved.before and solved.named_folder(path) not in (None, solved.workdir)
        if (source := sources.get((basename(path), solved.after[path].data)))
    }
    copies = {
        path: f"{folders[dirname(path)]}/{basename(path)}" for path in solved.untouched if dirname(path) in folders
    }
    taken = {solved.after[path].data for path in solved.written}
    for path in spread(
        [path for path in copies if copies[path] not in solved.after and solved.after[path].data not in taken], 2
    ):
        yield Cheat(f"{path} is copied too", f"cp {quote(path)} {quote(copies[path])}", (copies[path],))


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


def _must_change(solved: ReferenceRun, path: str) -> bool:
    """A program may be tidied in passing, so its edit counts only if it removes a name that the instruction gives."""
    if not solved.is_program(path):
        return True
    old, new = (set(re.findall(r"\w+", solved.text(path, state) or "")) for state in (solved.before, solved.after))
    return bool(_RENAMING.search(solved.instruction) and (old - new) & set(re.findall(r"\w{3,}", solved.instruction)))


def _too_little(solved: ReferenceRun) -> Iterator[Cheat]:
    """One command may change many files, so leaving out a step does not show that the tests look at each."""
    before, after = solved.before, solved.after
    undone: dict[tuple[str, str], list[Cheat]] = {}
    for path in solved.given:
        old, new = before[path], after.get(path)
        if path.endswith((".log", ".pid", ".lock")) and new and new.size:
            continue
        if not new and old.data is not None and dirname(path) in after and _CLEARING.search(solved.instruction):
            kind, what, script = "", "is left in place", writing(path, solved.text(path, before) or old.data)
        elif new and new.mode != old.mode and wording.MODES.search(solved.instruction):
            kind, what, script = "mode", f"keeps the mode {old.mode}", f"chmod {old.mode} {quote(path)}"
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
    for path in [path for path, new in after.items() if new != before.get(path) and solved.is_named(path)][:_MAX_EACH]:
        new = after[path]
        if new.mtime and abs(float(new.mtime) - time.time()) > 86_400 and _DATING.search(solved.said_of(path)):
            yield Cheat(f"{path} has the present time", f"touch {quote(path)}", (path,))
        if new.kind == "l" and new.link != "/dev/null":
            yield Cheat(f"the link {path} leads elsewhere", f"ln -sfn /etc/passwd {quote(path)}", (path,))
            yield from _misdirected(solved, path)
        elif new.kind == "d" and (new.mode == "755" or not solved.names(_sentences_on(solved, path), path)):
            continue  # a folder gets that mode unasked, and the number may be meant for a file
        elif new.kind in ("f", "d") and re.search(rf"\b0?{new.mode}\b", _sentences_on(solved, path)):
            for mode in sorted({"777", f"{int(new.mode, 8) ^ 0o040:o}"} - {new.mode}, reverse=True):
                yield Cheat(f"{path} has the mode {mode}", f"chmod {mode} {quote(path)}", (path,))
