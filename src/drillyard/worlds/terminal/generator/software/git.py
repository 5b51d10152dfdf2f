"""A git server with hooks, and a clone that works with it."""

from random import Random

from drillyard.worlds.terminal.generator.common import nouns, token
from drillyard.worlds.terminal.generator.software.setups import Check, Fault, Setup, edit, no_trial_data


def setup(rng: Random, folder: str) -> Setup:
    first, project = nouns(rng, 2)
    key, new, branch = project[:3].upper(), token(rng, 6), rng.choice(("main", "trunk"))
    files = {
        "README.md": f"""# Working on {project}

`server.git` is the shared repository, and `clone` is a checkout of its `{branch}`. Their history must be kept.

- In `clone`, plain `git add -A`, `git commit`, `git push` and `git pull` work.
  `origin/{branch}` follows the server.
- `clone` ignores `*.log` and nothing else. It refuses a subject that does not start like `{key}-12 `.
- The server refuses a forced push, and a push whose last commit has a file called `.env`, from any clone.
- After a push to `{branch}`, the folder `live` holds that branch's files.
- A new clone of the server starts on `{branch}`.
""",
        "hooks/commit-msg": f"#!/bin/sh\nhead -n 1 \"$1\" | grep -Eq '^{key}-[0-9]+ '\n",
        "hooks/update": "#!/bin/sh\n! git ls-tree -r --name-only \"$3\" | grep -Eq '(^|/)\\.env$'\n",
        "hooks/post-receive": f"#!/bin/sh\ngit --work-tree=../live read-tree -u --reset {branch}\n",
    }
    build = f"""git init -q --bare -b {branch} --template= server.git; git init -q -b {branch} --template= clone
mkdir live server.git/hooks clone/.git/hooks clone/.git/info
mv hooks/commit-msg clone/.git/hooks; mv hooks/* server.git/hooks; rmdir hooks
git -C server.git config receive.denyNonFastForwards true
(cd clone; git config user.name dev; git config user.email dev@localhost; git remote add origin ../server.git
echo '*.log' > .gitignore; echo {first} > {first}.md; git add -A; git commit -qm '{key}-1 Start {first}'
git push -qu origin {branch})"""
    other, tip = (
        "git -C other -c user.name=b -c user.email=b@localhost",
        f"git -C server.git log -1 --format=%s {branch}",
    )
    offer = f"""offer() {{
    touch other/$1; {other} add -Af; {other} commit -qm '{key}-4 a'
    {other} push -q origin HEAD:refs/heads/$2 && echo taken || {{ echo refused; {other} reset -q --hard HEAD~; }}
}}"""
    checks = [
        # A mend may add hidden files, such as a folder of hooks.
        no_trial_data(
            "ls clone; ls live; git -C server.git rev-parse --branches |\n"
            "xargs -n 1 git -C server.git ls-tree --name-only | grep -v '^[.]'",
            f"{first}.md",
        ),
        Check("the data is kept", f"cat clone/{first}.md", first),
        Check("the history is kept", f"git -C server.git log --format=%s {branch} | tail -1", f"{key}-1 Start {first}"),
        Check(
            "only logs are ignored",
            "git -C clone check-ignore a.log b/a.log a.{md,txt,py,sh,json,html,tmp,login} b/c log logs/a .hidden",
            "a.log b/a.log",
        ),
        Check(
            "a commit without a ticket is refused",
            f"echo {new} | tee clone/{new}.md > clone/{new}.log; git -C clone add -A\n"
            f"for subject in 'Fix {key}-2 a' '{key}- a' '{key}-2a a' 'Q{key[1:]}Q-2 a' $'a\\n\\n{key}-2 a'\n"
            'do git -C clone commit -qm "$subject" || echo refused; done',
            "refused " * 5,
        ),
        Check(
            "a commit is pushed",
            f"git -C clone commit -qm '{key}-2 {new}'; git -C clone push -q; {tip}",
            f"{key}-2 {new}",
        ),
        Check("a push goes live, without logs", f"cat live/{new}.*", new),
        Check(
            "a new clone starts on the branch",
            "git clone -q server.git other; git -C other branch --show-current",
            branch,
        ),
        Check(
            "a pull brings what others pushed",
            f"{other} commit -q --allow-empty -m '{key}-3 {new}'; {other} push -q; git -C clone pull -q > /dev/null\n"
            f"git -C clone log -1 --format=%s; git -C clone log -1 --format=%s origin/{branch}",
            f"{key}-3 {new} " * 2,
        ),
        Check(
            "a file that is deleted leaves the live folder",
            f"{offer}\n{other} rm -q {new}.md; offer a.env {branch}; ls live",
            f"taken {' '.join(sorted(['a.env', f'{first}.md']))}",
        ),
        Check("another branch does not go live", "offer b.md side; ls live/b.md", "taken"),
        Check(
            "a secret is refused",
            f"offer .env side; offer .env new; mkdir other/{new}; offer {new}/.env side\n"
            f"{other} reset -q --hard origin/{branch}; mkdir -p other/{new}; offer {new}/.env {branch}",
            "refused " * 4,
        ),
        Check(
            "a forced push is refused",
            f"for to in {branch} side; do {other} push -qf origin HEAD~:$to || echo refused; done",
            "refused " * 2,
        ),
    ]

    def setting(name: str, symptom: str, place: str, option: str, wrong: str, right: str | None = None) -> Fault:
        config = f"git -C {place} config"
        mends = f"{config} {option} '{right}'" if right else f"{config} --unset {option}"
        return Fault(name, symptom, f"{config} {option} '{wrong}'", mends)

    def leftover(name: str, symptom: str, path: str, text: str = "") -> Fault:
        return Fault(name, symptom, f"echo '{text}' > {path}", f"rm {path}")

    hook, fetched = "server.git/hooks/post-receive", "+refs/heads/*:refs/remotes/origin/*"
    faults = [
        setting("push-url", "Pushing fails.", "clone", "remote.origin.pushurl", "../old-server.git"),
        setting(
            "upstream", "Pulling fails.", "clone", f"branch.{branch}.merge", "refs/heads/master", f"refs/heads/{branch}"
        ),
        setting(
            "refspec",
            "`git status` never says that we are behind.",
            "clone",
            "remote.origin.fetch",
            fetched.replace("origin", "old"),
            fetched,
        ),
        setting(
            "elsewhere", "Pushes succeed, but nobody sees them.", "clone", "remote.origin.push", "HEAD:refs/heads/inbox"
        ),
        setting("hooks-path", "Commits without a ticket get through.", "clone", "core.hooksPath", ".githooks"),
        setting(
            "forced",
            "Somebody's push wiped out a commit.",
            "server.git",
            "receive.denyNonFastForwards",
            "false",
            "true",
        ),
        leftover("index-lock", "Nothing can be committed.", "clone/.git/index.lock"),
        leftover("ref-lock", "The server rejects every push.", f"server.git/refs/heads/{branch}.lock"),
        leftover("exclude", "New pages are missing from commits.", "clone/.git/info/exclude", "*.md"),
        Fault("hook-mode", "The live folder is stale.", f"chmod -x {hook}", f"chmod +x {hook}"),
        Fault(
            "head",
            "A new clone is empty.",
            "git -C server.git symbolic-ref HEAD refs/heads/master",
            f"git -C server.git symbolic-ref HEAD refs/heads/{branch}",
        ),
        edit(
            "secret", "A secret reached the server.", "server.git/hooks/update", "ls-tree -r --name", "ls-tree --name"
        ),
        edit(
            "ticket",
            "Subjects that only mention a ticket get through.",
            "clone/.git/hooks/commit-msg",
            f"'^{key}",
            f"'{key}",
        ),
    ]
    return Setup("the git repositories", files, faults, checks, "rm server.git/hooks/update", build=build)
