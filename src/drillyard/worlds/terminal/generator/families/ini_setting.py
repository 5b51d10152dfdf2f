from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    path, sections = f"{kit.nouns(rng, 1)[0]}.ini", rng.sample(kit.SERVICES, 4)
    key, target, value = kit.pick(rng, "timeout", "workers", "pool_size"), rng.choice(sections), rng.randint(100, 900)
    old = {section: rng.randint(1, 9) for section in sections}

    def text(values: dict[str, int]) -> str:
        return "\n".join(f"[{name}]\n; {key} = 1\n{key} = {n}\nmax_{key} = 999\n" for name, n in values.items())

    wanted = text(old | {target: value}).replace(" ", "").strip()
    goal = kit.pick(
        rng,
        f"In {path}, set {key} to {value} for the section [{target}] only.",
        f"The {target} section of {path} needs {key} = {value}.",
    )
    return Draft(
        instruction=f"{goal} Keep the comments and every other line as they are.",
        files={path: text(old)} | kit.bystanders(rng),
        steps=[f"cat {path}", f"sed -i '/^\\[{target}]/,/^$/ s/^{key} = .*/{key} = {value}/' {path}"],
        checks=[f"assert read({path!r}).replace(' ', '').strip() == {wanted!r}"],
        touches=[path],
    )


FAMILY = Family("configuration", "medium", draft)
