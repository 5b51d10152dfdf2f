from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator.family import Draft, Family

WORDINGS = (
    "Rename {source} to {target}.",
    "Move the file {source} to {target}.",
    "Change the name of {source} to {target}.",
    "The file {source} should be called {target}. Rename it.",
    "Give {source} the new name {target}.",
    "Please rename the file {source} so that it is named {target}.",
)


def draft(rng: Random) -> Draft:
    target, source, *others = words.names(rng, 4)
    files = words.filled(rng, [source, *others])
    return Draft(
        instruction=rng.choice(WORDINGS).format(source=source, target=target),
        files=files,
        steps=[f"mv {source} {target}"],
        checks=[f"assert read({target!r}) == {files[source]!r}", f"assert not os.path.lexists({source!r})"],
        touches=[source, target],
    )


FAMILY = Family("files", "easy", draft)
