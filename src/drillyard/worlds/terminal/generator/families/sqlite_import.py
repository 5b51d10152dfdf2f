from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    path, sheet = f"{kit.pick(rng, 'shop', 'stock', 'pricing')}.db", f"prices-{kit.days(rng, 1)[0]}.csv"
    names = kit.nouns(rng, 8)
    old = {name: (rng.randint(100, 999), rng.randint(1, 50)) for name in names[:6]}
    new = {name: rng.randint(1000, 1999) for name in kit.shuffled(rng, names[3:])}
    wanted = old | {name: (price, old.get(name, (0, 0))[1]) for name, price in new.items()}
    goal = kit.pick(rng, f"Load {sheet} into the items table of {path}.", f"Apply the price list {sheet} to {path}.")
    upsert = "INSERT INTO items SELECT name, cents, 0 FROM new WHERE 1 ON CONFLICT DO UPDATE SET cents = excluded.cents"
    return Draft(
        instruction=f"{goal} Known items get the new price and keep their stock. New ones start with a stock of 0. "
        "Leave no other table behind.",
        files={sheet: kit.table([("cents", "name"), *((price, name) for name, price in new.items())])},
        setup=kit.database(
            path,
            "CREATE TABLE items (name TEXT PRIMARY KEY, cents INTEGER, stock INTEGER);",
            items=[(name, *values) for name, values in old.items()],
        ),
        steps=[
            f"sqlite3 {path} .schema; head -n 3 {sheet}",
            f"sqlite3 {path} '.import --csv {sheet} new' '{upsert}' 'DROP TABLE new'",
        ],
        checks=[
            f"assert sorted(query({path!r}, 'SELECT * FROM items')) == {sorted((n, *v) for n, v in wanted.items())!r}",
            f"""assert query({path!r}, "SELECT name FROM sqlite_master WHERE type = 'table'") == [('items',)]""",
        ],
        touches=[path],
    )


FAMILY = Family("sqlite", "medium", draft)
