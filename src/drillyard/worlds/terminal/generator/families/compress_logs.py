from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    services = rng.sample(kit.SERVICES, 2)
    rotated = words.filled(rng, [f"logs/{rng.choice(services)}.log.{day}" for day in kit.days(rng, rng.randint(2, 4))])
    goal = kit.pick(
        rng,
        "Compress the rotated logs in logs/, those with a date in their name, with gzip.",
        "To save space, gzip each file in logs/ whose name ends in a date.",
    )
    return Draft(
        instruction=f"{goal} Each becomes its own .gz file, in place of the original. The live logs are still in use.",
        files=rotated | words.filled(rng, [f"logs/{service}.log" for service in services]),
        steps=["ls logs", "gzip logs/*.log.20*"],
        checks=[
            f"for path, text in {rotated!r}.items():\n"
            "    assert gzip.open(f'{path}.gz', 'rt').read() == text and not os.path.lexists(path)"
        ],
        touches=[*rotated, *(f"{path}.gz" for path in rotated)],
    )


FAMILY = Family("archives", "medium", draft)
