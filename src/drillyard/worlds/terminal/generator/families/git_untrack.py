from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    secret, built = kit.pick(rng, ".env", "local.ini", "credentials.json"), kit.pick(rng, "dist", "out", "target")
    tracked = [*kit.bystanders(rng), words.names(rng, 1)[0]]
    goal = kit.pick(
        rng, f"{secret} and {built}/ were committed by mistake.", f"Git should not hold {secret} or {built}/."
    )
    return Draft(
        instruction=f"{goal} Stop tracking them but keep them on disk, add them to the rules in .gitignore, and "
        "commit that. Earlier commits can stay as they are.",
        files=words.filled(rng, [*tracked, secret, f"{built}/bundle.js"]) | {".gitignore": "*.swp\n"},
        setup=kit.GIT_INIT,
        steps=[
            f"printf '{secret}\\n{built}/\\n' >> .gitignore",
            f"git rm -rq --cached {secret} {built} && git commit -qam 'Stop tracking local files'",
        ],
        checks=[
            f"assert run('git status --porcelain; git ls-files').split() == {sorted([*tracked, '.gitignore'])!r}",
            f"assert len(run('git check-ignore {secret} {built}/new.js a.swp').split()) == 3",
        ],
        touches=[kit.GIT, ".gitignore"],
    )


FAMILY = Family("git", "medium", draft)
