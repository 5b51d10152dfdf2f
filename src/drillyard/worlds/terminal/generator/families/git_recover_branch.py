from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    branch, (first, second) = f"wip-{rng.choice(words.WORDS)}", words.names(rng, 2)
    work = words.filled(rng, [first, second])
    commits = "".join(kit.commit(f"Draft {name}", {name: text}) for name, text in work.items())
    goal = kit.pick(rng, f"I deleted the branch {branch} before merging it.", f"Help: I ran `git branch -D {branch}`.")
    return Draft(
        instruction=f"{goal} Bring it back under the same name, with all its commits. Stay on main, and do not merge.",
        files=kit.bystanders(rng),
        setup=f"{kit.GIT_INIT}git switch -qc {branch}\n{commits}git switch -q main\ngit branch -qD {branch}",
        steps=["git reflog", f"git branch {branch} HEAD@{{1}}"],
        checks=[
            f"assert run('git log --format=%s main..refs/heads/{branch}') == 'Draft {second}\\nDraft {first}\\n'",
            f"assert run('git show {branch}:{first} {branch}:{second}') == {work[first] + work[second]!r}",
            "assert run('git branch --show-current') == 'main\\n'",
        ],
        touches=[kit.GIT],
    )


FAMILY = Family("git", "medium", draft)
