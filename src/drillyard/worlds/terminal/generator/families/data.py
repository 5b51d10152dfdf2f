"""Families in which CSV and JSON are converted, joined or filtered."""

import csv
import io
import json
from random import Random

from drillyard.worlds.terminal.generator import common
from drillyard.worlds.terminal.generator.common import pick
from drillyard.worlds.terminal.generator.family import Draft, family

CONVERT = """python3 - <<'EOF'
import csv, json
rows = [{{**r, "stock": int(r["stock"]), "note": r["note"] or None}} for r in csv.DictReader(open("{0}.csv"))]
json.dump(rows, open("{0}.json", "w"), indent=1)
EOF"""


@family("data", "medium")
def csv_join(rng: Random) -> Draft:
    customers = dict(zip(rng.sample(range(100, 999), 6), rng.sample(common.LOGINS, 6), strict=True))
    buyers = [*rng.choices(list(customers), k=8), 1000 + rng.randrange(99)]
    orders = [(n, buyer, rng.randint(5, 400)) for n, buyer in enumerate(rng.sample(buyers, 9), rng.randint(1, 500))]
    absent, report = pick(rng, "unknown", "n/a", "deleted"), pick(rng, "invoices.csv", "joined.csv")
    goal = pick(rng, "Join orders.csv with customers.csv", "Look up each buyer of orders.csv in customers.csv")
    program = f'NR == FNR {{n[$2] = $1; next}} FNR > 1 {{print $1 "," ($2 in n ? n[$2] : "{absent}") "," $3}}'
    return Draft(
        instruction=f"{goal} and write {report}, with the header `order,name,amount` and the orders in their present "
        f"sequence. Where a customer is not on file, the name is {absent}.",
        files={
            "customers.csv": common.table([("name", "id"), *((name, key) for key, name in customers.items())]),
            "orders.csv": common.table([("order", "customer_id", "amount"), *orders]),
        },
        steps=["head -n 3 *.csv", f"(echo order,name,amount; awk -F, '{program}' customers.csv orders.csv) > {report}"],
        checks=[
            common.holds_csv(
                report, [("order", "name", "amount"), *((n, customers.get(c, absent), a) for n, c, a in orders)]
            )
        ],
        touches=[report],
    )


@family("data", "medium")
def csv_to_json(rng: Random) -> Draft:
    name = pick(rng, "inventory", "catalogue", "products", "warehouse")
    notes = common.shuffled(
        rng, ["", 'the "large" one', f"{rng.choice(common.CITIES)}, shelf 4", common.phrase(rng), ""]
    )
    rows = [{"sku": f"00{rng.randint(100, 999)}", "stock": rng.randint(0, 90), "note": note or None} for note in notes]
    sheet = io.StringIO()
    csv.writer(sheet, lineterminator="\n").writerows([list(rows[0]), *(row.values() for row in rows)])
    goal = pick(rng, f"Convert {name}.csv to {name}.json", f"Our importer needs {name}.csv as {name}.json")
    return Draft(
        instruction=f"{goal}: an array with one object for each row, in order, keyed by the column names. The stock "
        "is a number, an empty note is null, and all else is a string.",
        files={f"{name}.csv": sheet.getvalue()} | common.bystanders(rng),
        steps=[f"cat {name}.csv", CONVERT.format(name)],
        checks=[common.holds_json(f"{name}.json", rows)],
        touches=[f"{name}.json"],
    )


