"""What a family makes. Its text is changed in Python and its keys run in Vim, so `check` compares two workings."""

from dataclasses import dataclass
from random import Random

from drillyard.worlds.words import WORDS


@dataclass(frozen=True)
class Edit:
    before: list[str]
    after: list[str]
    keys: str
    """In VimGolf's notation, without the save."""
    details: tuple[str, ...]
    """Ways to say what to do."""
    parts: tuple[str, ...] = ()
    """The operators of a composed edit."""


def phrases(rng: Random, count: int, width: int) -> list[str]:
    """Lines of `width` words. No word occurs twice."""
    words = rng.sample(WORDS, count * width)
    return [" ".join(words[start::count]) for start in range(count)]


def unused_word(rng: Random, lines: list[str]) -> str:
    return rng.choice([word for word in WORDS if not any(word in line for line in lines)])
