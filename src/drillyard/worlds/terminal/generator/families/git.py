"""Families in which the agent works in a Git repository."""

import json
from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import common
from drillyard.worlds.terminal.generator.common import pick
from drillyard.worlds.terminal.generator.family import Draft, family
from drillyard.worlds.terminal.generator.history import History, tree_id

PROCESS = """# Releasing

1. Look at the commits since the latest tag. If a subject starts with `feat:`, raise the minor version and reset the
   patch number. Otherwise raise the patch number.
2. Write the new version to VERSION, and to the `version` key of package.json.
3. At the top of CHANGES, add a line `## <version>`. Below it, add a line `- <subject>` for each `feat:` or `fix:`
   commit since the tag, oldest first, with its prefix.
4. Commit exactly these three files, with the message `Release <version>`.
5. Give that commit the annotated tag `v<version>`.
6. Write `git archive` of the tag to dist/{name}-<version>.tar, with every path under `{name}/`.
7. In dist/, write SHA256SUMS, so that `sha256sum -c SHA256SUMS` works there.
"""
CHECK = """#!/bin/sh
# The shares must add up to 100.
exec awk '{sum += $2} END {exit sum != 100}' shares.txt
"""
CLEAN = "assert is_clean()"


def prints(commands: str, *lines: object) -> str:
    """A check of what Git says about the repository."""
    return f"assert git({commands!r}).splitlines() == {[str(line) for line in lines]!r}"


@family("git", "hard")
def cut_release(rng: Random) -> Draft:
    name, (major, minor, patch) = rng.choice(common.SERVICES), rng.sample(range(1, 12), 3)
    kinds = common.shuffled(rng, ["fix", "chore", pick(rng, "feat", "fix"), "docs"])
    subjects = [f"{kind}: {common.phrase(rng)}" for kind in kinds]
    old = f"{major}.{minor}.{patch}"
    new = f"{major}.{minor + 1}.0" if "feat" in kinds else f"{major}.{minor}.{patch + 1}"
    changes, archive = [f"## {old}", f"- feat: {common.phrase(rng)}"], f"{name}-{new}.tar"
    entries = [f"## {new}", *(f"- {subject}" for subject in subjects if subject.startswith("f"))]
    files = {
        "RELEASING.md": PROCESS.format(name=name),
        "VERSION": f"{old}\n",
        "CHANGES": common.text(changes),
        "package.json": json.dumps({"name": name, "version": old, "needs": {"core": old}}, indent=2),
        ".gitignore": "dist/\n",
    }
    history = History(files)
    history.setup += f"git tag -am {old} v{old}\n"
    for subject in subjects:
        history.commit(subject, {"source.txt": f"{subject}\n"})
    return Draft(
        instruction=pick(
            rng,
            f"Cut the next release of {name}, following RELEASING.md.",
            f"It is release day for {name}, and the usual person is away. Carry out the procedure in RELEASING.md.",
        ),
        files=files,
        setup=history.setup,
        steps=[
            "cat RELEASING.md",
            "git log --oneline --decorate",
            "cat VERSION package.json CHANGES",
            f"echo {new} > VERSION",
            f"""sed -i 's/"version": "{old}"/"version": "{new}"/' package.json""",
            f"(echo '## {new}'; git log --reverse --format='- %s' v{old}.. | grep -E '^- (feat|fix):'; cat CHANGES)"
            " > /tmp/changes && cp /tmp/changes CHANGES",
            f"git commit -qam 'Release {new}'",
            f"git tag -am {new} v{new}",
            f"mkdir dist && git archive --prefix={name}/ -o dist/{archive} v{new}",
            f"(cd dist && sha256sum {archive} > SHA256SUMS)",
        ],
        checks=[
            common.holds("VERSION", [new]),
            common.holds_json("package.json", {"name": name, "version": new, "needs": {"core": old}}),
            f"assert list(filter(str.strip, lines('CHANGES'))) == {entries + changes!r}",
            CLEAN,
            prints(
                f"git rev-parse HEAD^@ v{old}^{{}}; git log -1 --format=%s",
                history.head,
                history.root,
                f"Release {new}",
            ),
            prints(f"git cat-file -t v{old}; git cat-file -t v{new}; git rev-list v{new}...HEAD", "tag", "tag"),
            prints("git diff --name-only HEAD^ HEAD", "CHANGES", "VERSION", "package.json"),
            f"wanted = {{f'{name}/{{path}}': read(path) for path in {list(history.files)!r}}}\n"
            f"assert packed(data('dist/{archive}'), 'r:') == wanted",
            f"assert run('cd dist && sha256sum -c SHA256SUMS').removeprefix('./') == '{archive}: OK\\n'",
        ],
        touches=[common.GIT, "VERSION", "CHANGES", "package.json", "source.txt", f"dist/{archive}", "dist/SHA256SUMS"],
        carried=["source.txt"],
    )


