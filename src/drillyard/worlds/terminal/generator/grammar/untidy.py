"""Ways in which the values of an input are untidy. Each brings the step that says what to make of them."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from drillyard.worlds.terminal.generator.grammar.ordering import keeping_one
from drillyard.worlds.terminal.generator.grammar.steps import Code, Row, Step, awk, changing, of
from drillyard.worlds.terminal.generator.grammar.topics import Topic

_OLD_NAMES = "legacy", "former", "pilot", "annex"


@dataclass(frozen=True)
class Untidiness:
    column: str
    spoil: Callable[[Random, list[Row]], list[Row]]
    step: Step


def _some(name: str, share: float, change: Callable[[Random, object], str]) -> Callable[[Random, list[Row]], list[Row]]:
    return lambda rng, rows: [row | {name: change(rng, row[name])} if rng.random() < share else row for row in rows]


def repeats(rng: Random, topic: Topic) -> Untidiness:
    name, last = topic.columns[0].name, rng.random() < 0.7

    def spoil(rng: Random, rows: list[Row]) -> list[Row]:
        rows = list(rows)
        for old, new in zip(rng.sample(rows, count := len(rows) // 6), topic.records(rng, count), strict=True):
            rows.insert(rng.randint(0, len(rows)), new | {name: old[name]})
        return rows

    words = (
        f"The same `{name}` may occur more than once. Keep only its {'last' if last else 'first'} record, where it is."
    )
    code, mistake = (keeping_one(topic.shape, [name], way) for way in (last, not last))
    return Untidiness(name, spoil, Step("repeats", words, code, topic.shape, [mistake], follows_order=True))


def capitals(rng: Random, topic: Topic) -> Untidiness:
    name = rng.choice(topic.named("word"))
    at = f"${topic.shape.place(name)}"
    words = f"Some `{name}` values have capital letters. Put them all in small letters."
    step = Step("capitals", words, changing(at, name, f"tolower({at})", f"{of(name)}.lower()"), topic.shape)
    return Untidiness(name, _some(name, 0.2, lambda rng, word: rng.choice((str.upper, str.title))(str(word))), step)


def old_name(rng: Random, topic: Topic) -> Untidiness:
    name = rng.choice(topic.named("word"))
    at, old, new = f"${topic.shape.place(name)}", rng.choice(_OLD_NAMES), rng.choice(topic.pools[name])
    code = changing(at, name, f'{at} == "{old}" ? "{new}" : {at}', f'"{new}" if {of(name)} == "{old}" else {of(name)}')
    step = Step("old-name", f"The `{name}` `{old}` is now called `{new}`. Rename it.", code, topic.shape)
    return Untidiness(name, _some(name, 0.1, lambda rng, word: old), step)


def missing(rng: Random, topic: Topic) -> Untidiness:
    name, mark = rng.choice(topic.named("number")), rng.choice(("n/a", "-", "?"))
    at, default = f"${topic.shape.place(name)}", rng.choice(topic.pools[name])
    skipping = Code(
        awk(f'{at} != "{mark}"'),
        f'rows = [r | {{"{name}": int({of(name)})}} for r in rows if {of(name)} != "{mark}"]',
    )

    def counting(value: object) -> Code:
        in_python = f'{value} if {of(name)} == "{mark}" else int({of(name)})'
        return changing(at, name, f'{at} == "{mark}" ? {value} : {at}', in_python)

    words, code, mistake = rng.choice(
        [
            ("Leave those records out.", skipping, counting(1)),
            (f"Take it to be {default}.", counting(default), skipping),
        ]
    )
    words = f"Where `{name}` is unknown, it is `{mark}`. {words}"
    step = Step("missing", words, code, topic.shape, [mistake], optional=False)
    return Untidiness(name, _some(name, 0.12, lambda rng, value: mark), step)


def thousands(rng: Random, topic: Topic) -> Untidiness:
    name = topic.named("number")[0]
    at, value = f"${topic.shape.place(name)}", f"str({of(name)})"

    def code(scale: int) -> Code:
        in_python = f'int(float({value}[:-1]) * {scale} + 0.5) if {value}.endswith("k") else int({of(name)})'
        return changing(at, name, f"{at} ~ /k$/ ? int({at} * {scale} + 0.5) : {at}", in_python)

    words = f"Some `{name}` values are given in thousands, as `1.25k` for 1250. Turn those into whole numbers."
    step = Step("thousands", words, code(1000), topic.shape, [code(1024)], optional=False)
    return Untidiness(name, _some(name, 0.2, lambda rng, value: f"{int(str(value)) / 1000:g}k"), step)


def slashed_days(rng: Random, topic: Topic) -> Untidiness:
    name, day_first = topic.named("day")[0], rng.random() < 0.5
    at = f"${topic.shape.place(name)}"

    def code(day_first: bool) -> Code:
        month, day = (2, 1) if day_first else (1, 2)
        in_awk = f'split({at}, p, "/") == 3 ? p[3] "-" p[{month}] "-" p[{day}] : {at}'
        return changing(at, name, in_awk, f're.sub(r"(..)/(..)/(....)", r"\\3-\\{month}-\\{day}", {of(name)})')

    def spoil(rng: Random, value: object) -> str:
        year, month, day = str(value).split("-")
        return f"{day}/{month}/{year}" if day_first else f"{month}/{day}/{year}"

    words = f"Some `{name}` values are written {'DD/MM' if day_first else 'MM/DD'}/YYYY. Rewrite those as YYYY-MM-DD."
    step = Step("slashed-days", words, code(day_first), topic.shape, [code(not day_first)], optional=False)
    return Untidiness(name, _some(name, 0.25, spoil), step)


_KINDS = repeats, capitals, old_name, missing, thousands, slashed_days


def draw(rng: Random, topic: Topic, count: int) -> list[Untidiness]:
    """Up to `count`, each of another column, in the order in which they are to be tidied."""
    drawn = [_KINDS[index](rng, topic) for index in sorted(rng.sample(range(len(_KINDS)), count))]
    return list({one.column: one for one in drawn}.values())
