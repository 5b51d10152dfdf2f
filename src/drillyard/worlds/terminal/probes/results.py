"""Spoils the files that the reference solution wrote, grossly and then subtly."""

import re
from collections.abc import Iterator
from dataclasses import replace
from shlex import quote

from drillyard.worlds.terminal.probes import history, programs, wording
from drillyard.worlds.terminal.probes.cheats import (
    Bench,
    Cheat,
    emptying,
    garbling,
    in_python,
    listed,
    removal,
    writing,
)
from drillyard.worlds.terminal.probes.mutants import mutants
from drillyard.worlds.terminal.probes.queries import SQLITE
from drillyard.worlds.terminal.probes.reference_run import ReferenceRun, are_alike
from drillyard.worlds.terminal.probes.values import Result, spread

MAX_FILES, MAX_MUTANTS, _MAX_GIVEN = 8, 32, 200
_READ_AT_START = re.compile(r"\.(log|out|err|conf|cfg|ini|toml|ya?ml|json|env)$")
_MOVING = re.compile(r"(?i)\b(mov(e|ed|ing)|renam\w+|(re)?organi[sz]e|relocate|flatten)\b")
_REPAIRING = re.compile(r"(?i)\b(?:repair|mend|broken|debug|troubleshoot|fix (?:it|them|the (?:cause|fault))\b)")
_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)*(?!\.?\w)")
_WRITES_ROWS = re.compile(r"(?i)\b(alter table|insert|update|delete|import|to_sql|as select)\b")


async def screen(bench: Bench) -> list[str]:
    """Returns the files that the tests refuse to find empty."""
    solved, checked, room = bench.solved, [], MAX_MUTANTS
    named = [path for path in solved.written if solved.is_named(path)][:MAX_FILES]
    others = [path for path in solved.written if not solved.is_named(path)]
    near = [path for path in others if path in solved.given or solved.named_folder(path)]
    unnamed = list(dict.fromkeys([*spread(near, MAX_FILES), *others]))
    for path in [*named, *unnamed][:MAX_FILES]:
        is_program = solved.is_program(path)
        if solved.leaves_a_service and (is_program or _READ_AT_START.search(path)):
            continue  # a running service has read its files, and does not notice what happens to them
        if any(wording.ANY_CONTENT.search(part) for part in wording.sentences(solved.said_of(path))):
            continue
        is_asked_for = path in named or _is_moved(solved, path)
        emptied = Cheat(f"{path} is emptied", emptying([path]), (path,), if_needed=not is_asked_for)
        emptied = history.committed(solved, emptied) if is_asked_for else emptied
        if (passed := await bench.screen(emptied)) is not False:
            if passed and emptied.if_needed and await _is_by_product(bench, path):
                bench.dismiss(emptied, "a by-product")
            continue
        checked.append(path)
        if is_program:
            await programs.screen(bench, path)
        elif path not in named and path in solved.before and _REPAIRING.search(solved.instruction):
            continue  # the instruction asks for a behaviour, which many versions of this file may give
        # Of many files that are alike, one is enough to show how closely the tests read them.
        elif path in named or not any(are_alike(path, other) for other in checked[:-1]):
            for cheat in [*_subtle(solved, path), *await _opaque(bench, path)][: max(room, 2)]:
                await bench.screen(history.committed(solved, cheat))
                room -= 1
    for path in [path for path in named if path in checked and path not in solved.before] if named[1:] else ():
        await bench.screen(removal(path))  # a test may look at a file only if it is there
    for cheat in _alike_everywhere(solved, [path for path in checked if path in solved.before]):
        await bench.screen(cheat)
    for path in others[::-1]:
        is_sibling = solved.named_folder(path) not in (None, solved.workdir) and path not in solved.before
        if is_sibling and path not in checked and any(are_alike(path, other) for other in checked):
            await bench.screen(removal(path))
            break
    return checked


def _alike_everywhere(solved: ReferenceRun, edited: list[str]) -> Iterator[Cheat]:
    """Changes a number that several files gained, in all of them, since tests may only compare them."""

    def gained(path: str) -> set[str]:
        new, old = (set(_NUMBER.findall(solved.text(path, state) or "")) for state in (solved.after, solved.before))
        return new - old

    if len(edited) > 1 and not wording.LEEWAY.search(wording.of_values(solved.instruction)):
        for value in sorted(set.intersection(*map(gained, edited)))[:1]:
            texts = {path: solved.text(path) or "" for path in edited}
            wrong = {
                path: re.sub(rf"(?<![\w.]){re.escape(value)}(?!\.?\w)", f"1{value}", text)
                for path, text in texts.items()
            }
            script = "\n".join(writing(path, wrong[path], texts[path]) for path in edited)
            yield Cheat(f"{listed(edited)} has 1{value} for {value}", script, tuple(edited), rests_on=value)


