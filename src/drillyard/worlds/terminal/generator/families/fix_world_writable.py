from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    root, report = kit.pick(rng, "app", "webroot", "deploy"), kit.pick(rng, "changed.txt", "audit.txt")
    paths = [f"{root}/{kit.pick(rng, '', 'lib/', 'bin/')}{name}" for name in words.names(rng, 8)]
    given = ["666", "777", *rng.choices(("646", "662", "664", "640", "755", "775"), k=6)]
    modes = dict(zip(paths, given, strict=True))
    wanted = {path: f"{int(mode, 8) & ~2:o}" for path, mode in modes.items()}
    goal = kit.pick(
        rng,
        f"Some files under {root}/ are world-writable. Take that one permission away and keep their other bits",
        f"Remove write access for 'others' from all files below {root}/, without touching any other permission",
    )
    return Draft(
        instruction=f"{goal}. List the files that you changed in {report}, sorted, as paths like {root}/a/b.txt.",
        files=words.filled(rng, paths),
        setup=kit.text(f"chmod {mode} {path}" for path, mode in modes.items()),
        steps=[f"find {root} -type f -perm -o+w | sort > {report}", f"xargs chmod o-w < {report}"],
        checks=[
            f"assert {{path: mode(path) for path in {paths!r}}} == {wanted!r}",
            kit.holds(report, sorted(path for path in paths if modes[path] != wanted[path])),
        ],
        touches=[report],
    )


FAMILY = Family("permissions", "medium", draft)
