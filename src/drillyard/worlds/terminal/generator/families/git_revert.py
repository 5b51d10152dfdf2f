from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    setting, notes = kit.pick(rng, "timeout", "workers", "retries"), words.names(rng, 4)
    good, bad = f"{setting} = {rng.randint(10, 60)}\n", f"{setting} = 0\n"
    changes = [{name: words.prose(rng)} for name in notes]
    culprit = rng.randrange(3)
    changes[culprit] |= {"service.conf": bad}
    messages = [f"Update {name}" for name in notes]
    goal = kit.pick(rng, f"Some commit set {setting} to 0 in service.conf.", f"{setting} in service.conf became 0.")
    return Draft(
        instruction=f"{goal} Find the commit that did it, and undo all of that commit with one new commit. The "
        "history is shared, so do not rewrite it.",
        files={"service.conf": good},
        setup=kit.GIT_INIT + "".join(map(kit.commit, messages, changes)),
        steps=["git log --oneline -- service.conf", "git revert --no-edit $(git log -1 --format=%h -- service.conf)"],
        checks=[
            f"assert read('service.conf') == {good!r} and not os.path.lexists({notes[culprit]!r})",
            *(f"assert read({name!r}) == {changes[n][name]!r}" for n, name in enumerate(notes) if n != culprit),
            f"assert run('git status --porcelain; git log --format=%s').splitlines()[1:-1] == {messages[::-1]!r}",
        ],
        touches=[kit.GIT, "service.conf", *notes],
    )


FAMILY = Family("git", "medium", draft)
