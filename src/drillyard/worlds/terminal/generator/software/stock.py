"""The rules of the SQLite set-up in Python, which say what drawn statements must do to its database."""

import shlex
from dataclasses import dataclass, field
from random import Random

from drillyard.worlds.terminal.generator.common import nouns
from drillyard.worlds.terminal.generator.software.checks import Check

_RUN = """import sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.execute("PRAGMA foreign_keys = ON")
for statement in sys.stdin:
    try:
        for row in db.execute(statement):
            print(*(repr(int(v) if isinstance(v, float) and v.is_integer() else v) for v in row))
    except sqlite3.Error:
        print("refused")"""
DEFINING_ASK = f'ask() {{ printf \'%s\\n\' "${{@:2}}" | python3 -IS -c {shlex.quote(_RUN)} "$1"; }}'
"""Bash for `ask FILE STATEMENT...`, which prints each row, or `refused`."""
_NUMBERS = 1, 1, 2, 2, 3, 7, 40, 101, 5000, 3_000_000_000
_ROUNDS = 8


@dataclass
class _Item:
    price: int
    stock: int
    quantities: list[int] = field(default_factory=list)


class _Ledger:
    """Each method notes a statement, and what it must print."""

    def __init__(self, item: str, use: str) -> None:
        self.item, self.use = item, use
        self.items: dict[str, _Item] = {}
        self.statements: list[str] = []
        self.prints: list[str] = []

    def tries(self, statement: str, allowed: bool) -> bool:
        self.statements.append(statement)
        self.prints += [] if allowed else ["refused"]
        return allowed

    def id_of(self, name: str) -> str:
        return f"(SELECT id FROM {self.item} WHERE name = '{name}')"

    def add(self, name: str, price: int, stock: int) -> None:
        allowed = stock >= 0 and name.lower() not in map(str.lower, self.items)
        if self.tries(f"INSERT INTO {self.item} (name, price, stock) VALUES ('{name}', {price}, {stock})", allowed):
            self.items[name] = _Item(price, stock)

    def take(self, name: str, *quantities: int) -> None:
        rows, one = ", ".join(f"({self.id_of(name)}, {quantity})" for quantity in quantities), self.items[name]
        allowed = min(quantities) >= 1 and sum(quantities) <= one.stock
        if self.tries(f"INSERT INTO {self.use} (item, quantity) VALUES {rows}", allowed):
            one.stock -= sum(quantities)
            one.quantities += quantities

    def give_back(self, name: str) -> None:
        if (one := self.items[name]).quantities:
            first = f"(SELECT min(id) FROM {self.use} WHERE item = {self.id_of(name)})"
            self.tries(f"DELETE FROM {self.use} WHERE id = {first}", True)
            one.stock += one.quantities.pop(0)

    def change(self, name: str, price: int, stock: int) -> None:
        if self.tries(f"UPDATE {self.item} SET price = {price}, stock = {stock} WHERE name = '{name}'", stock >= 0):
            self.items[name].price, self.items[name].stock = price, stock

    def delete(self, name: str) -> None:
        self.tries(f"DELETE FROM {self.item} WHERE name = '{name}'", True)
        del self.items[name]

    def look(self) -> None:
        item, use, listed = self.item, self.use, sorted(self.items.items())
        self.statements += [
            f"SELECT name, price, stock FROM {item} ORDER BY name",
            f"SELECT name, quantity, typeof(item) FROM {use} LEFT JOIN {item} ON item = {item}.id ORDER BY 1, 2",
            "SELECT name, total FROM takings ORDER BY name",
        ]
        self.prints += [f"{name!r} {one.price} {one.stock}" for name, one in listed]
        self.prints += [f"{name!r} {quantity} 'integer'" for name, one in listed for quantity in sorted(one.quantities)]
        self.prints += [f"{name!r} {one.price * sum(one.quantities)}" for name, one in listed]


def drawn_statements(rng: Random, item: str, use: str, file: str) -> Check:
    """Each round adds an item, and tries every rule on both sides of its limit."""
    ledger = _Ledger(item, use)
    for name in nouns(rng, _ROUNDS):
        price, quantity = rng.choice(_NUMBERS[:-1]), rng.choice(_NUMBERS)
        ledger.add(name, price, -1)
        ledger.add(name, price, 2 * quantity + 3)
        ledger.add(rng.choice((name, name.upper(), name.title())), price + 1, 1)
        ledger.add(f"{name}2", price, 0)
        for quantities in ((0,), (-1,), (1,), (1, 0), (quantity, quantity), (3,), (2,), (1,)):
            ledger.take(name, *quantities)
        for other in rng.sample(list(ledger.items), 2):
            ledger.give_back(other)
        ledger.change(rng.choice(list(ledger.items)), rng.choice(_NUMBERS[:-1]), rng.choice((-1, 0, 9)))
        ledger.look()
    for name in rng.sample(list(ledger.items), _ROUNDS):
        ledger.delete(name)
    ledger.look()
    command = f"ask {file} {shlex.join(ledger.statements)}"
    return Check("drawn statements have the effects that the rules give", command, " ".join(ledger.prints))
