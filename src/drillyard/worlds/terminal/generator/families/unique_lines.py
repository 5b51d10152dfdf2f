from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    source, target, *others = words.names(rng, 4)
    entries = kit.nouns(rng, 6)
    lines = kit.shuffled(rng, entries + rng.choices(entries, k=5))
    return Draft(
        instruction=kit.pick(
            rng,
            f"Write the distinct lines of {source}, sorted, to {target}.",
            f"Sort {source}, drop repeated lines and save the result as {target}.",
            f"Make {target} a sorted copy of {source} with no duplicates.",
        ),
        files={source: kit.text(lines)} | words.filled(rng, others),
        steps=[f"sort -u {source} > {target}"],
        checks=[kit.holds(target, sorted(entries))],
        touches=[target],
    )


FAMILY = Family("text", "easy", draft)
