import json
from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family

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


def draft(rng: Random) -> Draft:
    name, (major, minor, patch) = rng.choice(kit.SERVICES), rng.sample(range(1, 12), 3)
    kinds = kit.shuffled(rng, ["fix", "chore", kit.pick(rng, "feat", "fix"), "docs"])
    subjects = [f"{kind}: {kit.phrase(rng)}" for kind in kinds]
    old = f"{major}.{minor}.{patch}"
    new = f"{major}.{minor + 1}.0" if "feat" in kinds else f"{major}.{minor}.{patch + 1}"
    changes, archive = [f"## {old}", f"- feat: {kit.phrase(rng)}"], f"{name}-{new}.tar"
    entries = [f"## {new}", *(f"- {subject}" for subject in subjects if subject.startswith("f"))]
    work = "".join(kit.commit(subject, {"source.txt": f"{subject}\n"}) for subject in subjects)
    return Draft(
        instruction=kit.pick(
            rng,
            f"Cut the next release of {name}, following RELEASING.md.",
            f"It is release day for {name}, and the usual person is away. Carry out the procedure in RELEASING.md.",
        ),
        files={
            "RELEASING.md": PROCESS.format(name=name),
            "VERSION": f"{old}\n",
            "CHANGES": kit.text(changes),
            "package.json": json.dumps({"name": name, "version": old, "needs": {"core": old}}, indent=2),
            ".gitignore": "dist/\n",
        },
        setup=f"{kit.GIT_INIT}git tag -am {old} v{old}\n{work}",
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
            kit.holds("VERSION", [new]),
            f"assert json.loads(read('package.json')) == { {'name': name, 'version': new, 'needs': {'core': old}}!r}",
            f"assert list(filter(None, lines('CHANGES'))) == {entries + changes!r}",
            f"assert run('git status --porcelain; git describe; git show --format=%s --name-only').split() == "
            f"{[f'v{new}', 'Release', new, 'CHANGES', 'VERSION', 'package.json']!r}",
            f"assert tarfile.open('dist/{archive}').extractfile('{name}/VERSION').read().strip() == b'{new}'",
            f"assert run('cd dist && sha256sum -c SHA256SUMS').endswith('{archive}: OK\\n')",
        ],
        touches=[kit.GIT, "VERSION", "CHANGES", "package.json", "source.txt", f"dist/{archive}", "dist/SHA256SUMS"],
    )


FAMILY = Family("git", "hard", draft)
