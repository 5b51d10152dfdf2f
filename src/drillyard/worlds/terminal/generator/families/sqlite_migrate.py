from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    path, column = f"{rng.choice(kit.SERVICES)}.db", kit.pick(rng, "tier", "plan", "segment")
    (low, high), limit = rng.choice((("basic", "gold"), ("small", "large"))), rng.randint(3, 7) * 100
    spending = [limit, limit - 1, *(rng.randint(0, 999) for _ in range(6))]
    rows = [(n, name, spending[n]) for n, name in enumerate(rng.sample(kit.LOGINS, 8))]
    wanted = [(*row, high if row[2] >= limit else low) for row in rows]
    goal = kit.pick(rng, f"Migrate the SQLite database {path}.", f"The next release needs a schema change in {path}.")
    return Draft(
        instruction=f"{goal} Add a text column {column} to accounts, which is never null and defaults to '{low}'. "
        f"Accounts that have spent {limit} or more get '{high}'. Then raise the database's user_version by one.",
        files=kit.bystanders(rng),
        setup=kit.database(
            path,
            f"CREATE TABLE accounts (id INTEGER PRIMARY KEY, name, spent); PRAGMA user_version = {limit // 50};",
            accounts=rows,
        ),
        steps=[
            f"sqlite3 {path} .dbinfo",
            f"""sqlite3 {path} "ALTER TABLE accounts ADD {column} TEXT NOT NULL DEFAULT '{low}'; UPDATE accounts SET"""
            f""" {column} = '{high}' WHERE spent >= {limit}; PRAGMA user_version = {limit // 50 + 1}\"""",
        ],
        checks=[
            f"assert query({path!r}, 'SELECT * FROM accounts') == {wanted!r}",
            f"required, default = query({path!r}, 'PRAGMA table_info(accounts)')[3][3:5]\n"
            f"assert required and default[1:-1] == {low!r}",
            f"assert query({path!r}, 'PRAGMA user_version') == [({limit // 50 + 1},)]",
        ],
        touches=[path],
    )


FAMILY = Family("sqlite", "medium", draft)
