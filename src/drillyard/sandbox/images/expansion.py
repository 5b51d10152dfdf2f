"""A Dockerfile's variables and quotes. A value that has been filled in is never read again."""

import re
from collections.abc import Mapping

_VARIABLE = r"\$\w+|\$\{(?:[^{}]|\{[^{}]*\})*\}"
_IN_WORD = re.compile(rf"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.|{_VARIABLE}|['"]""", re.DOTALL)
_IN_QUOTES = re.compile(rf'\\[$"\\]|{_VARIABLE}')
_IN_TEXT = re.compile(rf"\\\$|{_VARIABLE}")
_FORM = re.compile(r"\$(?P<plain>\w+)|\$\{(?P<name>\w+)(?:(?P<colon>:?)(?P<sign>[-+?])(?P<other>.*))?\}", re.DOTALL)
_EDIT = re.compile(r"\$\{(?P<name>\w+)(?P<sign>##?|%%?|//?)(?P<other>.*)\}", re.DOTALL)


def expand_word(text: str, known: Mapping[str, str]) -> str:
    """With variables filled in and quotes removed. Raises ValueError for what it cannot read."""

    def fill(match: re.Match[str]) -> str:
        part = match[0]
        if len(part) == 1:
            raise ValueError(f"a {part} is not closed")
        if part[0] == '"':
            return _IN_QUOTES.sub(lambda inner: _value(inner[0], known), part[1:-1])
        return part[1:-1] if part[0] == "'" else _value(part, known)

    return _IN_WORD.sub(fill, text)


def expand_text(text: str, known: Mapping[str, str]) -> str:
    """For a heredoc, in which quotes are ordinary characters."""
    return _IN_TEXT.sub(lambda match: _value(match[0], known), text)


def _value(part: str, known: Mapping[str, str]) -> str:
    if part[0] == "\\":
        return part[1]
    if edit := _EDIT.fullmatch(part):
        return _edited(known.get(edit["name"], ""), edit["sign"], expand_word(edit["other"], known))
    if not (form := _FORM.fullmatch(part)):
        raise ValueError(f"{part[:40]} is not supported. Use $NAME, ${{NAME:-other}} or ${{NAME:+other}}")
    value = known.get(form["plain"] or form["name"])
    is_set = bool(value) if form["colon"] else value is not None
    if form["sign"] == "?" and not is_set:
        raise ValueError(f"{form['name']} has no value. {form['other']}".strip(". "))
    if form["sign"] == ("+" if is_set else "-"):
        return expand_word(form["other"], known)
    return "" if form["sign"] == "+" else value or ""


def _edited(value: str, sign: str, other: str) -> str:
    """A prefix (#) or suffix (%) removed, or a part replaced (/). A doubled sign takes the longest, or every one."""
    glob, _, new = other.partition("/") if sign[0] == "/" else (other, "", "")
    if sign[0] == "%":
        return _edited(value[::-1], "#" * len(sign), glob[::-1])[::-1]
    wild = {"*": ".*?" if sign == "#" else ".*", "?": "."}
    pattern = re.compile("".join(wild.get(char) or re.escape(char) for char in re.sub(r"\*+", "*", glob)), re.DOTALL)
    if sign[0] == "/":
        return pattern.sub(lambda _: new, value, count=int(sign == "/"))
    return value[match.end() :] if (match := pattern.match(value)) else value
