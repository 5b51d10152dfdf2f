from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    source, mirror = rng.choice((("site", "www"), ("master", "replica"), ("local", "remote")))
    own = kit.pick(rng, ".htaccess", ".mirror-id", ".keep")
    same, changed, added, removed, nested = words.names(rng, 5)
    current = words.filled(rng, [same, changed, added, f"sub/{nested}"])
    stale = {same: current[same]} | words.filled(rng, [changed, removed, own])
    goal = kit.pick(
        rng,
        f"Bring {mirror}/ in line with {source}/: the same files with the same content, and no others",
        f"{mirror}/ should be an exact copy of {source}/, but has drifted. Synchronise it, deleting what is extra",
    )
    return Draft(
        instruction=f"{goal}. The one exception is {mirror}/{own}, which must stay as it is.",
        files={f"{source}/{p}": t for p, t in current.items()} | {f"{mirror}/{p}": t for p, t in stale.items()},
        steps=[f"diff -rq {source} {mirror}", f"rm {mirror}/{removed} && cp -r {source}/. {mirror}/"],
        checks=[f"assert tree({mirror!r}) == {current | {own: stale[own]}!r}"],
        touches=[f"{mirror}/*"],
    )


FAMILY = Family("files", "medium", draft)
