from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator.family import Draft, Family

WORDINGS = (
    "Create a directory named {name}.",
    "Make a new folder called {name}.",
    "I need an empty directory {name} here.",
    "Set up a folder with the name {name}.",
    "Add a directory called {name} to the current folder.",
    "There should be a folder named {name}. Please create it.",
)


def draft(rng: Random) -> Draft:
    name = rng.choice(words.WORDS) + rng.choice(("", "", "_old", "_new", str(rng.randint(1, 99))))
    return Draft(
        instruction=rng.choice(WORDINGS).format(name=name),
        files=words.filled(rng, words.names(rng, 3)),
        steps=[f"mkdir {name}"],
        checks=[f"assert Path({name!r}).is_dir() and not Path({name!r}).is_symlink()"],
        touches=[name],
    )


FAMILY = Family("files", "easy", draft)
