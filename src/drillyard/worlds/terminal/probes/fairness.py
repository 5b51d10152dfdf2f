"""Finds what the tests demand and the reference solution knows, but neither the instruction nor the sandbox gives."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from posixpath import basename, splitext

from drillyard.worlds.terminal.probes.cheats import Bench, Cheat, removal, writing
from drillyard.worlds.terminal.probes.reference_run import ReferenceRun
from drillyard.worlds.terminal.probes.wording import has_word

_MAX_SUSPECTS = 3
_ADVICE = "which neither the instruction nor the sandbox gives. The task may be unfair."
_LITERALS = ("true", "false", "yes", "off", "null", "none")
_STANDARD_FILE = re.compile(
    r"(?i)(?:\.(?:service|timer|socket|mount|target|desktop|tf|html?|sql)|/\.git\w+|/\.(?:bashrc|profile|editorconfig)"
    r"|/(?:Dockerfile|Makefile|sshd?_config|fstab|sudoers|package\.json|pyproject\.toml|setup\.cfg|\.ssh/config))$"
)
_CONFIGURATION = re.compile(r"(?:\.(?:conf|cfg|cnf|ini|toml|ya?ml)|\.d/[^/]+|/[^/.]+)$")
_STANDARD_TOOL = re.compile(
    r"(?i)\b(?:systemd|nginx|apache|logrotate|sshd?|rsyslog|supervisord?|haproxy|fail2ban|docker|kubernetes|ansible"
    r"|prometheus|github actions|gitlab|redis|postgres\w*|mysql|sysctl)\b"
)


async def notes(bench: Bench, checked: list[str]) -> list[str]:
    solved, found = bench.solved, []
    contents = [entry.data.decode(errors="replace") for entry in solved.before.values() if entry.data]
    own_paths = [path for path in solved.before if not solved.trial.is_from_base(path)]
    known = "\n".join([solved.instruction, *own_paths, *contents, solved.printed]).casefold()
    for port in (path.removeprefix("port/") for path in solved.after if path.startswith("port/")):
        if has_word(solved.tests, port) and has_word(solved.solution, port) and port not in known and int(port) > 1024:
            found.append(f"The tests need the port {port}, {_ADVICE}")
    for need, cheat in [*_paths(solved, known), *_values(solved, known, checked)][:_MAX_SUSPECTS]:
        if await bench.passes_with(cheat) is False:
            found.append(f"The tests need {need}, {_ADVICE}")
        solved.trial.excuse(cheat.what, "to see whether the tests need it")
    return found


def _paths(solved: ReferenceRun, known: str) -> Iterator[tuple[str, Cheat]]:
    for path, entry in solved.after.items():
        name = basename(path)
        if entry.kind in ("f", "l") and path not in solved.before and "/.git/" not in path:
            stem, suffix = splitext(name.casefold())
            is_given = name.casefold() in known or (
                stem in known and suffix in known and stem not in solved.instruction
            )
            has_pattern = any(name.endswith(end) for end in re.findall(r"[>}*A-Z](\.[\w.]*\w)", solved.instruction))
            is_derived = has_pattern or re.search(r"\d[.-]\d", name)  # from a version or a date
            if not (is_given or is_derived) and has_word(solved.tests, name) and has_word(solved.solution, name):
                yield f"the path {path}", removal(path)


def has_standard_words(path: str, said: str) -> bool:
    """Whether a well-known program sets the file's vocabulary, so that an agent need not be told it."""
    return bool(
        _STANDARD_FILE.search(path) or (_CONFIGURATION.search(path) and _STANDARD_TOOL.search(f"{path} {said}"))
    )


def _values(solved: ReferenceRun, known: str, checked: list[str]) -> Iterator[tuple[str, Cheat]]:
    constants = _asserted(solved)
    for path in checked:
        if has_standard_words(path, solved.said_of(path)):
            continue
        text = solved.text(path) or ""
        wanted = [
            part
            for part in constants
            if not solved.is_program(path) or re.search(rf"[\"' ]{re.escape(part)}[\"'\n]", text)
        ]
        for word in dict.fromkeys(re.findall(r"[A-Za-z]\w{2,}", " ".join(wanted))):
            # A file that is this word alone holds an answer, which the solution may have found in a way unseen here.
            is_hidden = word.casefold() not in known and word.casefold() not in _LITERALS and word != text.strip()
            if is_hidden and has_word(text, word) and has_word(solved.solution, word):
                script = writing(path, re.sub(rf"\b{word}\b", "other", text), text)
                yield f"the word {word!r} in {path}", Cheat(f"{path} has another word for {word!r}", script, (path,))
                break


def _asserted(solved: ReferenceRun) -> list[str]:
    """The strings that the tests compare with or look up."""
    found = []
    for name, file in solved.trial.env.spec.under("tests").items():
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            for node in ast.walk(ast.parse(file.data if name.endswith(".py") else "")):
                parts = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
                parts += [node.slice] if isinstance(node, ast.Subscript) else []
                for inner in (n for part in parts if not isinstance(part, ast.Call) for n in ast.walk(part)):
                    if isinstance(inner, ast.Constant) and isinstance(inner.value, str) and inner.value[:1] != "/":
                        found.append(inner.value.strip())
    return list(filter(None, found))
