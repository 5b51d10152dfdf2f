"""A SQLite database that migrations build, with constraints, triggers and a view."""

import shlex
from copy import copy
from random import Random

from drillyard.worlds.terminal.generator.common import nouns
from drillyard.worlds.terminal.generator.software.checks import Check, each, no_trial_data
from drillyard.worlds.terminal.generator.software.setups import Setup, edit
from drillyard.worlds.terminal.generator.software.stock import DEFINING_ASK, drawn_statements


def setup(rng: Random, folder: str) -> Setup:
    one, other = nouns(rng, 2)
    item, use = rng.choice((("products", "orders"), ("parts", "jobs"), ("books", "loans")))
    stock, price, taken = rng.randint(20, 90), rng.randint(3, 40), rng.randint(2, 9)
    files = {
        "README.md": f"""# The {item} database

`./migrate FILE` makes a database or brings it up to date, and keeps its rows. It applies each `migrations/N-*.sql`
whose N is above the file's `user_version`, in the order of N, and sets `user_version` to N. A migration that fails
leaves no trace, and makes `migrate` stop and fail. A faulty migration may be corrected where it stands.

The migrations make two empty tables, `{item} (id, name, price, stock)` and `{use} (id, item, quantity)`.
`name` is text, the rest are integers, and none is NULL. Each `id` is the primary key, and `item` is indexed.
Clients turn foreign keys on. A statement that would break a rule fails.

- No two {item} have the same name, whatever its case, and `stock` is never negative.
- A row in `{use}` belongs to an item that exists, and has a `quantity` of at least 1. Adding the row takes that from
  the item's `stock`, and deleting it gives it back.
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
    first, second, third, fourth = (path for path in files if path.startswith("migrations/"))
    add, take = f"INSERT INTO {item} (id, name, price, stock) VALUES", f"INSERT INTO {use} (id, item, quantity) VALUES"
    rows = f"{add} (5, '{one}', {price}, {stock}), (6, '{other}', 1, 4)"
    broken = [
        *(f"{add} ({values})" for values in ("5, 'a', 1, 1", "7, NULL, 1, 1", "7, 'a', NULL, 1", "7, 'a', 1, NULL")),
        *(f"{take} ({values})" for values in ("1, 5, 1", "2, NULL, 1", "2, 5, NULL", "2, 7, 1")),
        *(f"UPDATE {item} SET {change} WHERE id = 6" for change in ("stock = -1", f"name = '{one.upper()}'")),
        *(f"UPDATE {use} SET {change}" for change in ("quantity = 0", "quantity = NULL", "item = NULL", "item = 7")),
    ]
    # How a database was made that has had the migrations up to each number.
    started = f"{files[first]}{files[second]}{rows}; {take} (1, 5, 1);"
    later = {2: "", 7: files[third], 10: files[third] + files[fourth]}
    older = [f"{started}{rest}PRAGMA user_version = {number};" for number, rest in later.items()]
    totals = f"{price} 3" if one < other else f"3 {price}"
    tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    indexed = f"pragma_index_list('{use}') list, pragma_index_info(list.name) one WHERE one.name = 'item' AND NOT seqno"

    def ask(file: str, *statements: str) -> str:
        return f"ask {file} {shlex.join(statements)}"

    checks = [
        no_trial_data(
            f"find . -type f -exec grep -qa '^SQLite format 3' {{}} ';' -exec sqlite3 -readonly {{}} .dump ';' |\n"
            f"grep -E '^INSERT INTO .?({item}|{use})\\b'\n"
            f'{{ for file in $(ls migrations | sort -n | grep "[.]sql$"); do cat migrations/$file; echo ";"; done\n'
            f'echo "{tables}; SELECT * FROM {item};"; }} | sqlite3 | grep -vxE "wal|memory|[0-9]+"',
            *(item, use),
        ),
        Check(
            "migrate can be run again",
            f'{DEFINING_ASK}\nhere=$(mktemp -dp "$PWD"); new=$here/new.db\n'
            "last=$(ls migrations | grep '[.]sql$' | sort -n | tail -n 1); last=$((10#${last%%-*}))\n"
            'for file in $new $new "$here/a b"; do ./migrate "$file" > /dev/null && echo ok; done\n'
            "ask $new 'PRAGMA user_version' | grep -cx $last",
            "ok ok ok 1",
        ),
        drawn_statements(copy(rng), item, use, '"$here/a b"'),
        Check("item is indexed", ask("$new", f"SELECT count(*) > 0 FROM {indexed}"), "1"),
        Check(
            "the rules hold however a row is written",
            ask("$new", rows, f"{take} (1, 5, {taken})", *broken),
            "refused " * len(broken),
        ),
        Check(
            "no name is special",
            "for name in $(cat migrations/* | new_words | tr A-Z a-z | sort -u); do\n"
            f"""    adding="{add} (NULL, 'NAME', 1, 1)"\n"""
            f"""    ask $new BEGIN 'DELETE FROM {item}' "${{adding/NAME/$name}}" "${{adding/NAME/${{name^^}}}}" """
            "'SELECT count(*) FROM takings' | xargs\n"
            "done | grep -vx 'refused 1'",
            "",
        ),
        each(
            "an older database is brought up to date, and keeps its rows",
            'old=$here/old.db; rm -f $old*; sqlite3 $old "$it"; ./migrate $old > /dev/null && echo ok\n'
            + ask("$old", f"{take} (2, 6, 3)", f"SELECT * FROM {item}", "SELECT total FROM takings ORDER BY name"),
            dict.fromkeys(older, f"ok 5 '{one}' {price} {stock} 6 '{other}' 1 1 {totals}"),
        ),
        # As text, the second of these numbers comes before the first.
        each(
            "a failed migration leaves no trace, and stops migrate",
            "early=9$last late=10$last; echo 'INSERT INTO extra VALUES (1);' > migrations/$late-a-2.sql\n"
            'echo "CREATE TABLE later (a);" > migrations/11$last-a.sql\n'
            f'printf "CREATE TABLE extra (a);\\nDELETE FROM {use};\\n$it;\\nSELECT 1;\\n" > migrations/$early-z.sql\n'
            "./migrate $new > /dev/null || echo failed; ask $new 'PRAGMA user_version' | grep -vx $last\n"
            + ask("$new", "SELECT * FROM extra", "SELECT * FROM later", f"SELECT quantity FROM {use}"),
            dict.fromkeys(
                ("SELECT nonsense", "NONSENSE", f"UPDATE {item} SET stock = -1"), f"failed refused refused {taken}"
            ),
        ),
        Check(
            "each migration is applied once, in the order of N",
            "echo 'CREATE TABLE extra (a);' > migrations/$early-z.sql\n"
            "for file in $new $new $here/fresh.db; do ./migrate $file > /dev/null\n"
            f"ask $file 'SELECT count(*) FROM extra' 'SELECT count(*) FROM {use}'; done",
            "1 1 1 1 1 0",
        ),
    ]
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
