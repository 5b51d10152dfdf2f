from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator.family import Draft, Family

WORDINGS = (
    "Read {note} and rename the file as it says.",
    "{note} gives a new name for one file. Rename that file.",
    "Look in {note} for the file to rename and its new name, then do it.",
    "One file here has the wrong name, and {note} tells you the right one. Correct it.",
)
NOTES = ("{0} should be called {1}", "Rename {0} to {1}", "Old name: {0}, new name: {1}", "{0} becomes {1} today")


def draft(rng: Random) -> Draft:
    note, old, new, other = words.names(rng, 4)
    files = words.filled(rng, [old, other]) | {note: rng.choice(NOTES).format(old, new) + "\n"}
    return Draft(
        instruction=rng.choice(WORDINGS).format(note=note),
        files=files,
        steps=[f"cat {note}", f"mv {old} {new}"],
        checks=[f"assert read({new!r}) == {files[old]!r}", f"assert not os.path.lexists({old!r})"],
        touches=[old, new],
    )


FAMILY = Family("files", "medium", draft)
