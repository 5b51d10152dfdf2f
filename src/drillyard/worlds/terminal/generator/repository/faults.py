"""Small faults in source code of any usual language. Each changes one line, and never a comment or a string."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, String
from pygments.util import ClassNotFound

_PAIRS = {
    "comparison": (("==", "!="), ("===", "!=="), ("<", "<="), (">", ">="), ("is", "is not"), ("-eq", "-ne")),
    "logic": (("&&", "||"), ("and", "or")),
    "arithmetic": (("+", "-"), ("+=", "-="), ("<<", ">>")),
    "constant": (("True", "False"), ("true", "false")),
    "call": (("min", "max"), ("any", "all"), ("floor", "ceil"), ("lower", "upper"), ("startswith", "endswith")),
    "flow": (("break", "continue"),),
}
_SWAPS = {a: (kind, b) for kind, pairs in _PAIRS.items() for pair in pairs for a, b in (pair, pair[::-1])}
_SWAPS |= {"*": ("arithmetic", "+"), "/": ("arithmetic", "*"), "//": ("arithmetic", "%"), "%": ("arithmetic", "*")}
_TOKEN = re.compile(
    r"[=!]==?|[<>]=(?!=)|&&|\|\||[-+]=|(?<= )(?:<<|>>|//|[-+*/%<>]|-eq|-ne)(?= )"
    r"|\b(?:is not|is|and|or|True|False|true|false|break|continue)\b|\b[a-z]+(?=\()"
    r"|(?<![\w.])(?:0|[1-9]\d{0,5})(?![\w.])|(?<=if )not |(?<=if \()!(?!=)|(?<=if )!(?!=)"
)
_ARGUMENTS = re.compile(r"(?<=\w)\(([a-z_][\w.]*), ([a-z_][\w.]*)\)")
_DECLARES = re.compile(r"\s*(def|class|func|fn|function|import|from|sub)\b")
_STATEMENT = re.compile(r"\s+[A-Za-z_][\w.\[\]>-]*(\(.*\)| ?[-+|]= .*[\w)\]]|\+\+|--);?\s*")
_OPPOSITES = (
    *(("assertEqual", "assertNotEqual"), ("assertTrue", "assertFalse"), ("assertIn", "assertNotIn")),
    *(("assertEquals", "assertNotEquals"), ("assert_eq!", "assert_ne!"), ("strictEqual", "notStrictEqual")),
    *(("deepStrictEqual", "notDeepStrictEqual"), ("deepEqual", "notDeepEqual"), ("assert.Equal", "assert.NotEqual")),
)
_NEGATED = {a: b for pair in _OPPOSITES for a, b in (pair, pair[::-1])}
_NEGATED |= {"assert ": "assert not ", "toBe": "not.toBe", "toEqual": "not.toEqual"}
_ASSERTION = re.compile(rf"\bassert |\b(?:{'|'.join(map(re.escape, _NEGATED))})(?=\()")
_INLINE_TESTS = "#[cfg(test)]"


@dataclass(frozen=True)
class Fault:
    path: str
    line: int
    """Counted from 0."""
    kind: str
    old: str
    new: str
    """The whole line with its end, or nothing if it is taken out."""

    @property
    def name(self) -> str:
        return f"{self.path}:{self.line + 1}"


def lines_of(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def with_faults(text: str, faults: Iterable[Fault]) -> str:
    changed = {fault.line: fault.new for fault in faults}
    return "".join(changed.get(number, line) for number, line in enumerate(lines_of(text)))


def parses(path: str, text: str) -> bool:
    """Only Python is known here. Other languages' compilers say so when the tests run."""
    try:
        return not path.endswith(".py") or bool(ast.parse(text.removeprefix("\ufeff")))
    except (SyntaxError, ValueError, RecursionError):
        return False


def _code_only(path: str, text: str) -> str:
    """The text with each character of a comment or a string replaced, so that nothing matches there."""
    try:
        lexer = get_lexer_for_filename(path)
    except ClassNotFound:
        return ""
    masked = list(text)
    for start, kind, token in lexer.get_tokens_unprocessed(text):
        if kind in Comment or kind in String:
            masked[start : start + len(token)] = re.sub(r"[^\n]", "\0", token)
    return "".join(masked)


def faults_in(path: str, text: str) -> Iterator[Fault]:
    text = text.partition(_INLINE_TESTS)[0]
    for number, (line, code) in enumerate(zip(lines_of(text), lines_of(_code_only(path, text)), strict=False)):
        if _DECLARES.match(code):
            continue
        for found in _TOKEN.finditer(code):
            token = found[0]
            if token.isdigit():
                kind, new = "constant", str(int(token) + 1 if token != "1" else 0)
            else:
                kind, new = ("logic", "") if token in ("not ", "!") else _SWAPS.get(token, ("", ""))
            if kind:
                yield Fault(path, number, kind, line, line[: found.start()] + new + line[found.end() :])
        for found in _ARGUMENTS.finditer(code):
            swapped = f"{line[: found.start()]}({found[2]}, {found[1]}){line[found.end() :]}"
            yield from [Fault(path, number, "arguments", line, swapped)] if swapped != line else ()
        if _STATEMENT.fullmatch(code) and code.count("(") == code.count(")"):
            yield Fault(path, number, "omission", line, "")


def negations_in(path: str, text: str) -> Iterator[Fault]:
    """For a file of tests: each assertion turned into its opposite. Many compare only strings, and so take no fault."""
    for number, (line, code) in enumerate(zip(lines_of(text), lines_of(_code_only(path, text)), strict=False)):
        if found := _ASSERTION.search(code):
            negated = line[: found.start()] + _NEGATED[found[0]] + line[found.end() :]
            yield Fault(path, number, "negation", line, negated)
