from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    branch, name = f"add-{rng.choice(words.WORDS)}", kit.pick(rng, "requirements.txt", "plugins.txt", "modules.txt")
    ours, theirs, *base = kit.nouns(rng, 5)
    goal = kit.pick(rng, f"Merge the branch {branch} into main.", f"{branch} is approved, so merge it into main.")
    return Draft(
        instruction=f"{goal} Both added a line to {name}: keep both, main's first. Finish with a merge commit and a "
        "clean working tree.",
        files={name: kit.text(base)} | kit.bystanders(rng),
        setup=f"{kit.GIT_INIT}git switch -qc {branch}\n{kit.commit(f'Add {theirs}', {name: kit.text([*base, theirs])})}"
        f"git switch -q main\n{kit.commit(f'Add {ours}', {name: kit.text([*base, ours])})}",
        steps=[f"git merge {branch}; cat {name}", f"sed -i '/^[<=>]/d' {name} && git commit -a --no-edit"],
        checks=[
            kit.holds(name, [*base, ours, theirs]),
            "assert run('git status --porcelain; git branch --show-current') == 'main\\n'",
            f"assert run('git show -s --format=%s HEAD^1 HEAD^2') == 'Add {ours}\\nAdd {theirs}\\n'",
        ],
        touches=[kit.GIT, name],
    )


FAMILY = Family("git", "medium", draft)
