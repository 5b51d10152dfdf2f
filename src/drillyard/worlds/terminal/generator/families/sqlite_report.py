from collections import Counter
from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family

SCHEMA = """CREATE TABLE members (id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE loans (member_id INTEGER REFERENCES members, due TEXT, returned INTEGER);"""


def draft(rng: Random) -> Draft:
    path, report = f"{kit.pick(rng, 'library', 'rentals', 'toolshed')}.db", kit.pick(rng, "overdue.csv", "late.csv")
    members, days = list(enumerate(rng.sample(kit.LOGINS, 6), 1)), kit.days(rng, 28)
    loans = [(rng.randint(1, 6), day, int(n % 3 == 1)) for n, day in enumerate(days)]
    today = days[rng.randint(12, 20)]
    late = Counter(members[member - 1][1] for member, due, returned in loans if due < today and not returned)
    goal = kit.pick(rng, f"Using {path}, count", f"Query the SQLite database {path} for")
    sql = "SELECT name, count(*) FROM loans JOIN members ON id = member_id"
    sql += f" WHERE due < '{today}' AND NOT returned GROUP BY name ORDER BY 2 DESC, 1"
    return Draft(
        instruction=f"{goal} each member's loans that were due before {today} and are not returned. Write "
        f"`name,count` lines with no header to {report}: most first, then by name. Leave out members with none.",
        files=kit.bystanders(rng),
        setup=kit.database(path, SCHEMA, members=members, loans=loans),
        steps=[f"sqlite3 {path} .schema", f'sqlite3 -csv {path} "{sql}" > {report}'],
        checks=[
            kit.holds(report, (f"{name},{late[name]}" for name in sorted(late, key=lambda name: (-late[name], name)))),
            f"assert query({path!r}, 'SELECT * FROM loans') == {loans!r}",
        ],
        touches=[path, report],
    )


FAMILY = Family("sqlite", "medium", draft)