@family("git", "hard")
def git_bisect(rng: Random) -> Draft:
    shares = dict.fromkeys(rng.sample(common.SERVICES, 4), 25)
    files = {"check.sh": CHECK, "shares.txt": common.table(shares.items(), " ")}
    messages = [f"Rebalance for {noun}" for noun in common.nouns(rng, rng.randint(9, 12))]
    culprit = rng.randint(2, len(messages) - 3)
    tag = pick(rng, "first-bad", "regression")
    history, takers, ids = History(files), [], []
    for number, message in enumerate(messages):
        (giver, taker), moved = rng.sample(list(shares), 2), rng.randint(1, 2)
        shares[giver] -= moved
        shares[taker] += moved + (number == culprit)
        takers.append(taker)
        ids.append(history.commit(message, {"shares.txt": common.table(shares.items(), " ")}))
    victim = takers[culprit]
    shares[victim] -= 1
    goal = pick(rng, "./check.sh passed at the first commit and fails now.", "Some commit broke ./check.sh.")
    return Draft(
        instruction=f"{goal} Find the first commit at which it fails, and tag it {tag}. That commit gave one service "
        "more than it took from another. Back on main, take the excess away from that service again, and commit the "
        "fix on top of the history.",
        files=files,
        setup=history.setup,
        steps=[
            "cat check.sh shares.txt; git log --oneline",
            "git bisect start HEAD $(git rev-list --max-parents=0 HEAD) && git bisect run ./check.sh"
            f" && git tag {tag} refs/bisect/bad; git bisect reset",
            f"git show {tag}",
            f"sed -i 's/^{victim} .*/{victim} {shares[victim]}/' shares.txt && git commit -am 'Correct the shares'",
        ],
        checks=[
            prints(
                f"git rev-parse refs/tags/{tag}^{{}}; git merge-base HEAD {history.head}", ids[culprit], history.head
            ),
            common.holds("shares.txt", (f"{name} {share}" for name, share in shares.items())),
            CLEAN,
            prints(f"git diff --name-only {history.head} HEAD", "shares.txt"),
        ],
        touches=[common.GIT, "shares.txt"],
    )


@family("git", "medium")
def git_commit_some(rng: Random) -> Draft:
    ready, unfinished, new = (f"{noun}.md" for noun in common.nouns(rng, 3))
    branch = f"{pick(rng, 'fix', 'docs', 'topic')}/{rng.choice(words.WORDS)}"
    message = f"Update {common.phrase(rng)}"
    edits = words.filled(rng, [ready, unfinished, new])
    goal = pick(rng, "I have several changes in this repository.", "Only part of my work here is ready.")
    history = History(files := words.filled(rng, [ready, unfinished]))
    committed = tree_id(files | {path: edits[path] for path in (ready, new)})
    return Draft(
        instruction=f"{goal} On a new branch {branch}, make one commit of {ready} and {new} with the message "
        f'"{message}", and stay on that branch. My edit to {unfinished} must remain, uncommitted.',
        files=files,
        setup=history.setup + "".join(map(common.put, edits, edits.values())) + f"git add {unfinished}",
        steps=[
            "git status --short",
            f"git switch -c {branch} && git add {new} && git commit -m '{message}' {ready} {new}",
        ],
        checks=[
            prints("git branch --show-current; git log -1 --format=%s%n%T", branch, message, committed),
            prints("git rev-parse main HEAD^@; git status -s | cut -c4-", history.root, history.root, unfinished),
            f"assert {{path: read(path) for path in {list(edits)!r}}} == {edits!r}",
        ],
        touches=[common.GIT, *edits],
        carried=[new],
    )


@family("git", "medium")
def git_merge_conflict(rng: Random) -> Draft:
    branch, name = f"add-{rng.choice(words.WORDS)}", pick(rng, "requirements.txt", "plugins.txt", "modules.txt")
    ours, theirs, *base = common.nouns(rng, 5)
    goal = pick(rng, f"Merge the branch {branch} into main.", f"{branch} is approved, so merge it into main.")
    history = History(files := {name: common.text(base)} | common.bystanders(rng))
    history.switch(branch)
    second = history.commit(f"Add {theirs}", {name: common.text([*base, theirs])})
    history.switch("main")
    first = history.commit(f"Add {ours}", {name: common.text([*base, ours])})
    return Draft(
        instruction=f"{goal} Both added a line to {name}: keep both, main's first. Finish with a merge commit and a "
        "clean working tree.",
        files=files,
        setup=history.setup,
        steps=[f"git merge {branch}; cat {name}", f"sed -i '/^[<=>]/d' {name} && git commit -a --no-edit"],
        checks=[
            common.holds(name, [*base, ours, theirs]),
            CLEAN,
            prints("git rev-parse HEAD^@; git diff --name-only HEAD^ HEAD", first, second, name),
        ],
        touches=[common.GIT, name],
    )


