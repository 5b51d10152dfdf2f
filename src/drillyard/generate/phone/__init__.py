"""Tasks for the simulated phone, from seeded templates."""

from collections.abc import Callable
from random import Random

from drillyard.core.errors import UsageError, suggest
from drillyard.core.records import Task
from drillyard.core.text import seed_of
from drillyard.envs.android.formats import write
from drillyard.envs.android.spec import IN_DISTRIBUTION, OUT_OF_DISTRIBUTION, TRAIN, task_of
from drillyard.generate.maker import GenerateSettings, Maker
from drillyard.generate.phone import easy, hard, medium, questions
from drillyard.generate.phone.draft import Draft

_LEVELS = {
    "easy": easy.TEMPLATES,
    "medium": medium.TEMPLATES + questions.MEDIUM,
    "hard": hard.TEMPLATES + questions.HARD,
}
_MAX_STEPS = {"easy": 10, "medium": 20, "hard": 40}
TEMPLATES = {make.__name__: (level, make) for level, templates in _LEVELS.items() for make in templates}
UNSEEN = (
    "copy_file",
    "rename_note",
    "alarm_label",
    "edit_email",
    "alarm_from_message",
    "note_file_size",
    "largest_file",
)
"""No training task comes from these templates."""


def make_task(family: str, seed: int) -> Task:
    difficulty, make = TEMPLATES[family]
    draft = Draft(Random(seed_of(family, seed)))
    make(draft)
    split = OUT_OF_DISTRIBUTION if family in UNSEEN else TRAIN if seed_of("split", seed) % 5 else IN_DISTRIBUTION
    labels = {"family": family, "difficulty": difficulty, "split": split}
    return task_of(f"{family}-{seed:012x}", draft.spec(_MAX_STEPS[difficulty]), labels)


def _tasks(settings: GenerateSettings) -> Callable[[int], Task]:
    for kind, asked, known in (
        ("family", settings.families, TEMPLATES),
        ("difficulty", settings.difficulties, _LEVELS),
    ):
        for name in asked:
            if name not in known:
                raise UsageError(f"Unknown {kind} {name!r}. {suggest(name, known)}")
    levels = settings.difficulties or _LEVELS
    names = sorted({name for name in settings.families or TEMPLATES if TEMPLATES[name][0] in levels})
    if not names:
        raise UsageError("None of those families has that difficulty. Leave out --difficulty.")
    return lambda index: make_task(names[index % len(names)], seed_of(settings.seed, index) >> 15)


MAKER = Maker(tasks=_tasks, write=write)
