import json
from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    stage, other = rng.sample(("production", "staging", "preview", "canary"), 2)
    flags, port = kit.nouns(rng, 3), rng.randint(5000, 6000)

    def settings(host: str, pool: int, on: bool, regions: list[str]) -> dict[str, object]:
        features = {flags[0]: on, flags[1]: True, flags[2]: False}
        return {"database": {"host": host, "port": port, "pool": pool}, "features": features, "regions": regions}

    pool, regions = rng.randint(10, 60), rng.sample(kit.CITIES, 3)
    override = {
        "database": {"host": f"db.{stage}", "pool": pool},
        "features": {flags[0]: False},
        "regions": regions[2:],
    }
    goal = kit.pick(rng, f"Build effective.json for {stage}:", f"Work out what {stage} runs with, in effective.json:")
    return Draft(
        instruction=f"{goal} defaults.json with that stage's file from overrides/ laid over it. Objects are merged at "
        "every depth; any other value, an array too, is replaced.",
        files={
            "defaults.json": json.dumps(settings("localhost", 2, True, regions[:2]), indent=2),
            f"overrides/{stage}.json": json.dumps(override, indent=2),
            f"overrides/{other}.json": json.dumps({"database": {"host": f"db.{other}"}}),
        },
        steps=[f"jq -s '.[0] * .[1]' defaults.json overrides/{stage}.json > effective.json"],
        checks=[f"assert json.loads(read('effective.json')) == {settings(f'db.{stage}', pool, False, regions[2:])!r}"],
        touches=["effective.json"],
    )


FAMILY = Family("data", "medium", draft)
