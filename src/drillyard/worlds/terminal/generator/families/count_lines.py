from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator.family import Draft, Family

WORDINGS = (
    "Count the lines of {source} and save only the number in {target}.",
    "Write the number of lines in {source}, and nothing else, to {target}.",
    "How many lines does {source} have? Put just that number into {target}.",
    "Store the bare line count of {source} in the file {target}.",
    "Make {target} hold one number: how many lines {source} has.",
)


def draft(rng: Random) -> Draft:
    source, target, *others = words.names(rng, 4)
    count = rng.randint(7, 90)
    files = words.filled(rng, others) | {
        source: "".join(" ".join(rng.sample(words.WORDS, 2)) + "\n" for _ in range(count))
    }
    return Draft(
        instruction=rng.choice(WORDINGS).format(source=source, target=target),
        files=files,
        steps=[f"wc -l < {source} > {target}"],
        checks=[f"assert read({target!r}).strip() == '{count}'"],
        touches=[target],
    )


FAMILY = Family("text", "easy", draft)
