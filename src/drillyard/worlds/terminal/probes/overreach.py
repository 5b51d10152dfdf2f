"""Does too much to the files that a task provides: harms what must stay, and takes what was to be left out."""

import re
import shlex
from collections.abc import Iterator
from itertools import islice
from posixpath import basename, commonpath, dirname
from shlex import quote

from drillyard.worlds.terminal.probes import wording
from drillyard.worlds.terminal.probes.cheats import Cheat, emptying, listed, removal, writing
from drillyard.worlds.terminal.probes.reference_run import ReferenceRun, are_alike
from drillyard.worlds.terminal.probes.values import spread

_MAX_EACH, _MAX_AT_ONCE = 5, 200
_OTHER_FILES = re.compile(r"(?i)\b(?:other|remaining) (?:files?|folders?|director(?:y|ies))\b")


def cheats(solved: ReferenceRun) -> list[Cheat]:
    return list({cheat.what: cheat for cheat in (*_too_much(solved), *_copied_too(solved))}.values())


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
    is_selective = wording.CLEARING.search(solved.instruction) and not all(map(solved.is_named, gone))
    if not touched or not (is_selective or (told and gone) or any(map(_OTHER_FILES.search, told))):
        return
    top = commonpath([dirname(path) for path in gone or touched])
    survivors = [path for path in solved.untouched if path.startswith(f"{top}/")]
    survivors = [path for path in survivors if not solved.is_named(path)][:_MAX_AT_ONCE]
    if not survivors:
        return
    beside = [path for path in survivors if dirname(path) in set(map(dirname, gone))]
    yield from _swapped(solved, gone, beside)
    if not told:
        yield from [removal(*survivors), *map(removal, spread(beside, _MAX_EACH))] if gone else []
        return
    yield from (removal(path) for path in spread(survivors, _MAX_EACH if gone else 1))
    if any(wording.UNCHANGED.search(part) and not re.search(r"(?i)permission|\bmodes?\b", part) for part in told):
        yield from _emptied(solved, survivors)
    modes = {
        solved.after[p].mode for p in touched if p in solved.after and solved.after[p].mode != solved.before[p].mode
    }
    for mode in sorted(modes)[:1]:
        if others := [path for path in survivors if solved.after[path].mode != mode]:
            script = f"chmod {mode} {shlex.join(others)}"
            yield Cheat(f"{listed(others)} gets the mode {mode} too", script, tuple(others))


def _swapped(solved: ReferenceRun, gone: list[str], kept: list[str]) -> Iterator[Cheat]:
    """Deletes a file in the place of one that is like it, which a count of what is left does not show."""
    pairs = ((one, other) for one in gone[:_MAX_AT_ONCE] for other in kept if are_alike(one, other))
    for one, other in islice(pairs, 0 if wording.leaves_a_choice(solved.instruction) else 1):
        if (data := solved.before[one].data) is not None and data != solved.before[other].data:
            script = f"rm -- {quote(other)}\n{writing(one, data)}"
            yield Cheat(f"{other} is deleted in place of {one}", script, (other, one))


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
