from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator.family import Draft, Family

WORDINGS = (
    "Read {note} and delete the file that it calls obsolete.",
    "{note} says which file is obsolete. Remove that file.",
    "Look in {note} for the obsolete file, then delete it.",
    "One file here is obsolete, and {note} tells you which. Get rid of it.",
)
NOTES = ("We no longer need {}", "{} is obsolete", "Obsolete since March: {}", "The obsolete file is {} now")


def draft(rng: Random) -> Draft:
    note, target, *others = words.names(rng, 5)
    return Draft(
        instruction=rng.choice(WORDINGS).format(note=note),
        files=words.filled(rng, [target, *others]) | {note: rng.choice(NOTES).format(target) + "\n"},
        steps=[f"cat {note}", f"rm {target}"],
        checks=[f"assert not os.path.lexists({target!r})"],
        touches=[target],
    )


FAMILY = Family("files", "medium", draft)
