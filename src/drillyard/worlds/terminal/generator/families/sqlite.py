"""Families in which a SQLite database is queried or changed."""

from collections import Counter
from random import Random

from drillyard.worlds.terminal.generator import common
from drillyard.worlds.terminal.generator.common import pick
from drillyard.worlds.terminal.generator.family import Draft, family

SCHEMA = """CREATE TABLE members (id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE loans (member_id INTEGER REFERENCES members, due TEXT, returned INTEGER);"""


@family("sqlite", "medium")
def sqlite_deduplicate(rng: Random) -> Draft:
    path, people = f"{pick(rng, 'crm', 'newsletter', 'signups')}.db", rng.sample(common.LOGINS, 5)
    logins = common.shuffled(rng, people + [name.title() for name in rng.sample(people, 3)])
    contacts = [(n, f"{login}@example.org") for n, login in enumerate(logins, 1)]
    oldest = {email.lower(): n for n, email in reversed(contacts)}
    notes = [(n, common.phrase(rng)) for n, _ in contacts]
    goal = pick(rng, f"Some people are in the contacts table of {path} twice", f"{path} has duplicate contacts")
    firsts = "SELECT min(id) FROM contacts GROUP BY lower(email)"
    twin = "SELECT min(b.id) FROM contacts a JOIN contacts b ON lower(a.email) = lower(b.email) WHERE a.id = contact_id"
    return Draft(
        instruction=f"{goal}, with the e-mail address in another case. Keep each person's row with the lowest id and "
        "delete the others. No note may be lost: move it to the row that stays.",
        files=common.bystanders(rng),
        setup=common.database(
            path,
            "CREATE TABLE contacts (id INTEGER PRIMARY KEY, email); CREATE TABLE notes (contact_id, body);",
            contacts=contacts,
            notes=notes,
        ),
        steps=[
            f"sqlite3 {path} .dump",
            f"sqlite3 {path} 'UPDATE notes SET contact_id = ({twin})'",
            f"sqlite3 {path} 'DELETE FROM contacts WHERE id NOT IN ({firsts})'",
        ],
        checks=[
            f"assert schema({path!r}) == {{'contacts': ['email', 'id*'], 'notes': ['body', 'contact_id']}}",
            f"assert query({path!r}, 'SELECT id, email FROM contacts ORDER BY id') == "
            f"{[contact for contact in contacts if contact[0] in oldest.values()]!r}",
            f"assert sorted(query({path!r}, 'SELECT * FROM notes')) == "
            f"{sorted((oldest[contacts[n - 1][1].lower()], body) for n, body in notes)!r}",
        ],
        touches=[path],
        carried=[path],
    )


@family("sqlite", "medium")
def sqlite_import(rng: Random) -> Draft:
    path, sheet = f"{pick(rng, 'shop', 'stock', 'pricing')}.db", f"prices-{common.days(rng, 1)[0]}.csv"
    names = common.nouns(rng, 8)
    old = {name: (rng.randint(100, 999), rng.randint(1, 50)) for name in names[:6]}
    new = {name: rng.randint(1000, 1999) for name in common.shuffled(rng, names[3:])}
    wanted = old | {name: (price, old.get(name, (0, 0))[1]) for name, price in new.items()}
    goal = pick(rng, f"Load {sheet} into the items table of {path}.", f"Apply the price list {sheet} to {path}.")
    upsert = "INSERT INTO items SELECT name, cents, 0 FROM new WHERE 1 ON CONFLICT DO UPDATE SET cents = excluded.cents"
    return Draft(
        instruction=f"{goal} Known items get the new price and keep their stock. New ones start with a stock of 0. "
        "Leave no other table behind.",
        files={sheet: common.table([("cents", "name"), *((price, name) for name, price in new.items())])},
        setup=common.database(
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
            f"assert schema({path!r}) == {{'items': ['cents', 'name*', 'stock']}}",
        ],
        touches=[path],
        carried=[path],
    )


@family("sqlite", "medium")
def sqlite_migrate(rng: Random) -> Draft:
    path, column = f"{rng.choice(common.SERVICES)}.db", pick(rng, "tier", "plan", "segment")
    (low, high), limit = rng.choice((("basic", "gold"), ("small", "large"))), rng.randint(3, 7) * 100
    spending = [limit, limit - 1, *(rng.randint(0, 999) for _ in range(6))]
    rows = [(n, name, spending[n]) for n, name in enumerate(rng.sample(common.LOGINS, 8))]
    wanted = [(*row, high if row[2] >= limit else low) for row in rows]
    goal = pick(rng, f"Migrate the SQLite database {path}.", f"The next release needs a schema change in {path}.")
    return Draft(
        instruction=f"{goal} Add a text column {column} to accounts, which is never null and defaults to '{low}'. "
        f"Accounts that have spent {limit} or more get '{high}'. Then raise the database's user_version by one.",
        files=common.bystanders(rng),
        setup=common.database(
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
            f"assert schema({path!r}) == {{'accounts': {sorted(['id*', 'name', 'spent', column])!r}}}",
            f"assert query({path!r}, 'SELECT id, name, spent, {column} FROM accounts ORDER BY id') == {wanted!r}",
            f"types = {{row[1].lower(): row[2] for row in query({path!r}, 'PRAGMA table_info(accounts)')}}\n"
            f"assert re.search('(?i)TEXT|CHAR|CLOB', types[{column!r}])",
            f"assert query({path!r}, 'INSERT INTO accounts (spent) VALUES (0) RETURNING {column}') == [({low!r},)]",
            f"assert not query({path!r}, 'INSERT OR IGNORE INTO accounts ({column}) VALUES (NULL) RETURNING id')",
            f"assert query({path!r}, 'PRAGMA user_version') == [({limit // 50 + 1},)]",
        ],
        touches=[path],
        carried=[path],
    )


@family("sqlite", "medium")
def sqlite_report(rng: Random) -> Draft:
    path = f"{pick(rng, 'library', 'rentals', 'toolshed')}.db"
    report = pick(rng, "overdue.csv", "late.csv")
    members, days = list(enumerate(rng.sample(common.LOGINS, 6), 1)), common.days(rng, 28)
    loans = [(rng.randint(1, 6), day, int(n % 3 == 1)) for n, day in enumerate(days)]
    today = days[rng.randint(12, 20)]
    late = Counter(members[member - 1][1] for member, due, returned in loans if due < today and not returned)
    goal = pick(rng, f"Using {path}, count", f"Query the SQLite database {path} for")
    sql = "SELECT name, count(*) FROM loans JOIN members ON id = member_id"
    sql += f" WHERE due < '{today}' AND NOT returned GROUP BY name ORDER BY 2 DESC, 1"
    return Draft(
        instruction=f"{goal} each member's loans that were due before {today} and are not returned. Write "
        f"`name,count` lines with no header to {report}: most first, then by name. Leave out members with none.",
        files=common.bystanders(rng),
        setup=common.database(path, SCHEMA, members=members, loans=loans),
        steps=[f"sqlite3 {path} .schema", f'sqlite3 -csv {path} "{sql}" > {report}'],
        checks=[
            common.holds_csv(report, sorted(late.items(), key=lambda row: (-row[1], row[0]))),
            f"assert schema({path!r}) == {{'members': ['id*', 'name'], 'loans': ['due', 'member_id', 'returned']}}",
            f"assert query({path!r}, 'SELECT * FROM members') == {members!r}",
            f"assert query({path!r}, 'SELECT * FROM loans') == {loans!r}",
        ],
        touches=[path, report],
        carried=[path],
    )
