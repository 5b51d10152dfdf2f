"""Edits that are composed of several commands. None depends on the cursor, so any may follow any other.

VimGolf's vimrc makes a search in small letters ignore case, so the Python here does too.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from drillyard.worlds.vimgolf.generator.edit import Edit
from drillyard.worlds.words import WORDS

Lines = list[str]
_WORD, _NUMBER = re.compile(r"\b[a-z]+\b"), re.compile(r"\d+")


@dataclass(frozen=True)
class Command:
    words: str
    keys: str
    apply: Callable[[Lines], Lines]


@dataclass(frozen=True)
class Scope:
    """The lines that a command works on."""

    words: str
    keys: str
    holds: Callable[[int, str], bool]
    """Given a line's number and its text."""

    def each(self, words: str, keys: str, change: Callable[[str], Lines]) -> Command:
        """`{}` in `words` stands for the lines, and `change` gives what takes a line's place."""

        def apply(lines: Lines) -> Lines:
            return [new for at, old in enumerate(lines, 1) for new in (change(old) if self.holds(at, old) else [old])]

        return Command(words.format(self.words), f":{self.keys}{keys}<CR>", apply)


def _word(rng: Random, lines: Lines) -> str:
    return rng.choice(_WORD.findall("\n".join(lines)) or WORDS)


def _by_content(rng: Random, lines: Lines) -> Scope:
    word = _word(rng, lines)
    if rng.random() < 0.7:
        return Scope(f"the lines with {word}", f"g/{word}/", lambda _, line: word in line.lower())
    return Scope(f"the lines without {word}", f"v/{word}/", lambda _, line: word not in line.lower())


def _range(rng: Random, lines: Lines) -> tuple[int, int]:
    first, last = sorted(rng.sample(range(1, len(lines) + 1), 2))
    return first, last


def _scope(rng: Random, lines: Lines) -> Scope:
    first, last = _range(rng, lines)
    by_place = Scope(f"lines {first} to {last}", f"{first},{last}", lambda at, _: first <= at <= last)
    return rng.choice((Scope("all the lines", "%", lambda at, _: True), by_place, _by_content(rng, lines)))


def replace(rng: Random, lines: Lines) -> Command:
    old, new, everywhere = _word(rng, lines), rng.choice(WORDS), Scope("", "%", lambda at, _: True)
    words, keys = f"Replace every {old} with {new}", f"s/{old}/{new}/g"
    return everywhere.each(words, keys, lambda line: [re.sub(f"(?i){old}", new, line)])


def delete(rng: Random, lines: Lines) -> Command:
    return _scope(rng, lines).each("Delete {}", "d", lambda line: [])


def duplicate(rng: Random, lines: Lines) -> Command:
    return _by_content(rng, lines).each("Double {}", "t.", lambda line: [line, line])


def prefix(rng: Random, lines: Lines) -> Command:
    mark = rng.choice(("# ", "- ", "> ", "TODO "))
    return _scope(rng, lines).each(f'Start {{}} with "{mark}"', f"s/^/{mark}", lambda line: [mark + line])


def suffix(rng: Random, lines: Lines) -> Command:
    mark = rng.choice((";", ",", ":", " (old)"))
    return _scope(rng, lines).each(f'End {{}} with "{mark}"', f"s/$/{mark}", lambda line: [line + mark])


def capitals(rng: Random, lines: Lines) -> Command:
    return _scope(rng, lines).each("Put {} in capitals", "norm VU", lambda line: [line.upper()])


def add(rng: Random, lines: Lines) -> Command:
    more = rng.randint(2, 30)

    def change(line: str) -> Lines:
        return [_NUMBER.sub(lambda found: str(int(found[0]) + more), line, count=1)]

    return _scope(rng, lines).each(f"Add {more} to the number in {{}}", rf"s/\d\+/\=submatch(0)+{more}", change)


def swap(rng: Random, lines: Lines) -> Command:
    def change(line: str) -> Lines:
        return [re.sub(r"(\w+) (\w+)", r"\2 \1", line, count=1)]

    return _scope(rng, lines).each("Swap the first pair of words in {}", r"s/\v(\w+) (\w+)/\2 \1", change)


def wrap(rng: Random, lines: Lines) -> Command:
    word, (left, right) = _word(rng, lines), rng.choice(("()", "[]", "{}", '""'))
    return Command(
        f"Put every {word} in {left}{right}",
        f":%s/{word}/{left}&{right}/g<CR>",
        lambda lines: [re.sub(f"(?i){word}", rf"{left}\g<0>{right}", line) for line in lines],
    )


def sort(rng: Random, lines: Lines) -> Command:
    if rng.random() < 0.5:
        return Command("Sort the lines", ":sor<CR>", sorted)

    def number(line: str) -> int:
        return int(found[0]) if (found := _NUMBER.search(line)) else -1

    return Command("Sort the lines by their numbers", ":sor n<CR>", lambda lines: sorted(lines, key=number))


def reverse(rng: Random, lines: Lines) -> Command:
    return Command("Reverse the order of the lines", ":g/^/m0<CR>", lambda lines: lines[::-1])


def move(rng: Random, lines: Lines) -> Command:
    if rng.random() < 0.5:
        scope = _by_content(rng, lines)
        words, keys = f"Move {scope.words} to the end", f":{scope.keys}m$<CR>"
        return Command(words, keys, lambda lines: sorted(lines, key=lambda line: scope.holds(0, line)))
    first, last = _range(rng, lines)
    words, keys = f"Move lines {first} to {last} to the top", f":{first},{last}m0<CR>"
    return Command(words, keys, lambda lines: lines[first - 1 : last] + lines[: first - 1] + lines[last:])


def join(rng: Random, lines: Lines) -> Command:
    at = rng.randint(1, len(lines) - 1)

    def apply(lines: Lines) -> Lines:
        return [*lines[: at - 1], " ".join(lines[at - 1 : at + 1]), *lines[at + 1 :]]

    return Command(f"Join lines {at} and {at + 1}", f":{at}j<CR>", apply)


OPERATORS = replace, delete, duplicate, prefix, suffix, capitals, add, swap, wrap, sort, reverse, move, join


def _run(commands: list[Command], lines: Lines) -> Lines:
    for command in commands:
        lines = command.apply(lines)
    return lines


def chain(depth: int, rng: Random) -> Edit:
    """Each command shows in the target: without any one of them, the others give another text."""
    while True:
        pool = rng.sample(WORDS, 9)
        before = lines = [f"{' '.join(rng.sample(pool, 3))} {rng.randint(1, 400)}" for _ in range(rng.randint(7, 12))]
        operators, commands = rng.sample(OPERATORS, depth), []
        for operator in operators:
            commands.append(operator(rng, lines))
            if lines == (lines := commands[-1].apply(lines)) or len(lines) < 4:
                break
        else:
            if all(_run(commands[:at] + commands[at + 1 :], before) != lines for at in range(depth)):
                detail = " ".join(f"{command.words}." for command in commands)
                keys = "".join(command.keys for command in commands)
                return Edit(before, lines, keys, (detail,), tuple(operator.__name__ for operator in operators))
