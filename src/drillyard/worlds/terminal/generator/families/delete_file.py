from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator.family import Draft, Family

WORDINGS = (
    "Delete the file {name}.",
    "Remove {name}.",
    "Get rid of the file {name}.",
    "The file {name} is no longer needed. Delete it.",
    "Please remove the file called {name} and keep the others.",
    "Erase {name} from this folder.",
)


def draft(rng: Random) -> Draft:
    name, *others = words.names(rng, 4)
    return Draft(
        instruction=rng.choice(WORDINGS).format(name=name),
        files=words.filled(rng, [name, *others]),
        steps=[f"rm {name}"],
        checks=[f"assert not os.path.lexists({name!r})"],
        touches=[name],
    )


FAMILY = Family("files", "easy", draft)
