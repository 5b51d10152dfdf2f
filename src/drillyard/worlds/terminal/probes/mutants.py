"""Wrong versions of a text result. Each changes only what the instruction, or the task's data, has fixed."""

import json
import re
from collections.abc import Iterator

from drillyard.worlds.terminal.probes import wording
from drillyard.worlds.terminal.probes.json_mutants import of_json
from drillyard.worlds.terminal.probes.line_mutants import of_lines
from drillyard.worlds.terminal.probes.values import COMMENT, NUMBER, TOKEN, Mutant, Result, parsed

_ASKS_FOR_FACTS = re.compile(r"(?i)\b(?:nam(?:es?|ing)|giv(?:es?|ing)|stat(?:es?|ing)|mention\w*) (?:the|which|its)\b")
_DROPPING_COLUMNS = re.compile(r"\b(?:only|exactly|drop|remove|without)\b[^.]{0,40}\bcolumns?\b")


def mutants(result: Result) -> list[Mutant]:
    value = parsed(result.text)
    found = list(of_lines(result) if value is None else of_json(result, value)) or [*_without_facts(result)]
    found += _in_another_form(result) if value is None else ()
    return list({mutant.text: mutant for mutant in found if mutant.text not in (result.text, "")}.values())


def _without_facts(result: Result) -> Iterator[Mutant]:
    """For a result that draws on the inputs in free words or a free layout: every worked-out value is changed."""
    facts = set(TOKEN.findall(result.text)) - set(TOKEN.findall(f"{result.solution}\n{result.old or ''}"))
    given = {token for token in TOKEN.findall("\n".join(result.inputs)) if len(token) > 2 or token.isdigit()}
    if _ASKS_FOR_FACTS.search(result.said):  # a solution may spell out what it knows
        facts |= (given & set(TOKEN.findall(result.text))) - set(TOKEN.findall(f"{result.said}\n{result.old or ''}"))
    if len(facts & given) > 1:
        text = TOKEN.sub(lambda token: result.changed(token[0]) if token[0] in facts else token[0], result.text)
        yield Mutant("has none of the values that it was to take from the task's files", text, result.text)


def _in_another_form(result: Result) -> Iterator[Mutant]:
    """Tests often lose these differences as they read a file."""
    text, said = result.text, result.said.lower()
    if (
        "\r" not in text
        and text.count("\n") > 1
        and re.search(r"\b(?:unix|lf)\W+(?:\w+\W+)?line[- ]end|\bto lf\b", said)
    ):
        yield Mutant("has Windows line endings", text.replace("\n", "\r\n"))
    if re.search(r"\b(?:no|remove|strip|trim)\b[^.]{0,30}\btrailing (?:white ?)?space", said):
        yield Mutant("ends its lines with spaces", text.replace("\n", " \n"))
    if "\n\n" not in text and re.search(r"\b(?:no|remove|drop|delete)\b[^.]{0,30}\b(?:blank|empty) lines", said):
        yield Mutant("has blank lines", text.replace("\n", "\n\n"))
    if len({line.count(",") for line in text.splitlines()}) == 1 and "," in text and _DROPPING_COLUMNS.search(said):
        yield Mutant("has an extra column", re.sub(r"(?=\r\n|(?<!\r)\n)", ",x", text))
    if case := re.search(r"\b(?:in|to|all) (lower|upper)-? ?case\b", said):
        is_so = text.islower() if case[1] == "lower" else text.isupper()
        yield from [Mutant(f"is not in {case[1]} case", text.swapcase())] if is_so else ()


def means_the_same(one: str, other: str, said: str) -> bool:
    """Whether two results differ in no more than their layout, or in what the instruction leaves open."""
    is_ordered = wording.demands_order(said)

    def tokens(text: str) -> list[str]:
        value = parsed(text)
        if isinstance(value, list):
            rows = [json.dumps(item, sort_keys=True) for item in value]
        else:
            rows = text.splitlines() if value is None else [json.dumps(value, sort_keys=True)]
        split = [re.findall(rf"{TOKEN.pattern}|[^\s\"']", row) for row in rows if not COMMENT.match(row)]
        return [token for row in (split if is_ordered else sorted(split)) for token in row]

    def agree(a: str, b: str) -> bool:
        if NUMBER.fullmatch(a) and NUMBER.fullmatch(b):
            return abs(float(a) - float(b)) <= 2 * wording.tolerance(said, float(a))
        return a == b

    ours, theirs = tokens(one), tokens(other)
    return len(ours) == len(theirs) and all(map(agree, ours, theirs))
