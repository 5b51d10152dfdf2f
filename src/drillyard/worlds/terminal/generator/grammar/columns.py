"""Operators that give each record a new or a changed field."""

from drillyard.worlds.terminal.generator.grammar.steps import (
    Code,
    Context,
    Fact,
    Step,
    adding,
    awk,
    changing,
    keeping,
    of,
)

_BANDS = ("low", "mid", "high"), ("small", "regular", "large"), ("green", "amber", "red")
_LOOKUPS = {
    "owner": ("ines", "kai", "noor", "omar"),
    "zone": ("blue", "gold", "jade", "ruby"),
    "desk": ("alpha", "bravo", "delta", "echo"),
}
_MAX_FACTOR = 100_000


def arithmetic(c: Context) -> Step:
    one = c.column("number", unsigned=True)
    other = c.column("number", but=[one], unsigned=True)
    c.require(max(c.values(one)[-1], c.values(other)[-1]) < _MAX_FACTOR)
    factor = c.rng.randint(2, 5)
    name, words, formula, mistake = c.rng.choice(
        [
            ("product", f"`{one}` times `{other}`", "{0} * {1}", "{0} + {1}"),
            (
                "score",
                f"`{one}` plus {factor} times `{other}`",
                f"{{0}} + {factor} * {{1}}",
                f"({{0}} + {{1}}) * {factor}",
            ),
            ("balance", f"`{one}` minus `{other}`, which may be negative", "{0} - {1}", "{1} - {0}"),
        ]
    )

    def code(formula: str) -> Code:
        return adding(name, formula.format(c.at(one), c.at(other)), formula.format(of(one), of(other)))

    words = c.say(f"Give each record a `{name}`: {words}.", f"Add the field `{name}`, which is {words}.")
    return Step("arithmetic", words, code(formula), c.shape.plus(name, "number", name == "balance"), [code(mistake)])


def _halves_to_even(name: str, quotient: str) -> str:
    """What Python's `round` and awk's `%.0f` do in place of rounding halves up."""
    return adding(name, "", f"round({quotient})").python


