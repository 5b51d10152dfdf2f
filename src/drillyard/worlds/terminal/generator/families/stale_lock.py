from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family

DAEMON = """#!/bin/bash
cd "$(dirname "$0")"
if [ -e run/{0}.lock ]; then echo "already running as $(cat run/{0}.lock)" >&2; exit 1; fi
echo $$ > run/{0}.lock
while read -rt 1 <> <(:) || :; do :; done
"""


def draft(rng: Random) -> Draft:
    name, other = rng.sample(kit.SERVICES, 2)
    lock = f"run/{name}.lock"
    goal = kit.pick(
        rng,
        f"Since the machine crashed, ./{name}d.sh refuses to start.",
        f"./{name}d.sh claims to be running, but it is not.",
    )
    return Draft(
        instruction=f"{goal} Remove what blocks it, without editing it, and leave it running in the background.",
        files={f"{name}d.sh": DAEMON.format(name)}
        | {path: f"{rng.randint(3_000_000, 4_000_000)}\n" for path in (lock, f"run/{other}.lock")},
        steps=[f"cat {name}d.sh {lock}; ps ax", f"rm {lock}\n" + kit.background(f"./{name}d.sh", f"[ -s {lock} ]")],
        checks=[f"assert b'{name}d.sh' in Path('/proc', str(int(read({lock!r}))), 'cmdline').read_bytes()"],
        touches=[lock],
    )


FAMILY = Family("processes", "medium", draft)
