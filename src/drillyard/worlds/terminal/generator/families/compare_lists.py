from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    people = rng.sample(kit.LOGINS, 14)
    leavers, joiners, both = people[:3], people[3:5], people[5:]
    report = kit.pick(rng, "revoke.txt", "orphans.txt", "to-disable.txt")
    employed = [kit.pick(rng, name, name.title(), name.upper()) for name in kit.shuffled(rng, both + joiners)]
    goal = kit.pick(
        rng,
        "accounts.txt lists who can log in and employees.txt who works here. Find the accounts with no employee",
        "We are offboarding. Work out which names are in accounts.txt but not in employees.txt",
    )
    return Draft(
        instruction=f"{goal}, and write them to {report}, sorted, one a line. Case does not matter in the comparison, "
        "and lines that start with # are comments.",
        files={
            "accounts.txt": kit.text(["# exported nightly", *kit.shuffled(rng, both + leavers)]),
            "employees.txt": kit.text([*employed, f"# {leavers[0]} has left"]),
        },
        steps=["head *.txt", f"grep -v '^#' accounts.txt | grep -vixFf employees.txt | sort > {report}"],
        checks=[kit.holds(report, sorted(leavers))],
        touches=[report],
    )


FAMILY = Family("text", "medium", draft)
