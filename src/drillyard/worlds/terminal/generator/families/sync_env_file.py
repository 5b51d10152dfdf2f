from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    keys = [f"{noun.upper()}_{kit.pick(rng, 'URL', 'LIMIT', 'KEY', 'MODE')}" for noun in kit.nouns(rng, 8)]
    defaults = {key: kit.pick(rng, "auto", "10", "off", "a=b") for key in keys[1:]}
    mine = {key: kit.token(rng, 6) for key in keys[: rng.randint(4, 6)]}
    wanted = [f"{key}={mine.get(key, default)}" for key, default in defaults.items()]
    goal = kit.pick(rng, "My .env has fallen behind .env.example.", "After the upgrade, .env must match .env.example.")
    program = "NR == FNR {mine[$1] = $0; next} {print ($1 in mine ? mine[$1] : $0)}"
    return Draft(
        instruction=f"{goal} Add the variables that it lacks, with the example's values, and drop those that the "
        "example no longer has. Values that I have set must survive.",
        files={
            ".env": kit.table(mine.items(), "="),
            ".env.example": kit.table(sorted(defaults.items()), "="),
        },
        steps=["head .env*", f"awk -F= '{program}' .env .env.example > /tmp/env && cp /tmp/env .env"],
        checks=[f"assert sorted(line for line in lines('.env') if line[:1] not in '#') == {sorted(wanted)!r}"],
        touches=[".env"],
    )


FAMILY = Family("configuration", "medium", draft)