def blocks(c: Context) -> Step:
    number = c.column("number", unsigned=True)
    c.require(c.near(number, 0.5, 0.5) > 40)
    size, name = c.rng.choice((8, 10, 12, 16, 20)), f"{number}_blocks"
    extras = {"down": 0, "up": size - 1, "to the nearest whole number, halves up": size // 2}
    way = c.say(*extras)

    def code(extra: int) -> Code:
        return adding(name, f"int(({c.at(number)} + {extra}) / {size})", f"({of(number)} + {extra}) // {size}")

    words = f"Add the field `{name}`: `{number}` divided by {size}, rounded {way}."
    mistakes = [code(extra) for other, extra in extras.items() if other != way]
    rare = [] if way in ("down", "up") else [_halves_to_even(name, f"{of(number)} / {size}")]
    return Step("rounding", words, code(extras[way]), c.shape.plus(name, "number"), mistakes, rare_mistakes=rare)


def band(c: Context) -> Step:
    number, labels = c.column("number", given=c.plain), c.rng.choice(_BANDS)
    low, high, name = c.near(number, 0.25, 0.4), c.near(number, 0.6, 0.8), f"{number}_band"
    c.require(low < high)

    def code(first: str, second: str) -> Code:
        at, (a, b, d) = c.at(number), labels
        return adding(
            name,
            f'{at} {first} {low} ? "{a}" : {at} {second} {high} ? "{b}" : "{d}"',
            f'"{a}" if {of(number)} {first} {low} else "{b}" if {of(number)} {second} {high} else "{d}"',
        )

    words = (
        f"Add the field `{name}`: `{labels[0]}` if `{number}` is below {low}, `{labels[2]}` if it is above {high}, "
        f"and otherwise `{labels[1]}`."
    )
    return Step("band", words, code("<", "<="), c.shape.plus(name, "word"), (code("<=", "<="), code("<", "<")))


def calendar(c: Context) -> Step:
    day = c.column("day")
    if c.flip():
        words = f"Add the field `month`: the year and month of `{day}`, as in `2021-09`."
        code, wrong = (adding("month", f"substr({c.at(day)}, 1, {n})", f"{of(day)}[:{n}]") for n in (7, 6))
        return Step("month", words, code, c.shape.plus("month", "word"), [wrong])

    def weekday(names: str) -> Code:
        moment = f'mktime(gensub("-", " ", "g", {c.at(day)}) " 12 0 0")'
        return adding(
            "weekday",
            f'substr("{names}", 3 * strftime("%u", {moment}) - 2, 3)',
            f'"{names}"[3 * datetime.date.fromisoformat({of(day)}).weekday() :][:3]',
        )

    words = f"Add the field `weekday`: the day of the week of `{day}`, from `mon` to `sun` in three small letters."
    shape = c.shape.plus("weekday", "word")
    return Step("weekday", words, weekday("montuewedthufrisatsun"), shape, [weekday("sunmontuewedthufrisat")])


def cap(c: Context) -> Step:
    name = c.column("number")
    limit = c.near(name, 0.6, 0.8) + c.rng.randint(0, 3)

    def code(limit: int) -> Code:
        at = c.at(name)
        return changing(at, name, f"{at} > {limit} ? {limit} : {at}", f"min({of(name)}, {limit})")

    words = c.say(f"Where `{name}` is above {{}}, lower it to that.", f"Cap each `{name}` at {{}}.")
    dropping = keeping(f"{c.at(name)} <= {limit}", f"{of(name)} <= {limit}")
    fact = Fact(f"{name}_cap", limit, limit + 5)
    return Step("cap", words, code(limit), c.shape, (dropping, code(limit + 5)), fact=fact)


def lookup(c: Context) -> Step:
    key, name = c.column("word"), c.say(*_LOOKUPS)
    c.require(len(values := c.values(key)) >= 4)
    known = c.rng.sample(values, len(values) - 1)
    entries = [(value, c.rng.choice(_LOOKUPS[name])) for value in known]
    entries += [(value, c.rng.choice([new for new in _LOOKUPS[name] if new != old])) for value, old in entries[:2]]
    path = f"/work/reference/{name}-by-{key}.tsv"

    def code(first: bool = False, inner: bool = False) -> Code:
        at = c.at(key)
        store = "if (!($1 in to)) to[$1] = $2" if first else "to[$1] = $2"
        use = f"{at} in to {{print $0, to[{at}]}}" if inner else f'{{print $0, ({at} in to ? to[{at}] : "none")}}'
        only = f" if {of(key)} in to" if inner else ""
        return Code(
            awk(f"NR == FNR {{{store}; next}} {use}") + f" {path} -",
            f'to = dict(line.split("\\t") for line in reference("{path}").splitlines(){"[::-1]" if first else ""})\n'
            f'rows = [r | {{"{name}": to.get({of(key)}, "none")}} for r in rows{only}]',
        )

    words = (
        f"Add the field `{name}`, by looking `{key}` up in {path}. Where that file lists a value twice, the later "
        "line holds. A value that it does not list gets `none`."
    )
    files = {path: "".join(f"{value}\t{to}\n" for value, to in entries)}
    return Step("lookup", words, code(), c.shape.plus(name, "word"), (code(first=True), code(inner=True)), files=files)


def rate(c: Context) -> Step:
    day, number = c.column("day"), c.column("number", unsigned=True)
    c.require(40 < c.near(number, 0.5, 0.5) < _MAX_FACTOR)
    starts = sorted({"2000-01-01", c.near(day, 0.2, 0.4), c.near(day, 0.6, 0.8)})
    percents, name = c.rng.sample(range(45, 150, 5), len(starts)), f"adjusted_{number}"
    path = f"/work/reference/{number}-rates.tsv"

    def in_force(sign: str) -> str:
        return f"[int(p) for start, p in rates if start {sign} {of(day)}][-1]"

    read = f'rates = [line.split("\\t") for line in reference("{path}").splitlines()]\n'

    def code(sign: str, half: int) -> Code:
        find = f"for (i = 1; i <= n; i++) if (from[i] {sign} {c.at(day)}) p = percent[i]"
        return Code(
            awk(
                f"NR == FNR {{from[++n] = $1; percent[n] = $2; next}} "
                f"{{{find}; print $0, int(({c.at(number)} * p + {half}) / 100)}}"
            )
            + f" {path} -",
            f"{read}percents = [{in_force(sign)} for r in rows]\n"
            f'rows = [r | {{"{name}": ({of(number)} * p + {half}) // 100}} for r, p in zip(rows, percents)]',
        )

    words = (
        f"Each line of {path} has a day and the percentage that is in force from that day on. Add the field "
        f"`{name}`: `{number}` times the percentage in force on the record's `{day}`, divided by 100 and rounded to "
        "the nearest whole number, halves up."
    )
    files = {path: "".join(f"{start}\t{percent}\n" for start, percent in zip(starts, percents, strict=True))}
    shape, mistakes = c.shape.plus(name, "number"), (code("<", 50), code("<=", 0))
    rare = [read + _halves_to_even(name, f"{of(number)} * {in_force('<=')} / 100")]
    return Step("rate", words, code("<=", 50), shape, mistakes, files=files, rare_mistakes=rare)


def share(c: Context) -> Step:
    number, group = c.column("number", unsigned=True), c.grouping() if c.flip(0.6) else None
    name = f"{number}_share"
    in_awk, in_python = (c.at(group), of(group)) if group else ('""', '""')
    total = f"total[{in_python}]"
    add_up = f"total = Counter()\nfor r in rows:\n    {total} += {of(number)}\n"

    def code(half: int) -> Code:
        gather = f"{{row[NR] = $0; key[NR] = {in_awk}; sum[{in_awk}] += value[NR] = {c.at(number)}}}"
        percent = f"int((200 * value[i] + {half} * sum[key[i]]) / (2 * sum[key[i]]))"
        return Code(
            awk(f"{gather} END {{for (i = 1; i <= NR; i++) print row[i], {percent}}}"),
            add_up
            + f'rows = [r | {{"{name}": (200 * {of(number)} + {half} * {total}) // (2 * {total})}} for r in rows]',
        )

    among = f"the records with the same `{group}`" if group else "all the records"
    words = (
        f"Add the field `{name}`: `{number}` as a percentage of the total `{number}` of {among}, rounded to the "
        "nearest whole number, halves up."
    )
    rare = [add_up + _halves_to_even(name, f"100 * {of(number)} / {total}")]
    return Step("share", words, code(1), c.shape.plus(name, "number"), [code(0)], rare_mistakes=rare)


def rank(c: Context) -> Step:
    number, dense = c.column("number"), c.flip()
    name = f"{number}_rank"

    def code(dense: bool) -> Code:
        count = f"r = 1; for (v in n) if (v + 0 > value[i]) r += {1 if dense else 'n[v]'}"
        values = f"{{{of(number)} for r in rows}}" if dense else f"[{of(number)} for r in rows]"
        return Code(
            awk(
                f"{{row[NR] = $0; n[value[NR] = {c.at(number)} + 0]++}} "
                f"END {{for (i = 1; i <= NR; i++) {{{count}; print row[i], r}}}}"
            ),
            f"values = sorted({values}, reverse=True)\n"
            f'rows = [r | {{"{name}": 1 + values.index({of(number)})}} for r in rows]',
        )

    words = (
        f"Add the field `{name}`, which is 1 for the largest `{number}`. Equal values share a rank, and the next "
        f"value's rank {'follows on, as in 1, 2, 2, 3' if dense else 'skips, as in 1, 2, 2, 4'}."
    )
    return Step("rank", words, code(dense), c.shape.plus(name, "number"), [code(not dense)])


OPERATORS = arithmetic, blocks, band, calendar, cap, lookup, rate, share, rank
