"""What a program of the grammar is made of. Each step says one thing three ways: in words, in shell and in Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any, Literal, NamedTuple

Kind = Literal["id", "word", "number", "day"]
Row = dict[str, Any]
_MAX_NAME = 30


class Unfit(Exception):
    """What was drawn does not fit the types or the data so far. Another draw may."""


class Code(NamedTuple):
    shell: str
    """A stage of a pipeline. Records pass between stages as lines of tab-separated values."""
    python: str
    """Statements that replace `rows`, and change no row in place. The expected result comes from these."""


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    given: bool = True
    """Whether it comes from the input, and so takes its values from a small pool that all inputs share."""
    signed: bool = False


@dataclass(frozen=True)
class Shape:
    """The type of what one step hands to the next."""

    columns: tuple[Column, ...] = ()
    key: tuple[str, ...] = ()
    """Columns whose values tell any two records apart."""
    ordered: bool = True
    """Whether the instruction so far settles the order of the records."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def place(self, name: str) -> int:
        return self.names.index(name) + 1

    def plus(self, name: str, kind: Kind, signed: bool = False) -> "Shape":
        if name in self.names or len(name) > _MAX_NAME:
            raise Unfit
        return replace(self, columns=(*self.columns, Column(name, kind, given=False, signed=signed)))


class Fact(NamedTuple):
    """A value that an instruction may leave to be found in the sandbox. `{}` stands for it in the step's words."""

    name: str
    value: object
    decoy: object
    """The value of one of the step's mistakes."""


@dataclass(frozen=True)
class Step:
    name: str
    words: str
    code: Code
    shape: Shape
    mistakes: Sequence[Code] = ()
    """What is typically written in its place. Each gives the same shape."""
    optional: bool = True
    """Whether leaving it out gives a program that runs, and so counts as a near miss."""
    fact: Fact | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    """Reference files that it reads, by their absolute paths."""
    harmless_unordered: bool = False
    """Whether its mistakes change only the order of the records, which later steps may forget."""
    follows_order: bool = False
    """Whether it reads the order of the records, as a running total does, and does not just pass it on."""
    rare_mistakes: Sequence[str] = ()
    """The Python of mistakes that few inputs show. A step joins without their showing; see `rare.py`."""
    leaves_ties: str | None = None
    """A column whose ties its words do not settle, because the inputs that it was drawn for have none."""

    def said(self) -> str:
        if not self.fact:
            return self.words
        return self.words.format(f"`{self.fact.value}`" if isinstance(self.fact.value, str) else self.fact.value)


@dataclass(frozen=True)
class Context:
    """What an operator draws from: the type so far, and the records of each input that will be graded."""

    rng: Random
    shape: Shape
    inputs: Sequence[Sequence[Any]]
    plain: bool = False
    """Whether every parameter must be one that examples can show."""

    @property
    def rows(self) -> Sequence[Any]:
        return self.inputs[0]

    def column(self, *kinds: Kind, but: Sequence[str] = (), given: bool = False, unsigned: bool = False) -> str:
        """The columns that steps have made are the likelier, so that steps build on each other."""
        fit = [
            column
            for column in self.shape.columns
            if column.kind in kinds and column.name not in but
            if (column.given or not given) and not (unsigned and column.signed)
        ]
        if not fit:
            raise Unfit
        return self.rng.choices(fit, [1 if column.given else 4 for column in fit])[0].name

    def grouping(self, but: Sequence[str] = ()) -> str:
        """A column of words that several records share."""
        name = self.column("word", but=but)
        self.require(1 < len(self.values(name)) < 0.7 * len(self.rows))
        return name

    def is_signed(self, name: str) -> bool:
        return self.shape.columns[self.shape.place(name) - 1].signed

    def at(self, name: str) -> str:
        """The column as awk names it."""
        return f"${self.shape.place(name)}"

    def values(self, name: str) -> list[Any]:
        return sorted({row[name] for row in self.rows})

    def near(self, name: str, low: float, high: float) -> Any:
        """A value that occurs, so that a mistake at the boundary shows. `low` and `high` are quantiles."""
        values = self.values(name)
        self.require(len(values) >= 3)
        return values[int(self.rng.uniform(low, high) * (len(values) - 1) + 0.5)]

    def say(self, *wordings: str) -> str:
        return self.rng.choice(wordings)

    def flip(self, chance: float = 0.5) -> bool:
        return self.rng.random() < chance

    def require(self, condition: object) -> None:
        if not condition:
            raise Unfit


def awk(program: str) -> str:
    return f"awk -F'\\t' -v OFS='\\t' '{program}'"


def of(name: str) -> str:
    """The column as Python names it."""
    return f'r["{name}"]'


def keeping(in_awk: str, in_python: str) -> Code:
    return Code(awk(in_awk), f"rows = [r for r in rows if {in_python}]")


def adding(name: str, in_awk: str, in_python: str) -> Code:
    return Code(awk(f"{{print $0, ({in_awk})}}"), f'rows = [r | {{"{name}": {in_python}}} for r in rows]')


def changing(at: str, name: str, in_awk: str, in_python: str) -> Code:
    return Code(awk(f"{{{at} = {in_awk}; print}}"), f'rows = [r | {{"{name}": {in_python}}} for r in rows]')


def walking(start: str, body: str) -> str:
    """Python that goes through the records in order. `body` appends to `kept`."""
    indented = "".join(f"    {line}\n" for line in body.splitlines())
    return f"kept = []\n{start}\nfor r in rows:\n{indented}rows = kept"


def listed(names: Sequence[object], joint: str = "and") -> str:
    *first, last = (f"`{name}`" for name in names)
    return f"{', '.join(first)} {joint} {last}" if first else last