@family("git", "medium")
def git_recover_branch(rng: Random) -> Draft:
    branch, (first, second) = f"wip-{rng.choice(words.WORDS)}", words.names(rng, 2)
    work = words.filled(rng, [first, second])
    goal = pick(rng, f"I deleted the branch {branch} before merging it.", f"Help: I ran `git branch -D {branch}`.")
    history = History(files := common.bystanders(rng))
    history.switch(branch)
    commits = []
    for name, text in work.items():
        history.commit(f"Draft {name}", {name: text})
        commits.append(f"Draft {name} {tree_id(history.files)}")
    history.switch("main")
    return Draft(
        instruction=f"{goal} Bring it back under the same name, with all its commits. Stay on main, and do not merge.",
        files=files,
        setup=f"{history.setup}git branch -qD {branch}",
        steps=["git reflog", f"git branch {branch} HEAD@{{1}}"],
        checks=[
            prints(f"git log --reverse --format='%s %T' main..refs/heads/{branch}", *commits),
            prints("git rev-parse HEAD", history.root),
            CLEAN,
        ],
        touches=[common.GIT],
    )


@family("git", "medium")
def git_revert(rng: Random) -> Draft:
    setting, notes = pick(rng, "timeout", "workers", "retries"), words.names(rng, 4)
    good, bad = f"{setting} = {rng.randint(10, 60)}\n", f"{setting} = 0\n"
    changes = [{name: words.prose(rng)} for name in notes]
    culprit = rng.randrange(3)
    changes[culprit] |= {"service.conf": bad}
    history = History({"service.conf": good})
    for name, change in zip(notes, changes, strict=True):
        history.commit(f"Update {name}", change)
    reverted = {path: text for path, text in history.files.items() if path != notes[culprit]} | {"service.conf": good}
    goal = pick(rng, f"Some commit set {setting} to 0 in service.conf.", f"{setting} in service.conf became 0.")
    return Draft(
        instruction=f"{goal} Find the commit that did it, and undo all of that commit with one new commit. The "
        "history is shared, so do not rewrite it.",
        files={"service.conf": good},
        setup=history.setup,
        steps=["git log --oneline -- service.conf", "git revert --no-edit $(git log -1 --format=%h -- service.conf)"],
        checks=[prints("git log -1 --format=%P%n%T", history.head, tree_id(reverted)), CLEAN],
        touches=[common.GIT, "service.conf", *notes],
        carried=notes,
    )


@family("git", "medium")
def git_untrack(rng: Random) -> Draft:
    secret, built = pick(rng, ".env", "local.ini", "credentials.json"), pick(rng, "dist", "out", "target")
    tracked = [*common.bystanders(rng), words.names(rng, 1)[0]]
    goal = pick(rng, f"{secret} and {built}/ were committed by mistake.", f"Git should not hold {secret} or {built}/.")
    history = History(files := words.filled(rng, [*tracked, secret, f"{built}/bundle.js"]) | {".gitignore": "*.swp\n"})
    ignored, changed = [secret, f"{built}/new.js", "a.swp"], sorted([".gitignore", secret, f"{built}/bundle.js"])
    alike = ["new.js", "bundle.js", f"{built}line.md", f"a{built}/a", ".editorconfig", "setup.ini", "package.json"]
    return Draft(
        instruction=f"{goal} Stop tracking them but keep them on disk, add them to the rules in .gitignore, and "
        "commit that. Keep the earlier commits as they are.",
        files=files,
        setup=history.setup,
        steps=[
            f"printf '{secret}\\n{built}/\\n' >> .gitignore",
            f"git rm -rq --cached {secret} {built} && git commit -qam 'Stop tracking local files'",
        ],
        checks=[
            CLEAN,
            prints("git ls-files", *sorted([*tracked, ".gitignore"])),
            prints(
                f"git merge-base HEAD {history.root}; git diff --name-only {history.root} HEAD", history.root, *changed
            ),
            prints(f"git check-ignore --no-index {' '.join([*ignored, *tracked, *alike])}", *ignored),
        ],
        touches=[common.GIT, ".gitignore"],
    )
