from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    pruned, other = kit.nouns(rng, 2)
    keep = rng.randint(2, 5)
    dumps = [f"backups/{pruned}-{day}.sql" for day in kit.days(rng, keep + rng.randint(2, 6))]
    others = [f"backups/{other}-{day}.sql" for day in kit.days(rng, 6)]
    goal = kit.pick(
        rng,
        f"The disk is filling up. Delete the old dumps of the {pruned} database in backups/",
        f"Apply the retention policy to the {pruned} dumps in backups/",
        f"Prune the backups of {pruned} under backups/",
    )
    policy = f"# newest dumps to keep, by the date in the name\n{other} = {keep + 1}\n{pruned} = {keep}\n"
    return Draft(
        instruction=f"{goal}. retention.conf says how many to keep.",
        files=words.filled(rng, dumps + others) | {"retention.conf": policy},
        steps=["cat retention.conf; ls backups", f"ls backups/{pruned}-*.sql | head -n -{keep} | xargs rm"],
        checks=[f"assert not any(map(os.path.lexists, {dumps[:-keep]!r}))"],
        touches=dumps[:-keep],
    )


FAMILY = Family("files", "medium", draft)
