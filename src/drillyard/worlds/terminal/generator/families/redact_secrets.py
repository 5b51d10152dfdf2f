from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    source, target = f"{rng.choice(kit.SERVICES)}-debug.log", kit.pick(rng, "shareable.log", "for-vendor.log")
    mask, keys = kit.pick(rng, "REDACTED", "***", "[hidden]"), rng.sample(("token", "password", "secret", "apikey"), 2)
    raw, clean = [], []
    for number, time in enumerate(kit.times(rng, 12)):
        fields = [*rng.sample(("trace", "session", f"{keys[0]}_id"), 2), *keys[: number % 3]]
        values = {field: kit.token(rng, rng.randint(6, 14)) for field in kit.shuffled(rng, fields)}
        raw.append(" ".join([time, *(f"{field}={value}" for field, value in values.items())]))
        clean.append(" ".join([time, *(f"{f}={mask if f in keys else value}" for f, value in values.items())]))
    goal = kit.pick(rng, f"I have to send {source} to a vendor.", f"{source} holds credentials, but support needs it.")
    return Draft(
        instruction=f"{goal} Make a copy, {target}, in which the value of each {keys[0]} and {keys[1]} field is "
        f"replaced by {mask}. Fields with any other name keep their values.",
        files={source: kit.text(raw)} | kit.bystanders(rng),
        steps=[f"head -n 4 {source}", f"sed -E 's/ ({keys[0]}|{keys[1]})=[^ ]+/ \\1={mask}/g' {source} > {target}"],
        checks=[kit.holds(target, clean)],
        touches=[target],
    )


FAMILY = Family("text", "medium", draft)
