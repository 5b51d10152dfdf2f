from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    link = kit.pick(rng, "current", "live", "active")
    major = rng.randint(1, 6)
    versions = [f"{major}.{minor}.{rng.randint(0, 9)}" for minor in (8, 9, 10, 11, 12)]
    good = rng.choice((2, 3))
    states = ["passed", "passed", *("passed" if n <= good else "failed" for n in (2, 3, 4))]
    goal = kit.pick(
        rng,
        f"Point the symbolic link {link} at the highest version in releases/ whose STATUS file says passed.",
        f"The link {link} is out of date. It should lead to the highest version under releases/ with STATUS passed.",
        f"Deploy the highest version in releases/ that passed (see each STATUS) by switching the symlink {link}.",
    )
    return Draft(
        instruction=f"{goal} The link must be relative.",
        files={f"releases/{version}/STATUS": f"{state}\n" for version, state in zip(versions, states, strict=True)},
        setup=f"ln -s releases/{versions[0]} {link}",
        steps=["grep . releases/*/STATUS", f"ln -sfn releases/{versions[good]} {link}"],
        checks=[f"assert os.path.normpath(os.readlink({link!r})) == 'releases/{versions[good]}'"],
        touches=[link],
    )


FAMILY = Family("files", "medium", draft)
