"""VimGolf challenges without a model or a download."""

from collections.abc import Callable
from random import Random

from drillyard.core.errors import UsageError, suggest
from drillyard.core.records import Task
from drillyard.core.text import seed_of
from drillyard.envs.vimgolf.challenge import SINGLE_TURN, Challenge
from drillyard.envs.vimgolf.formats import write
from drillyard.generate.maker import GenerateSettings, Maker
from drillyard.generate.vimgolf import easy, hard, medium

_LEVELS = {"easy": easy.FAMILIES, "medium": medium.FAMILIES, "hard": hard.FAMILIES}
_FAMILIES = {make.__name__.replace("_", "-"): (level, make) for level, families in _LEVELS.items() for make in families}


def make_task(family: str, seed: int) -> Task:
    difficulty, make = _FAMILIES[family]
    rng = Random(seed_of(family, seed))
    while (edit := make(rng)).before == edit.after:
        pass
    challenge = Challenge(
        input="\n".join(edit.before) + "\n",
        target="\n".join(edit.after) + "\n",
        detail=rng.choice(edit.details),
        solution=edit.keys + "ZZ",
    )
    return challenge.to_task(f"{family}-{seed:012x}", SINGLE_TURN, {"family": family, "difficulty": difficulty})


def _tasks(settings: GenerateSettings) -> Callable[[int], Task]:
    for kind, asked, known in (
        ("family", settings.families, _FAMILIES),
        ("difficulty", settings.difficulties, _LEVELS),
    ):
        for name in asked:
            if name not in known:
                raise UsageError(f"Unknown {kind} {name!r}. {suggest(name, known)}")
    levels = settings.difficulties or _LEVELS
    names = sorted({name for name in settings.families or _FAMILIES if _FAMILIES[name][0] in levels})
    if not names:
        raise UsageError("None of those families has that difficulty. Leave out --difficulty.")
    return lambda index: make_task(names[index % len(names)], seed_of(settings.seed, index) >> 15)


MAKER = Maker(tasks=_tasks, write=write)