@family("data", "medium")
def csv_totals(rng: Random) -> Draft:
    group, names = rng.choice((("city", common.CITIES), ("seller", tuple(common.LOGINS)), ("service", common.SERVICES)))
    keys, void = rng.sample(names, 4), pick(rng, "refunded", "cancelled", "void")
    header = common.shuffled(rng, ("day", group, "amount", "state"))
    rows = [
        {"day": day, group: keys[n % 4], "amount": str(rng.randint(5, 900)), "state": void if n % 5 == 4 else "paid"}
        for n, day in enumerate(common.days(rng, rng.randint(18, 30)))
    ]
    totals = {k: sum(int(r["amount"]) for r in rows if r[group] == k and r["state"] == "paid") for k in sorted(keys)}
    key, amount, state = (header.index(name) + 1 for name in (group, "amount", "state"))
    report = pick(rng, "totals.csv", "revenue.csv", f"by-{group}.csv")
    goal = pick(rng, f"Sum the amounts in sales.csv for each {group}", f"I need revenue by {group} from sales.csv")
    add = f"""awk -F, '${state} == "paid" {{t[${key}] += ${amount}}} END {{for (k in t) print k "," t[k]}}' sales.csv"""
    return Draft(
        instruction=f"{goal}, leaving out {void} sales. Save it as {report}, with the header `{group},total` and the "
        f"rows sorted by {group}.",
        files={"sales.csv": common.table([header, *([row[name] for name in header] for row in rows)])},
        steps=["head -n 6 sales.csv", f"(echo {group},total; {add} | sort) > {report}"],
        checks=[common.holds_csv(report, [(group, "total"), *totals.items()])],
        touches=[report],
    )


@family("data", "medium")
def json_filter(rng: Random) -> Draft:
    tag, other = rng.sample(("prod", "staging", "edge", "batch"), 2)
    limit, report = rng.choice((70, 80, 90)), pick(rng, "full-hosts.txt", "alerting.txt", "page.txt")
    cases = [(tag, limit + 3), (tag, 99), (tag, limit), (other, 98), (f"pre{tag}", 97), (tag, 12), (other, 30)]
    names = [f"{service}-{rng.randint(1, 30)}" for service in rng.sample(common.SERVICES, len(cases))]
    hosts = [
        {"name": name, "tags": ["linux", label], "disks": [{"used_percent": n} for n in rng.sample((9, used), 2)]}
        for name, (label, used) in zip(names, cases, strict=True)
    ]
    goal = pick(rng, "From fleet.json, list", "fleet.json describes our machines. Report")
    program = f'.hosts[] | select(any(.tags[]; . == "{tag}") and any(.disks[]; .used_percent > {limit})).name'
    return Draft(
        instruction=f"{goal} the hosts that have the tag {tag} and at least one disk more than {limit}% full. Put "
        f"their names in {report}, sorted, one a line.",
        files={"fleet.json": json.dumps({"hosts": rng.sample(hosts, len(hosts))}, indent=1)} | common.bystanders(rng),
        steps=["head -n 20 fleet.json", f"jq -r '{program}' fleet.json | sort > {report}"],
        checks=[common.holds(report, sorted(names[:2]))],
        touches=[report],
    )


@family("data", "medium")
def json_overrides(rng: Random) -> Draft:
    stage, other = rng.sample(("production", "staging", "preview", "canary"), 2)
    flags, port = common.nouns(rng, 3), rng.randint(5000, 6000)

    def settings(host: str, pool: int, on: bool, regions: list[str]) -> dict[str, object]:
        features = {flags[0]: on, flags[1]: True, flags[2]: False}
        return {"database": {"host": host, "port": port, "pool": pool}, "features": features, "regions": regions}

    pool, regions = rng.randint(10, 60), rng.sample(common.CITIES, 3)
    override = {
        "database": {"host": f"db.{stage}", "pool": pool},
        "features": {flags[0]: False},
        "regions": regions[2:],
    }
    goal = pick(rng, f"Build effective.json for {stage}:", f"Work out what {stage} runs with, in effective.json:")
    return Draft(
        instruction=f"{goal} defaults.json with that stage's file from overrides/ laid over it. Objects are merged at "
        "every depth; any other value, an array too, is replaced.",
        files={
            "defaults.json": json.dumps(settings("localhost", 2, True, regions[:2]), indent=2),
            f"overrides/{stage}.json": json.dumps(override, indent=2),
            f"overrides/{other}.json": json.dumps({"database": {"host": f"db.{other}"}}),
        },
        steps=[f"jq -s '.[0] * .[1]' defaults.json overrides/{stage}.json > effective.json"],
        checks=[common.holds_json("effective.json", settings(f"db.{stage}", pool, False, regions[2:]))],
        touches=["effective.json"],
    )
