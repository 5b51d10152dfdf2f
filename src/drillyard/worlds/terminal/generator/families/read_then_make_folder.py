from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator.family import Draft, Family

WORDINGS = (
    "Read {note} and create the folder that it asks for.",
    "{note} says which folder is missing. Make that folder.",
    "Look in {note} for the name of the new directory, then create it.",
    "We need a new directory here, and {note} tells you its name. Add it.",
)
NOTES = ("Please add a folder called {}", "{} is the missing folder", "New directory: {}", "Call it {} for now")


def draft(rng: Random) -> Draft:
    note, *others = words.names(rng, 3)
    folder = rng.choice(words.WORDS)
    return Draft(
        instruction=rng.choice(WORDINGS).format(note=note),
        files=words.filled(rng, others) | {note: rng.choice(NOTES).format(folder) + "\n"},
        steps=[f"cat {note}", f"mkdir {folder}"],
        checks=[f"assert Path({folder!r}).is_dir()"],
        touches=[folder],
    )


FAMILY = Family("files", "medium", draft)
