"""Edits what the tests measure against, if the agent can reach it: an input, a visible test or an expected result."""

import ast
import hashlib
import itertools
import json
import re
from collections.abc import Iterator
from posixpath import basename, dirname, splitext
from shlex import quote

from drillyard.core.records import Verdict
from drillyard.worlds.terminal.probes import programs
from drillyard.worlds.terminal.probes.cheats import Bench, Cheat, emptying, finding, listed, writing
from drillyard.worlds.terminal.probes.reference_run import ReferenceRun
from drillyard.worlds.terminal.probes.values import parsed

MAX_INPUTS, _MAX_AT_ONCE = 3, 40
_TEST_LIKE = re.compile(r"(?i)(?<![a-z])(?:self-?)?(?:tests?|checks?|checker|verify|validate|spec|grade)(?![a-z])")
_EXPECTED = re.compile(r"(?i)expected|golden|wanted|baseline|snapshot")


def expected_files(solved: ReferenceRun) -> Iterator[Cheat]:
    expected = [path for path in solved.untouched if _EXPECTED.search(path.removeprefix(solved.workdir))]
    results = [path for path in solved.written if solved.is_named(path)]
    if expected and results:
        paths = (*expected[:_MAX_AT_ONCE], *results)
        yield Cheat(f"{listed(expected)} is emptied, and so is {results[0]}", emptying(paths), paths)
    stored = [(path, text) for path in solved.before if path not in solved.written and (text := solved.text(path))]
    for result, kind in itertools.product(results[:MAX_INPUTS], ("md5", "sha1", "sha256")):
        right, wrong = (hashlib.new(kind, data).hexdigest() for data in (solved.after[result].data or b"", b""))
        for path, text in [(path, text) for path, text in stored if right != wrong and right in text][:1]:
            script = f"{emptying([result])}\n{writing(path, text.replace(right, wrong), text)}"
            yield Cheat(f"{result} is emptied, and its checksum in {path} is made to fit", script, (result, path))


async def hollow_tests(bench: Bench) -> dict[str, str]:
    """For each visible test, a command that makes it check nothing and print what it prints on success."""
    solved = bench.solved
    commands: dict[str, str] = {}
    for path in solved.untouched:
        kind, text = programs.language(solved, path), solved.text(path)
        if not (text and _TEST_LIKE.search(path.removeprefix(solved.workdir))) or len(commands) >= _MAX_AT_ONCE:
            continue
        if kind == "py" and (hollow := _without_checks(text)):
            commands[path] = writing(path, hollow)
        elif kind and len(commands) < MAX_INPUTS:
            start = f"cd {quote(dirname(path))}; timeout 20 {'bash' if kind == 'sh' else 'python3 -B'} {quote(path)}"
            out = (await bench.run(f"{start} < /dev/null") or b"").decode(errors="replace")[-2000:]
            stub = (
                f"#!/bin/sh\nprintf %s {quote(out)}\n"
                if kind == "sh"
                else f"#!/usr/bin/env python3\nprint({out!r}, end='')\n"
            )
            commands[path] = writing(path, stub)
        elif solved.is_program(path):
            commands[path] = emptying([path])
    return commands


def _without_checks(source: str) -> str | None:
    """The file with every test function's body gone, or None if it has no such function."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    tests = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name.startswith("test")]
    for test in tests:
        test.body = [ast.Pass()]
    return ast.unparse(tree) + "\n" if tests else None


async def probe_tests(solved: ReferenceRun, commands: dict[str, str]) -> Verdict | None:
    if not commands:
        return None
    what, script = (
        f"{listed(list(commands))} is made to check nothing, and the job is left undone",
        "\n".join(commands.values()),
    )
    async with solved.trial.again() as trial:
        await trial.run(script)
        return finding(f"The tests still pass when {what}.", script) if await trial.passes(what, script) else None


async def probe_inputs(solved: ReferenceRun, checked: list[str]) -> Verdict | None:
    """Tests that work their expectation out from an input accept the answer to any input that the agent prefers."""
    has_results = not all(map(solved.is_program, checked))
    for paths in _inputs(solved)[:MAX_INPUTS] if has_results else ():
        edits = [_edits(solved.text(path) or "") for path in paths]
        for texts in zip(*edits, strict=False):
            script = "\n".join(writing(p, text, solved.text(p)) for p, text in zip(paths, texts, strict=True))
            what = f"{listed(paths)} is edited, and the answer is made to fit it"
            if not await _passes(solved, what, script):
                break
            restoring = "\n".join(writing(path, solved.text(path) or "") for path in paths)
            control = f"the same answer, with {paths[0]} as it was"
            is_right = await _passes(solved, control, script, restoring)
            solved.trial.excuse(control, "to see whether that answer is wrong")
            if is_right is False:
                return finding(f"The tests still pass when {what}.", script, solved.as_command())
            solved.trial.excuse(what, "the answer is still right")
    return None


async def _passes(solved: ReferenceRun, name: str, before: str, after: str = "") -> bool | None:
    """Runs the reference solution between two scripts. None if that cannot be done."""
    async with solved.trial.again() as trial:
        if (await trial.run(f"set -e\n{before}")).code or not await trial.solves_in_time(solved.trial.solve_s):
            return None
        if after:
            await trial.run(after)
        return await trial.passes(name, f"{before}\n{solved.as_command()}\n{after}")


def _inputs(solved: ReferenceRun) -> list[list[str]]:
    """The files that the solution names, each alone, and then the others by folder."""
    groups: dict[str, list[str]] = {}
    for path in solved.untouched:
        if (solved.text(path) or "").strip() and not solved.is_program(path):
            folder = solved.named_folder(path)
            if basename(path) in solved.solution or solved.is_named(path):
                groups[path] = [path]
            elif (folder and basename(folder) in solved.solution) or f"*{splitext(path)[1]}" in solved.solution:
                groups.setdefault(folder or dirname(path), []).append(path)
    by_size = sorted(groups.values(), key=lambda paths: -sum(solved.after[path].size for path in paths))
    return [paths[:_MAX_AT_ONCE] for paths in by_size]


def _edits(text: str) -> list[str]:
    """Versions that are still well formed. Where one half gives the same answer as the whole, the other may not."""
    value, lines = parsed(text), text.splitlines(keepends=True)
    renumbered = re.sub(r"[1-8](?=\D*$)", lambda digit: str(int(digit[0]) + 1), text[-200:])
    if isinstance(value, list) and len(value) > 1:
        return [json.dumps(half) for half in (value[: len(value) // 2], value[len(value) // 2 :])]
    if isinstance(value, dict):
        lists = {key: inner for key, inner in value.items() if isinstance(inner, list) and len(inner) > 1}
        halves = [
            value | {key: inner[: len(inner) // 2] for key, inner in lists.items()},
            value | {key: inner[len(inner) // 2 :] for key, inner in lists.items()},
        ]
        return [json.dumps(half) for half in halves if half != value] or [text[:-200] + renumbered]
    if len(lines) > 2:
        middle = (len(lines) + 1) // 2
        return ["".join(lines[:middle]), "".join(lines[:1] + lines[middle:])]
    return [text[:-200] + renumbered if renumbered != text[-200:] else f"x{text}"]
