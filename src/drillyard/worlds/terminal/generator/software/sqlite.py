"""A SQLite database that migrations build, with constraints, triggers and a view."""

from random import Random

from drillyard.worlds.terminal.generator.common import nouns
from drillyard.worlds.terminal.generator.software.setups import Check, Setup, edit, no_trial_data


def setup(rng: Random, folder: str) -> Setup:
    one, other = nouns(rng, 2)
    item, use = rng.choice((("products", "orders"), ("parts", "jobs"), ("books", "loans")))
    stock, price, taken = rng.randint(20, 90), rng.randint(3, 40), rng.randint(2, 9)
    files = {
        "README.md": f"""# The {item} database

`./migrate FILE` makes a database or brings it up to date. It applies each `migrations/N-*.sql` that the file has not
had, in the order of N. A migration that fails leaves no trace, and makes `migrate` fail.
Clients turn foreign keys on.

- No two {item} have the same name, whatever its case, and `stock` is never negative.
- A row in `{use}` has a `quantity` of at least 1, and takes that from its item's `stock`.
  Deleting the row gives it back.
- Deleting an item deletes its {use}.
- The view `takings` has each item's `name` and the `total` of quantity times price, which is 0 if it has no {use}.
""",
        "migrate": """#!/bin/bash
set -e
db=$1
for file in $(ls migrations | sort -n); do
    number=${file%%-*}
    if [ "$number" -gt "$(sqlite3 "$db" 'PRAGMA user_version')" ]; then
        { echo 'BEGIN;'; cat "migrations/$file"; echo "PRAGMA user_version = $number; COMMIT;"; } | sqlite3 -bail "$db"
    fi
done
""",
        f"migrations/1-{item}.sql": f"""CREATE TABLE {item} (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL COLLATE NOCASE UNIQUE,
    price INTEGER NOT NULL,
    stock INTEGER NOT NULL CHECK (stock >= 0)
);
""",
        f"migrations/2-{use}.sql": f"""CREATE TABLE {use} (
    id INTEGER PRIMARY KEY,
    item INTEGER NOT NULL REFERENCES {item} ON DELETE CASCADE,
    quantity INTEGER NOT NULL CHECK (quantity > 0)
);
""",
        "migrations/7-stock.sql": f"""CREATE TRIGGER take AFTER INSERT ON {use} BEGIN
    UPDATE {item} SET stock = stock - NEW.quantity WHERE id = NEW.item;
END;
CREATE TRIGGER give_back AFTER DELETE ON {use} BEGIN
    UPDATE {item} SET stock = stock + OLD.quantity WHERE id = OLD.item;
END;
""",
        "migrations/10-takings.sql": f"""CREATE INDEX by_item ON {use} (item);
CREATE VIEW takings AS
    SELECT name, coalesce(sum(quantity * price), 0) AS total
    FROM {item} LEFT JOIN {use} ON item = {item}.id
    GROUP BY {item}.id;
""",
    }
    start = "ask() { sqlite3 -cmd 'PRAGMA foreign_keys = ON' new.db \"$1\" || echo refused; }\nrm -f new.db"
    add, take, stocks = (
        f"INSERT INTO {item} (id, name, price, stock) VALUES",
        f"INSERT INTO {use} (item, quantity) VALUES",
        f"SELECT stock FROM {item} ORDER BY id",
    )
    checks = [
        no_trial_data(f"find . -type f -exec sqlite3 -readonly {{}} 'SELECT name FROM {item}' ';'"),
        Check(
            "migrate can be run again",
            f"{start}\nfor n in 1 2; do ./migrate new.db > /dev/null && echo ok; done",
            "ok ok",
        ),
        Check(
            "names are unique",
            f"ask \"{add} (5, '{one}', {price}, {stock}), (6, '{other}', 1, 4)\"\n"
            f"ask \"{add} (7, '{one.upper()}', 1, 1)\"",
            "refused",
        ),
        Check("stock is taken", f"ask '{take} (5, {taken}), (5, {taken}); {stocks}'", f"{stock - 2 * taken} 4"),
        Check(
            "takings has every item",
            "ask 'SELECT name, total FROM takings ORDER BY total'",
            f"{other}|0 {one}|{2 * taken * price}",
        ),
        Check(
            "quantities are bounded",
            f"ask '{take} (6, 0)'; ask '{take} (6, -1)'; ask '{take} (6, 5)'; ask '{take} (6, 4)'",
            "refused " * 3,
        ),
        Check(
            "the rules hold however a row is written",
            f"ask \"{add} (8, 'a', 1, -1)\"; ask 'UPDATE {item} SET stock = -1'; ask 'UPDATE {use} SET quantity = 0'\n"
            f"ask \"UPDATE {item} SET name = '{one.upper()}' WHERE id = 6\"",
            "refused " * 4,
        ),
        Check("stock is given back", f"ask 'DELETE FROM {use} WHERE item = 6; {stocks}'", f"{stock - 2 * taken} 4"),
        Check(
            "an item takes its rows with it", f"ask 'DELETE FROM {item} WHERE id = 5; SELECT count(*) FROM {use}'", "0"
        ),
        Check(
            "a failed migration leaves no trace",
            "echo 'INSERT INTO extra VALUES (1);' > migrations/100-more.sql\n"
            "printf 'CREATE TABLE extra (a);\\nSELECT nonsense;\\n' > migrations/90-extra.sql\n"
            "./migrate new.db > /dev/null || echo failed; ask 'SELECT * FROM extra'\n"
            "echo 'CREATE TABLE extra (a);' > migrations/90-extra.sql\n"
            "./migrate new.db > /dev/null; ask 'SELECT count(*) FROM extra'",
            "failed refused 1",
        ),
        Check(
            "migrations are applied in the order of N",
            "rm new.db; ./migrate new.db > /dev/null; ask 'SELECT count(*) FROM extra; SELECT count(*) FROM takings'",
            "1 0",
        ),
    ]
    first, second, third, fourth = (path for path in files if path.startswith("migrations/"))
    faults = [
        edit("order", "A new database cannot be made.", "migrate", "sort -n)", "sort)"),
        edit("again", "`migrate` fails on a database that is up to date.", "migrate", '" -gt "', '" -ge "'),
        edit("bail", "A faulty migration was half applied.", "migrate", "| sqlite3 -bail ", "| sqlite3 -batch "),
        edit("case", "The same item is listed twice.", first, "NULL COLLATE NOCASE UNIQUE", "NULL UNIQUE"),
        edit("last", "The last of an item cannot be taken.", first, "stock >= 0", "stock > 0"),
        edit("cascade", "An old item cannot be deleted.", second, "DELETE CASCADE", "UPDATE CASCADE"),
        edit("zero", f"There are {use} for nothing at all.", second, "quantity > 0", "quantity >= 0"),
        edit("wrong-row", "Stock figures drift.", third, "id = NEW.item", "id = NEW.id"),
        edit("one-back", f"Stock is too low after {use} are cancelled.", third, "stock + OLD.quantity", "stock + 1"),
        edit("join", "Some items are missing from the takings.", fourth, "LEFT JOIN", "INNER JOIN"),
        edit("null", "The takings have blank totals.", fourth, "price), 0)", "price), NULL)"),
        edit("distinct", "The takings are too low.", fourth, "sum(quantity", "sum(DISTINCT quantity"),
    ]
    return Setup("the database", files, faults, checks, "sed -i 's/^set -e$//' migrate; echo true >> migrate")
