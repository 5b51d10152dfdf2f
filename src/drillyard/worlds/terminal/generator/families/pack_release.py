from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    project, (first, second, third) = rng.choice(kit.SERVICES), kit.nouns(rng, 3)
    version, junk = f"{rng.randint(0, 4)}.{rng.randint(0, 20)}", kit.pick(rng, "tmp", "orig", "swp")
    shipped = words.filled(rng, [f"{project}/{first}.txt", f"{project}/lib/{second}.txt", f"{project}/.settings"])
    shipped[f"{project}/VERSION"] = f"{version}\n"
    left = words.filled(rng, [f"{project}/lib/{third}.{junk}", f"{project}/.cache/{third}.txt"])
    archive = f"{project}-{version}.tar.gz"
    goal = kit.pick(rng, f"Pack the folder {project} for release as", f"Make a source archive of {project}/, named")
    return Draft(
        instruction=f"{goal} {project}-<version>.tar.gz, taking the version from its VERSION file. Paths in the "
        f"archive start with {project}/. Leave out the .cache folder and all *.{junk} files.",
        files=shipped | left,
        steps=[f"cat {project}/VERSION", f"tar -czf {archive} --exclude=.cache --exclude='*.{junk}' {project}"],
        checks=[
            f"tar = tarfile.open({archive!r}, 'r:gz')\n"
            "found = {os.path.normpath(m.name): tar.extractfile(m).read().decode() for m in tar if m.isfile()}\n"
            f"assert found == {shipped!r}"
        ],
        touches=[archive],
    )


FAMILY = Family("archives", "medium", draft)
