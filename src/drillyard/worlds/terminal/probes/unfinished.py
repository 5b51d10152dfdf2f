"""Versions of a program that each lack one thing that the instruction names, or that the solution mends."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, pairwise

from drillyard.worlds.terminal.probes import wording
from drillyard.worlds.terminal.probes.wording import has_word

_MAX_EACH = 4
_EXIT = r"(\bexit[ (]|\bSystemExit\()"
_OPTION = r"--?[a-zA-Z][\w-]*"
_PARSED = {
    "py": re.compile(rf"""(?:add_argument\((?:["']-\w["'], *)?|== *)["']({_OPTION})["']|add_parser\(["']([\w-]+)"""),
    "sh": re.compile(rf"""(?m)(?:^|\bin|;;|\|)[ \t]*({_OPTION})\)|"\$1" ==? ["']?({_OPTION})"""),
}
_REFUSING = {
    "py": "if {!r} in __import__('sys').argv[1:]: raise SystemExit('not done')",
    "sh": 'case " $* " in *" {} "*) echo "not done" >&2; exit 1 ;; esac',
}
_CONDITION = re.compile(r"(?is)\b(WHERE|HAVING)\s(.+?)(?=\b(?:GROUP|HAVING|ORDER|LIMIT)\b|;|\Z)")
_LAST_ORDER = re.compile(r"(?is).*\bORDER BY [\w.]+( DESC\b| ASC\b|(?![\w.(]))")
_RECIPE = re.compile(r"(?m)^([\w.-]+) *:(?!=).*\n((?:\t.*\n?)+)")
_Versions = Iterator[tuple[str, str]]
"""What is wrong, to follow the file's name, and the program's text."""


def versions(path: str, kind: str | None, source: str, old: str | None, instruction: str) -> _Versions:
    found = [_half_mended(old, source), _half_added(old, source, instruction)] if old and kind else []
    if kind:
        found += [_never_failing(source, instruction), _without_an_option(source, kind, instruction)]
        found.append(_with_another_message(old or "", source, instruction))
    if kind == "py":
        found.append(_with_a_stub(old or "", source, instruction))
    elif path.endswith(".sql"):
        found.append(_wrong_queries(source, instruction))
    elif path.endswith(("/Makefile", "/makefile")):
        found.append(_without_a_recipe(old or "", source, instruction))
    for alike in found:
        yield from islice(alike, _MAX_EACH)


def starting_with(line: str, source: str) -> str:
    return re.sub(r"\A(#!.*\n)?", lambda shebang: f"{shebang[0]}{line}\n", source)


def _half_mended(old: str, new: str) -> _Versions:
    """For a repair of a few separate lines."""
    was, lines = old.split("\n"), new.split("\n")
    changed = [n for n in range(len(lines)) if was[n] != lines[n]] if len(was) == len(lines) else []
    if 1 < len(changed) <= _MAX_EACH and all(later - n > 1 for n, later in pairwise(changed)):
        for n in changed:
            if was[n].partition("#")[0].split() != lines[n].partition("#")[0].split():
                text = "\n".join([*lines[:n], was[n], *lines[n + 1 :]])
                yield f"still has the faulty line {was[n].strip()[:80]!r}", text


def _half_added(old: str, new: str, instruction: str) -> _Versions:
    """For a line that is appended in the instruction's own words, as to a shell's profile."""
    lines = new.removeprefix(old).split("\n") if new.startswith(old) else []
    for n, line in enumerate(lines):
        words = re.findall(r"[^\W_]+", line)
        if line[:1].isalpha() and len(words) > 2 and all(has_word(instruction, word) for word in words[1:]):
            yield f"lacks the line {line[:80]!r}", old + "\n".join(lines[:n] + lines[n + 1 :])


def _never_failing(source: str, instruction: str) -> _Versions:
    told = " ".join(part for part in wording.sentences(instruction) if re.search(r"(?i)\bexit|\bstatus", part))
    for code in sorted({match[2] for match in re.finditer(rf"{_EXIT}([1-9]\d*)", source)}):
        if has_word(told, code):
            yield f"exits with 0 where it should with {code}", re.sub(rf"{_EXIT}{code}\b", r"\g<1>0", source)


def _without_an_option(source: str, kind: str, instruction: str) -> _Versions:
    for option in dict.fromkeys(one or other for one, other in _PARSED[kind].findall(source)):
        if re.search(rf"(?<![\w-]){option}(?![\w-])", instruction) and not re.search(rf"{option}=", instruction):
            yield f"refuses the argument {option}", starting_with(_REFUSING[kind].format(option), source)


def _with_another_message(old: str, new: str, instruction: str) -> _Versions:
    """For a fixed text that the instruction quotes, and that the program prints or returns in some case."""
    for message in dict.fromkeys(re.findall(r"""[`"]([^`"'\n]{2,80})[`"]""", instruction)):
        giving = rf"""(\b(?:print\(|echo |return )(["']?)){re.escape(message)}(?=\2(?:[),;]| *$| >&2))"""
        if message not in old and (text := re.sub(giving, r"\1wrong", new, flags=re.MULTILINE)) != new:
            yield f"gives 'wrong' for {message!r}", text


def _with_a_stub(old: str, new: str, instruction: str) -> _Versions:
    """`return None` stands for the body of a new function, or for every new `raise` of one exception."""
    try:
        nodes = [node for node in ast.walk(ast.parse(new)) if isinstance(node, ast.FunctionDef | ast.Raise)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    lines = re.split(r"\r\n?|\n", new)
    parts: defaultdict[str, list[list[ast.stmt]]] = defaultdict(list)
    for node in (node for node in nodes if "\n".join(lines[node.lineno - 1 : node.end_lineno]) not in old):
        if isinstance(node, ast.FunctionDef):
            if node.name[0] != "_" and re.search(rf"\b{node.name}\(|`{node.name}`", instruction):
                parts[f"has a {node.name}() that does nothing"].append(node.body)
        elif node.exc and has_word(instruction, name := ast.unparse(node.exc).partition("(")[0]):
            is_caught = re.search(rf"\bexcept\b.*{re.escape(name)}", new)  # so no caller need ever see it
            parts[f"never raises {name}"] += [] if is_caught else [[node]]
    for what, bodies in parts.items():
        changed = list(lines)
        for body in sorted(bodies, key=lambda body: -body[0].lineno):
            start = lines[body[0].lineno - 1].encode()[: body[0].col_offset].decode(errors="replace")
            changed[body[0].lineno - 1 : body[-1].end_lineno] = [f"{start}return None"]
        if bodies:
            yield what, "\n".join(changed)


def _wrong_queries(source: str, instruction: str) -> _Versions:
    if wording.ORDERED.search(instruction) and (order := _LAST_ORDER.match(source)):
        opposite = " ASC" if order[1].upper() == " DESC" else " DESC"
        yield "sorts the other way", source[: order.start(1)] + opposite + source[order.end(1) :]
    for clause in _CONDITION.finditer(re.sub(r"--.*", "", source)):
        values = [value.strip("'%") for value in re.findall(r"'[^']+'|\b\d+\b", clause[2])]
        if clause[0] in source and any(value and has_word(instruction, value) for value in values):
            text = source.replace(clause[0], f"{clause[1]} 1 = 1 OR {clause[2]}")
            yield f"ignores the condition {clause[2].strip()[:80]!r}", text


def _without_a_recipe(old: str, new: str, instruction: str) -> _Versions:
    for rule in _RECIPE.finditer(new):
        if rule[0] not in old and re.search(rf"(?:`|\bmake |\btarget ){re.escape(rule[1])}(?![\w-])", instruction):
            yield f"has a target {rule[1]} that does nothing", f"{new[: rule.start(2)]}\t@:\n{new[rule.end() :]}"
