from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    folder = f"team-{kit.nouns(rng, 1)[0]}"
    group, gid = rng.choice((("staff", 50), ("users", 100), ("backup", 34), ("www-data", 33)))
    paths = [f"{folder}/{where}{name}" for where, name in zip(("", "", "old/"), words.names(rng, 3), strict=True)]
    wanted = dict.fromkeys(paths, ("660", gid)) | dict.fromkeys((folder, f"{folder}/old"), ("2770", gid))
    goal = kit.pick(rng, f"Share {folder}/ with the group {group}.", f"The group {group} is taking over {folder}/.")
    return Draft(
        instruction=f"{goal} It and all that is in it must belong to that group. Owner and group can read and write "
        "every file and enter every folder, no file is executable, and others have no access. What is created in any "
        "of the folders later must inherit the group.",
        files=words.filled(rng, paths) | kit.bystanders(rng),
        steps=[
            f"chgrp -R {group} {folder}",
            f"find {folder} -type d -exec chmod 2770 {{}} + -o -exec chmod 660 {{}} +",
        ],
        checks=[f"assert {{path: (mode(path), os.stat(path).st_gid) for path in {list(wanted)!r}}} == {wanted!r}"],
    )


FAMILY = Family("permissions", "medium", draft)
