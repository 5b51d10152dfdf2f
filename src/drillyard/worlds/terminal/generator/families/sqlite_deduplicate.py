from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    path, people = f"{kit.pick(rng, 'crm', 'newsletter', 'signups')}.db", rng.sample(kit.LOGINS, 5)
    logins = kit.shuffled(rng, people + [name.title() for name in rng.sample(people, 3)])
    contacts = [(n, f"{login}@example.org") for n, login in enumerate(logins, 1)]
    oldest = {email.lower(): n for n, email in reversed(contacts)}
    notes = [(n, kit.phrase(rng)) for n, _ in contacts]
    goal = kit.pick(rng, f"Some people are in the contacts table of {path} twice", f"{path} has duplicate contacts")
    firsts = "SELECT min(id) FROM contacts GROUP BY lower(email)"
    twin = "SELECT min(b.id) FROM contacts a JOIN contacts b ON lower(a.email) = lower(b.email) WHERE a.id = contact_id"
    return Draft(
        instruction=f"{goal}, with the e-mail address in another case. Keep each person's row with the lowest id and "
        "delete the others. No note may be lost: move it to the row that stays.",
        files=kit.bystanders(rng),
        setup=kit.database(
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
            f"assert query({path!r}, 'SELECT * FROM contacts') == {[c for c in contacts if c[0] in oldest.values()]!r}",
            f"assert sorted(query({path!r}, 'SELECT * FROM notes')) == "
            f"{sorted((oldest[contacts[n - 1][1].lower()], body) for n, body in notes)!r}",
        ],
        touches=[path],
    )


FAMILY = Family("sqlite", "medium", draft)
