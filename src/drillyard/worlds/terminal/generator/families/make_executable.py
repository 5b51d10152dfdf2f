from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    script, other = (f"{noun}-job" for noun in kit.nouns(rng, 2))
    return Draft(
        instruction=kit.pick(
            rng,
            f"Make {script} executable.",
            f"Running ./{script} gives 'Permission denied'. Fix that.",
            f"Set the execute permission on the file {script}.",
        ),
        files={name: f"#!/bin/sh\necho {kit.phrase(rng)}\n" for name in (script, other)} | kit.bystanders(rng),
        steps=[f"chmod +x {script}"],
        checks=[f"assert mode({script!r}) in ('744', '754', '755', '700', '750') and mode({other!r}) == '644'"],
    )


FAMILY = Family("permissions", "easy", draft)
