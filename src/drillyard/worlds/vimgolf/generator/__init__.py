"""VimGolf challenges without a model or a download."""

from functools import partial
from random import Random

from drillyard.core.generation import Generator
from drillyard.core.records import Task
from drillyard.core.text import seed_of
from drillyard.worlds.vimgolf.challenge import SINGLE_TURN, Challenge
from drillyard.worlds.vimgolf.formats import write
from drillyard.worlds.vimgolf.generator import chains, easy, hard, medium

_LEVELS = {"easy": easy.FAMILIES, "medium": medium.FAMILIES, "hard": hard.FAMILIES}
_FAMILIES = {make.__name__.replace("_", "-"): (level, make) for level, families in _LEVELS.items() for make in families}
_CHAINS = {
    f"chain-{depth}": ("medium" if depth <= 3 else "hard", partial(chains.chain, depth)) for depth in range(2, 7)
}


def make_task(family: str, seed: int) -> Task:
    difficulty, make = _FAMILIES.get(family) or _CHAINS[family]
    rng = Random(seed_of(family, seed))
    while (edit := make(rng)).before == edit.after:
        pass
    challenge = Challenge(
        input="\n".join(edit.before) + "\n",
        target="\n".join(edit.after) + "\n",
        detail=rng.choice(edit.details),
        solution=edit.keys + "ZZ",
    )
    labels = {"family": family, "difficulty": difficulty}
    labels |= {"composition": " ".join(edit.parts)} if edit.parts else {}
    return challenge.to_task(f"{family}-{seed:012x}", SINGLE_TURN, labels)


def families() -> dict[str, str]:
    return {name: difficulty for name, (difficulty, _) in (*_FAMILIES.items(), *_CHAINS.items())}


def _usual() -> list[str]:
    return [*(name for name, (difficulty, _) in _FAMILIES.items() if difficulty == "easy"), *_CHAINS]


GENERATOR = Generator(
    families, make_task, write, name="vimgolf", usual=_usual, first=_FAMILIES.keys, ladders=lambda: [list(_CHAINS)]
)
