from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    group, names = rng.choice((("city", kit.CITIES), ("seller", tuple(kit.LOGINS)), ("service", kit.SERVICES)))
    keys, void = rng.sample(names, 4), kit.pick(rng, "refunded", "cancelled", "void")
    header = kit.shuffled(rng, ("day", group, "amount", "state"))
    rows = [
        {"day": day, group: keys[n % 4], "amount": str(rng.randint(5, 900)), "state": void if n % 5 == 4 else "paid"}
        for n, day in enumerate(kit.days(rng, rng.randint(18, 30)))
    ]
    totals = {k: sum(int(r["amount"]) for r in rows if r[group] == k and r["state"] == "paid") for k in sorted(keys)}
    key, amount, state = (header.index(name) + 1 for name in (group, "amount", "state"))
    report = kit.pick(rng, "totals.csv", "revenue.csv", f"by-{group}.csv")
    goal = kit.pick(rng, f"Sum the amounts in sales.csv for each {group}", f"I need revenue by {group} from sales.csv")
    add = f"""awk -F, '${state} == "paid" {{t[${key}] += ${amount}}} END {{for (k in t) print k "," t[k]}}' sales.csv"""
    return Draft(
        instruction=f"{goal}, leaving out {void} sales. Save it as {report}, with the header `{group},total` and the "
        f"rows sorted by {group}.",
        files={"sales.csv": kit.table([header, *([row[name] for name in header] for row in rows)])},
        steps=["head -n 6 sales.csv", f"(echo {group},total; {add} | sort) > {report}"],
        checks=[kit.holds(report, [f"{group},total", *(f"{name},{total}" for name, total in totals.items())])],
        touches=[report],
    )


FAMILY = Family("data", "medium", draft)
