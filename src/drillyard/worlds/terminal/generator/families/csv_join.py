from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    customers = dict(zip(rng.sample(range(100, 999), 6), rng.sample(kit.LOGINS, 6), strict=True))
    buyers = [*rng.choices(list(customers), k=8), 1000 + rng.randrange(99)]
    orders = [(n, buyer, rng.randint(5, 400)) for n, buyer in enumerate(rng.sample(buyers, 9), rng.randint(1, 500))]
    absent, report = kit.pick(rng, "unknown", "n/a", "deleted"), kit.pick(rng, "invoices.csv", "joined.csv")
    goal = kit.pick(rng, "Join orders.csv with customers.csv", "Look up each buyer of orders.csv in customers.csv")
    program = f'NR == FNR {{n[$2] = $1; next}} FNR > 1 {{print $1 "," ($2 in n ? n[$2] : "{absent}") "," $3}}'
    return Draft(
        instruction=f"{goal} and write {report}, with the header `order,name,amount` and the orders in their present "
        f"sequence. Where a customer is not on file, the name is {absent}.",
        files={
            "customers.csv": kit.table([("name", "id"), *((name, key) for key, name in customers.items())]),
            "orders.csv": kit.table([("order", "customer_id", "amount"), *orders]),
        },
        steps=["head -n 3 *.csv", f"(echo order,name,amount; awk -F, '{program}' customers.csv orders.csv) > {report}"],
        checks=[
            kit.holds(report, ["order,name,amount", *(f"{n},{customers.get(c, absent)},{a}" for n, c, a in orders)])
        ],
        touches=[report],
    )


FAMILY = Family("data", "medium", draft)
