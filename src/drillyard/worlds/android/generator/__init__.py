"""Tasks for the simulated phone, from seeded templates and from errands that are composed."""

from random import Random

from drillyard.core.generation import Generator
from drillyard.core.records import Task
from drillyard.core.text import seed_of
from drillyard.worlds.android.formats import write
from drillyard.worlds.android.generator import easy, errands, hard, medium, questions
from drillyard.worlds.android.generator.draft import Draft
from drillyard.worlds.android.spec import IN_DISTRIBUTION, OUT_OF_DISTRIBUTION, TRAIN, task_of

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
ERRANDS = {"errands_1": "medium", "errands_2": "hard", "errands_3": "hard", "errands_4": "hard"}
_STEPS_AN_ERRAND = 25


def _errands(family: str, seed: int) -> Task:
    """A tenth of the compositions are kept out of training whole."""
    count = int(family.removeprefix("errands_"))
    draft, parts = errands.compose(Random(seed_of(family, seed)), count)
    split = OUT_OF_DISTRIBUTION if seed_of("split", *sorted(parts)) % 10 == 0 else _seen_split(seed)
    labels = {"family": family, "difficulty": ERRANDS[family], "split": split, "composition": " ".join(parts)}
    return task_of(f"{family}-{seed:012x}", draft.spec(_STEPS_AN_ERRAND * count + 10), labels)


def _seen_split(seed: int) -> str:
    return TRAIN if seed_of("split", seed) % 5 else IN_DISTRIBUTION


def make_task(family: str, seed: int) -> Task:
    if family in ERRANDS:
        return _errands(family, seed)
    difficulty, make = TEMPLATES[family]
    draft = Draft(Random(seed_of(family, seed)))
    make(draft)
    split = OUT_OF_DISTRIBUTION if family in UNSEEN else _seen_split(seed)
    labels = {"family": family, "difficulty": difficulty, "split": split}
    return task_of(f"{family}-{seed:012x}", draft.spec(_MAX_STEPS[difficulty]), labels)


def families() -> dict[str, str]:
    return {name: difficulty for name, (difficulty, _) in TEMPLATES.items()} | ERRANDS


GENERATOR = Generator(families, make_task, write, name="phone", first=TEMPLATES.keys, ladders=lambda: [list(ERRANDS)])
