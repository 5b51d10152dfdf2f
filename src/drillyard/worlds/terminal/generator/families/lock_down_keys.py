from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    folder, private = kit.pick(rng, "keys", "certs", "tls"), kit.pick(rng, "600", "400")
    names = [f"{folder}/{service}.pem" for service in rng.sample(kit.SERVICES, 6)]
    secret = set(rng.sample(names, rng.randint(2, 4)))
    kinds = {name: "PRIVATE KEY" if name in secret else "CERTIFICATE" for name in names}
    modes = {name: private if name in secret else "644" for name in names} | {folder: "750"}
    goal = kit.pick(
        rng,
        f"An audit found private keys in {folder}/ that anyone can read.",
        f"{folder}/ mixes certificates and private keys, and the names do not say which is which.",
    )
    return Draft(
        instruction=f"{goal} Give each private key the mode {private} and the folder itself 750. Certificates keep "
        "their mode.",
        files={name: f"-----BEGIN {k}-----\n{kit.token(rng, 48)}\n-----END {k}-----\n" for name, k in kinds.items()},
        steps=[f"head -n 1 {folder}/*", f"chmod {private} $(grep -l PRIVATE {folder}/*) && chmod 750 {folder}"],
        checks=[f"assert {{path: mode(path) for path in {list(modes)!r}}} == {modes!r}"],
    )


FAMILY = Family("permissions", "medium", draft)
