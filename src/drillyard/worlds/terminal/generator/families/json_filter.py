import json
from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    tag, other = rng.sample(("prod", "staging", "edge", "batch"), 2)
    limit, report = rng.choice((70, 80, 90)), kit.pick(rng, "full-hosts.txt", "alerting.txt", "page.txt")
    cases = [(tag, limit + 3), (tag, 99), (tag, limit), (other, 98), (f"pre{tag}", 97), (tag, 12), (other, 30)]
    names = [f"{service}-{rng.randint(1, 30)}" for service in rng.sample(kit.SERVICES, len(cases))]
    hosts = [
        {"name": name, "tags": ["linux", label], "disks": [{"used_percent": n} for n in rng.sample((9, used), 2)]}
        for name, (label, used) in zip(names, cases, strict=True)
    ]
    goal = kit.pick(rng, "From fleet.json, list", "fleet.json describes our machines. Report")
    program = f'.hosts[] | select(any(.tags[]; . == "{tag}") and any(.disks[]; .used_percent > {limit})).name'
    return Draft(
        instruction=f"{goal} the hosts that have the tag {tag} and at least one disk more than {limit}% full. Put "
        f"their names in {report}, sorted, one a line.",
        files={"fleet.json": json.dumps({"hosts": rng.sample(hosts, len(hosts))}, indent=1)} | kit.bystanders(rng),
        steps=["head -n 20 fleet.json", f"jq -r '{program}' fleet.json | sort > {report}"],
        checks=[kit.holds(report, sorted(names[:2]))],
        touches=[report],
    )


FAMILY = Family("data", "medium", draft)
