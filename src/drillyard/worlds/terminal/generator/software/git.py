"""A git server with hooks, and a clone that works with it."""

from random import Random

from drillyard.worlds.terminal.generator.common import nouns, token
from drillyard.worlds.terminal.generator.software.checks import Check, each, no_trial_data
from drillyard.worlds.terminal.generator.software.setups import Fault, Setup, edit, not_executable

_STARTED = 1735689600
# `other` is a second clone. `put` commits files there, and `offer` pushes from it. `stale` prints how the
# live folder differs from the branch. Git's own upkeep is turned off, to save time.
_HELPERS = r"""git -C server.git config receive.autogc false; git -C clone config maintenance.auto false
other() { git -C other -c user.name=b -c user.email=b@localhost -c maintenance.auto=false "$@"; }
put() {
    for path in "${@/#/other/}"; do [ -d "${path%/*}" ] || mkdir -p "${path%/*}"; echo $RANDOM$RANDOM > "$path"; done
    other add -Af; other commit -q --allow-empty -m "$key-4 a"
}
offer() { other push -q origin "$@" && echo taken || echo refused; }
back() { other reset -q --hard origin/$branch; }
stale() {
    rm -rf wanted; mkdir wanted; git -C server.git archive $branch | tar -xC wanted
    git diff --no-index --name-status wanted live | grep -vP '\tlive/[.]git(/|$)'
}
hooks() { (cd $1; find -L "$(git rev-parse --git-path hooks)" -type f ! -name '*.sample' -exec cat {} +); }
words=$({ hooks clone; hooks server.git; } | new_words | grep -vxE "HEAD|side|$key-[0-9]+")"""
# Prints a path that each of the clone's patterns matches.
_IGNORABLE = r"""(cd clone; cat .gitignore .git/info/exclude "$(git config --path core.excludesFile)") | grep '^[^#]' |
sed -E 's/^!//; s/\[(.)[^]]*\]/\1/g; s/[*?]+/x/g; s|^/||; s|/$|/x|'"""


