from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family

CHECK = """#!/bin/sh
# The shares must add up to 100.
exec awk '{sum += $2} END {exit sum != 100}' shares.txt
"""


def draft(rng: Random) -> Draft:
    shares = dict.fromkeys(rng.sample(kit.SERVICES, 4), 25)
    files = {"check.sh": CHECK, "shares.txt": kit.table(shares.items(), " ")}
    messages = [f"Rebalance for {noun}" for noun in kit.nouns(rng, rng.randint(9, 12))]
    culprit, tag, setup = rng.randint(2, len(messages) - 3), kit.pick(rng, "first-bad", "regression"), kit.GIT_INIT
    takers = []
    for number, message in enumerate(messages):
        (giver, taker), moved = rng.sample(list(shares), 2), rng.randint(1, 2)
        shares[giver] -= moved
        shares[taker] += moved + (number == culprit)
        takers.append(taker)
        setup += kit.commit(message, {"shares.txt": kit.table(shares.items(), " ")})
    victim = takers[culprit]
    shares[victim] -= 1
    goal = kit.pick(rng, "./check.sh passed at the first commit and fails now.", "Some commit broke ./check.sh.")
    return Draft(
        instruction=f"{goal} Find the first commit at which it fails, and tag it {tag}. That commit gave one service "
        "more than it took from another. Back on main, take the excess away from that service again, and commit the "
        "fix on top of the history.",
        files=files,
        setup=setup,
        steps=[
            "cat check.sh shares.txt; git log --oneline",
            "git bisect start HEAD $(git rev-list --max-parents=0 HEAD) && git bisect run ./check.sh"
            f" && git tag {tag} refs/bisect/bad; git bisect reset",
            f"git show {tag}",
            f"sed -i 's/^{victim} .*/{victim} {shares[victim]}/' shares.txt && git commit -am 'Correct the shares'",
        ],
        checks=[
            f"assert run('git log -1 --format=%s refs/tags/{tag}') == {kit.text([messages[culprit]])!r}",
            kit.holds("shares.txt", (f"{name} {share}" for name, share in shares.items())),
            "assert run('git status --porcelain; git branch --show-current') == 'main\\n'",
            f"assert run('git log --reverse --format=%s').splitlines()[1:{len(messages) + 1}] == {messages!r}",
        ],
        touches=[kit.GIT, "shares.txt"],
    )


FAMILY = Family("git", "hard", draft)
