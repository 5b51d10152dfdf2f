from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    ready, unfinished, new = (f"{noun}.md" for noun in kit.nouns(rng, 3))
    branch, message = f"{kit.pick(rng, 'fix', 'docs', 'topic')}/{rng.choice(words.WORDS)}", f"Update {kit.phrase(rng)}"
    edits = words.filled(rng, [ready, unfinished, new])
    goal = kit.pick(rng, "I have several changes in this repository.", "Only part of my work here is ready.")
    return Draft(
        instruction=f"{goal} On a new branch {branch}, make one commit of {ready} and {new} with the message "
        f'"{message}", and stay on that branch. My edit to {unfinished} must remain, uncommitted.',
        files=words.filled(rng, [ready, unfinished]),
        setup=kit.GIT_INIT + "".join(map(kit.put, edits, edits.values())) + f"git add {unfinished}",
        steps=[
            "git status --short",
            f"git switch -c {branch} && git add {new} && git commit -m '{message}' {ready} {new}",
        ],
        checks=[
            f"assert run('git branch --show-current; git log --format=%s main..') == {kit.text([branch, message])!r}",
            f"assert run('git diff --name-only main HEAD').split() == {sorted([ready, new])!r}",
            f"assert run('git show HEAD:{ready} HEAD:{new}') == {edits[ready] + edits[new]!r}",
            f"assert {{path: read(path) for path in {list(edits)!r}}} == {edits!r}",
        ],
        touches=[kit.GIT, *edits],
    )


FAMILY = Family("git", "medium", draft)