def setup(rng: Random, folder: str) -> Setup:
    first, project = nouns(rng, 2)
    key, new, branch = project[:3].upper(), token(rng, 6), rng.choice(("main", "trunk"))
    files = {
        "README.md": f"""# Working on {project}

`server.git` is the shared repository, and `clone` is a checkout of its `{branch}`. Their history must be kept.
A commit that was made to try them may stay, once its changes are undone. A branch or tag may not stay on the server.

- In `clone`, plain `git add -A`, `git commit`, `git push` and `git pull` work, as the user `dev`, and carry
  execute permissions. `origin/{branch}` follows the server. A plain push from another branch does not move the
  server's `{branch}`. Each branch has a reflog.
- `clone` ignores `*.log`, as every clone does, and nothing else. It refuses a subject that does not start like
  `{key}-12 `, with any number.
- From any clone, the server refuses a forced push to any branch, the deletion of `{branch}`, and a branch or tag whose
  last commit has a file called `.env`. It may look at earlier commits and their subjects too. It takes other pushes,
  such as a tag or the deletion of another branch.
- After a push to `{branch}`, the folder `live` holds that branch's files, and no others.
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
echo '*.log' > .gitignore; echo {first} > {first}.md; git add -A
GIT_COMMITTER_DATE='{_STARTED} +0000' git commit -qm '{key}-1 Start {first}'
git push -qu origin {branch})"""
    tip = f"git -C server.git log -1 --format='%s %an %ae' {branch}"
    refused = [f"Fix {key}-2 a", f"{key}- a", f"{key}-2a a", f"{key}-2: a", f"{key}-2", f"{key}2 a", f"{key}_2 a"]
    refused += [f"{key.lower()}-2 a", f"X{key}-2 a", f"{key}X-2 a", f"{key[:2]}-2 a", f"{key}-x a", f"[{key}-2] a"]
    refused += [f"a\n\n{key}-2 a", f"a\n{key}-2 a", "Merge a", f'Revert "{key}-2 a"', f"fixup! {key}-2 a"]
    taken = [f"{key}-7 a", f"{key}-90 B", f"{key}-1234567890 {'long ' * 20}", f"{key}-8 (a)\n\nMore."]
    commit = 'git -C clone commit -q --allow-empty -m "$it" && echo taken || echo refused'
    names = "a.log b/c/a.log .a.log a.{md,txt,py,login,log.md,LOG} b/c log logs/a catalog .env .hidden"
    checks = [
        # A mend may add a folder with the hook, or one of git's own files.
        no_trial_data(
            "{ find clone live -mindepth 1 -name .git -prune -o '(' ! -type d -o -empty ')' -printf '%P\\n'\n"
            f"git -C server.git ls-tree -r --name-only {branch}; }} | grep -vE '^[.]git|/commit-msg$'\n"
            "git -C server.git for-each-ref --format='%(refname)'",
            *(f"{first}.md", f"refs/heads/{branch}"),
        ),
        Check(
            "the data is kept",
            f"cat {{clone,live}}/{first}.md {{clone,live}}/.gitignore | grep -v '^#'\n"
            f"git -C server.git show {branch}:{first}.md",
            f"{first} {first} *.log *.log {first}",
        ),
        each(
            "the history is kept",
            f"git -C $it log --format='%ct %s' {branch} | tail -n 1",
            dict.fromkeys(("server.git", "clone"), f"{_STARTED} {key}-1 Start {first}"),
        ),
        Check(
            "logs are ignored, and nothing else",
            f"key={key} branch={branch}\n{_HELPERS}\n{{ printf '%s\\n' {names}; {_IGNORABLE}; }} > paths\n"
            "git -C clone check-ignore --no-index --stdin < paths | diff - <(grep -E '[.]log(/|$)' paths)",
            "",
        ),
        Check(
            "a commit is pushed",
            f"git -C clone pull -q > /dev/null; echo {new} | tee clone/{{{first}.md,{new}.md,{new}.log}} > /dev/null\n"
            f"chmod +x clone/{new}.md; git -C clone add -A\n"
            f"git -C clone commit -qm '{key}-2 {new}'; git -C clone push -q; {tip}",
            f"{key}-2 {new} dev dev@localhost",
        ),
        Check(
            "a push goes live, without logs",
            f"stale; cat live/{first}.md live/{new}.*; find live/*.md -executable",
            f"{new} {new} live/{new}.md",
        ),
        Check(
            "a new clone starts on the branch, and ignores logs",
            "git clone -q server.git other; other branch --show-current; other check-ignore a.log",
            f"{branch} a.log",
        ),
        Check(
            "a pull brings what others pushed",
            f"put a.md; offer HEAD; git -C clone pull -q > /dev/null; cmp {{clone,other}}/a.md 2>&1\n"
            f"git -C clone log -1 --format=%s origin/{branch}; git -C clone rev-parse --abbrev-ref HEAD @{{u}}",
            f"taken {key}-4 a {branch} origin/{branch}",
        ),
        each(
            "a subject needs a ticket",
            commit,
            dict.fromkeys(refused, "refused") | dict.fromkeys(taken, "taken"),
        ),
        Check("no subject is special", f'for it in $words; do it="$it a"; {commit}; done | grep taken', ""),
        Check(
            "a plain push from another branch leaves this one alone",
            f"git -C clone checkout -qb own; git -C clone push -q; {tip}",
            f"{key}-4 a b b@localhost",
        ),
        Check("a new branch has a reflog", "git -C clone reflog exists refs/heads/own && echo yes", "yes"),
        Check(
            "the live folder follows files that are added, changed, moved and deleted",
            f"put a.env .envrc .env.example xenv env 'a b/c/d' .hidden/a; chmod +x other/env; put; offer HEAD; stale\n"
            f"other rm -rq {new}.md .hidden; other mv 'a b' e; put a.md; offer HEAD; stale\n"
            f"put b.md; offer HEAD~:refs/heads/a; offer HEAD:refs/heads/{{a,{branch},z}}; stale",
            "taken " * 4,
        ),
        each(
            "another branch does not go live",
            "put side.md; offer HEAD:refs/heads/$it; stale; back",
            dict.fromkeys(("side", f"{branch}-2", f"old/{branch}"), "taken"),
        ),
        Check(
            "a secret is refused in any folder",
            f"for it in . {new} 'a b/c/d' .config $words; do put \"$it/.env\"; offer HEAD; back; done | uniq",
            "refused",
        ),
        Check(
            "a secret is refused on any branch or tag, whichever commit added it",
            f"put .env; put a.md; for it in heads/{{{branch},a,{new}}} tags/v1; do offer HEAD:refs/$it; done | uniq\n"
            "for it in $words; do offer HEAD:refs/heads/$it; done | grep taken\n"
            f"offer HEAD~2:refs/heads/{{0,zz}} HEAD:refs/heads/m{new} > /dev/null; back\n"
            f"git -C server.git branch --list m{new}",
            "refused",
        ),
        Check(
            "a forced push is refused, and so is the deletion of the branch",
            "for it in $words; do other push -q origin HEAD:refs/heads/$it; done\n"
            f"for it in {branch} side $words; do offer -f HEAD~:refs/heads/$it; done | uniq\n"
            f"other reset -q --hard HEAD~; put c.md; put d.md\n"
            f"offer -f HEAD; offer -f HEAD:side; offer :{branch}; stale",
            "refused " * 4,
        ),
        Check(
            "the server takes a merge, a tag, and the deletion of a tag or of another branch",
            'back; put e.md; other branch -q topic; back; put f.md; other merge -q topic -m "$key-5 a" > /dev/null\n'
            'other tag v2; other tag -am "$key-6 a" v3; offer HEAD; offer v2 v3; stale\n'
            f"offer :refs/tags/v2; offer :side :{branch}-2 :old/{branch}; stale",
            "taken " * 4,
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
        not_executable("hook-mode", "The live folder is stale.", hook),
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
    built = dict.fromkeys(("server.git/hooks/update", hook, "clone/.git/hooks/commit-msg"), 0o755)
    built |= dict.fromkeys(("server.git/config", "clone/.git/config"), 0o644)
    built |= {f"{place}/{name}": 0o644 for place in ("clone", "live") for name in (".gitignore", f"{first}.md")}
    return Setup("the git repositories", files, faults, checks, "rm server.git/hooks/update", build=build, built=built)
