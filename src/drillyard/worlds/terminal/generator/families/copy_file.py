from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator.family import Draft, Family

WORDINGS = (
    "Copy {source} to {target}.",
    "Make a copy of {source} named {target}.",
    "Duplicate the file {source} as {target}.",
    "Save a copy of {source} under the name {target}.",
    "Back up {source} by copying it to {target}.",
    "Please copy the file {source} to a new file called {target}.",
)


def draft(rng: Random) -> Draft:
    target, source, *others = words.names(rng, 4)
    files = words.filled(rng, [source, *others])
    return Draft(
        instruction=rng.choice(WORDINGS).format(source=source, target=target),
        files=files,
        steps=[f"cp {source} {target}"],
        checks=[f"assert read({target!r}) == {files[source]!r}"],
        touches=[target],
    )


FAMILY = Family("files", "easy", draft)
