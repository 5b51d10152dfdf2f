from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator.family import Draft, Family

WORDINGS = (
    "Write the word {word} to the file {name}.",
    "Save the text {word} in a new file named {name}.",
    "Put the word {word} into a file called {name}.",
    "Store the single word {word} in {name}.",
    "Write {word} as the only line of {name}.",
    "Please write the text {word} into the new file {name}.",
)


def draft(rng: Random) -> Draft:
    name, *others = words.names(rng, 4)
    word = rng.choice(words.WORDS)
    return Draft(
        instruction=rng.choice(WORDINGS).format(word=word, name=name),
        files=words.filled(rng, others),
        steps=[f"echo {word} > {name}"],
        checks=[f"assert read({name!r}).strip() == {word!r}"],
        touches=[name],
    )


FAMILY = Family("text", "easy", draft)
