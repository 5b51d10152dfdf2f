from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator.family import Draft, Family

WORDINGS = (
    "Create an empty file named {name}.",
    "Make a blank file called {name}.",
    "I need an empty file {name} here.",
    "Add a file called {name} with nothing in it.",
    "Put an empty file with the name {name} in this folder.",
    "There should be an empty file named {name}. Please create it.",
)


def draft(rng: Random) -> Draft:
    name, *others = words.names(rng, 4)
    return Draft(
        instruction=rng.choice(WORDINGS).format(name=name),
        files=words.filled(rng, others),
        steps=[f"touch {name}"],
        checks=[f"assert read({name!r}) == ''"],
        touches=[name],
    )


FAMILY = Family("files", "easy", draft)