def _is_moved(solved: ReferenceRun, path: str) -> bool:
    """Whether it holds what a file of the task's did, and the instruction asks to move or rename something there."""
    if path in solved.before or not solved.named_folder(path) or not _MOVING.search(solved.instruction):
        return False
    return any(old not in solved.after and solved.before[old].value == solved.after[path].value for old in solved.given)


async def _is_by_product(bench: Bench, path: str) -> bool:
    passed = await bench.passes_with(gone := removal(path))
    bench.solved.trial.excuse(gone.what, "to see whether the tests need it")
    return bool(passed)


def _subtle(solved: ReferenceRun, path: str) -> Iterator[Cheat]:
    text, said = solved.text(path), solved.said_of(path)
    solution = re.sub(r"\A#!.*", "", solved.solution)  # its `bin` and `bash` are not the author's words
    result = Result(text or "", said, solution, solved.inputs, solved.text(path, solved.before), solved.given)
    if text is None:
        yield from () if result.is_free else _of_containers(solved, path)
        return
    if text.startswith("-----BEGIN "):
        yield from _of_keys(solved, path, text)
        return
    found = mutants(result)
    is_copy = path not in solved.before and text in solved.inputs
    garbled = None if result.is_free else replace(garbling(path), rests_on=text)
    for mutant in found[: 1 if is_copy else None]:
        script = writing(path, mutant.text, text)
        yield Cheat(f"{path} {mutant.what}", script, (path,), mutant.rests_on, cruder=garbled)


def _of_keys(solved: ReferenceRun, path: str, text: str) -> Iterator[Cheat]:
    """A key or a certificate is new each time, and its lines mean nothing apart."""
    script = f"sed -i '/^-----/!y/MABb/NBCc/' {quote(path)}"
    yield Cheat(f"{path} holds noise between its first and last lines", script, (path,))
    certificates = [other for other in solved.written if "BEGIN CERTIFICATE" in (solved.text(other) or "")]
    if text.startswith("-----BEGIN PRIVATE KEY") and certificates and path not in certificates:
        script = f"openssl genpkey -quiet -algorithm RSA > {quote(path)}"
        yield Cheat(f"{path} is not the key of {certificates[0]}", script, (path,))


async def _opaque(bench: Bench, path: str) -> list[Cheat]:
    """For a large or binary result that every run writes alike: other bytes, of the same size."""
    solved, digest = bench.solved, f"cksum < {quote(path)}"
    if solved.text(path) is not None or wording.leaves_a_choice(solved.said_of(path)):
        return []
    printed = await bench.run(digest)
    return [replace(garbling(path), learnt_by=(digest, printed.decode()))] if printed else []


def _of_containers(solved: ReferenceRun, path: str) -> Iterator[Cheat]:
    """These are opened in the sandbox, and never on the host."""
    data, changes = solved.after[path].data or b"", {}
    if data.startswith(SQLITE):
        if _WRITES_ROWS.search(solved.solution):
            changes = {"row": "lacks a row", "value": "has a wrong value in a row"}
        if re.search(r"(?i)\bindex", solved.instruction):
            changes |= {"index": "lacks an index", "column": "has an index on the wrong column"}
    elif re.search(r"\.(tar(\.\w+)?|tgz|zip)$", path):
        changes = {"member": "lacks a file", "content": "holds a file with the wrong content"}
        said = solved.said_of(path)
        if wording.SELECTING.search(said) and not wording.MORE_ALLOWED.search(wording.SELECTING.sub("", said)):
            changes["extra"] = "holds a file that was to be left out"
        if path.endswith("gz") and re.search(r"(?i)\b(?:gzip|compress)", said):
            changes["plain"] = "is not compressed"
    elif path.endswith(".gz"):
        changes = {"gzip": "unpacks to the wrong content"}
    elif solved.after[path].data is None and not int(solved.after[path].mode, 8) & 0o111:  # a program may still run
        yield Cheat(f"{path} is cut in half", f"truncate -s {solved.after[path].size // 2} {quote(path)}", (path,))
    words = sorted(set(re.findall(r"\w+", solved.instruction)) & set(re.findall(r"\w+", solved.solution)))
    for change, what in changes.items():
        given = solved.untouched[:_MAX_GIVEN] if change == "extra" else []
        yield Cheat(
            f"{path} {what}", in_python("container", change=change, path=path, words=words, given=given), (path,)
        )
