"""Operators that gather records into groups, put them in order, or depend on their order."""

from dataclasses import replace

from drillyard.worlds.terminal.generator.grammar.steps import (
    Code,
    Column,
    Context,
    Fact,
    Shape,
    Step,
    awk,
    listed,
    of,
    walking,
)

# Its words; what awk does for each record and prints for each group; its Python; what it is mistaken for.
_SUMMARIES = {
    "total": ("the sum of their `{}`", "{a}[k] += {v}", "{a}[k]", "sum({})", "max"),
    "max": ("their largest `{}`", "if (n[k] == 1 || {v} > {a}[k]) {a}[k] = {v}", "{a}[k]", "max({})", "min"),
    "min": ("their smallest `{}`", "if (n[k] == 1 || {v} < {a}[k]) {a}[k] = {v}", "{a}[k]", "min({})", "max"),
    "mean": (
        "the mean of their `{}`, rounded down",
        "{a}[k] += {v}",
        "int({a}[k] / n[k])",
        "sum({}) // len(g)",
        "near",
    ),
    "near": (
        "",
        "{a}[k] += {v}",
        "int((2 * {a}[k] + n[k]) / (2 * n[k]))",
        "(2 * sum({}) + len(g)) // (2 * len(g))",
        "",
    ),
    "distinct": (
        "how many different `{}` they have",
        "if (!seen[k, {v}]++) {a}[k]++",
        "{a}[k]",
        "len(set({}))",
        "count",
    ),
    "count": ("how many they are", "", "n[k]", "len(g)", ""),
}


def group(c: Context) -> Step:
    keys = [c.grouping()]
    keys += [c.column("word", but=keys)] if len(c.rows) > 25 and c.flip(0.55) else []
    summaries: dict[str, tuple[str, str]] = {}
    for way in c.rng.sample(("total", "total", "max", "min", "mean", "distinct", "count"), c.rng.randint(1, 2)):
        if way == "count":
            summaries["count"] = way, keys[0]
        else:
            source = (
                c.column("word", "day", but=keys) if way == "distinct" else c.column("number", unsigned=way == "mean")
            )
            summaries[f"{way}_{source}"] = way, source

    def code(summaries: dict[str, tuple[str, str]]) -> Code:
        updates, prints, fields = [f"k = {' OFS '.join(map(c.at, keys))}", "n[k]++"], ["k"], []
        for (name, (way, source)), array in zip(summaries.items(), "ab", strict=False):
            _, update, result, python, _ = _SUMMARIES[way]
            updates += [update.format(a=array, v=c.at(source))] if update else []
            prints.append(result.format(a=array))
            fields.append(f'"{name}": ' + python.format(f"{of(source)} for r in g"))
        named = [f'"{key}": g[0]["{key}"]' for key in keys]
        return Code(
            awk(f"{{{'; '.join(updates)}}} END {{for (k in n) print {', '.join(prints)}}}"),
            f"groups = defaultdict(list)\nfor r in rows:\n    groups[{', '.join(map(of, keys))}].append(r)\n"
            f"rows = [{{{', '.join(named + fields)}}} for g in groups.values()]",
        )

    shape = Shape(tuple(_column(c, key) for key in keys), tuple(keys), ordered=False)
    for name, (way, source) in summaries.items():
        shape = shape.plus(name, "number", way in ("total", "max", "min") and c.is_signed(source))
    fields = " and ".join(f"`{name}` ({_SUMMARIES[way][0].format(of_)})" for name, (way, of_) in summaries.items())
    words = f"Replace the records that have the same {listed(keys)} by one record, "
    words += f"which keeps only {listed(keys)} and gains {fields}."
    mistakes = [
        code(summaries | {name: (other, source)})
        for name, (way, source) in summaries.items()
        if (other := _SUMMARIES[way][4])
    ]
    return Step("group", words, code(summaries), shape, mistakes)


def _has_ties(c: Context, column: Column) -> bool:
    return any(len({row[column.name] for row in rows}) < len(rows) for rows in c.inputs)


def _open_ties(c: Context, column: Column) -> str | None:
    return None if _has_ties(c, column) else column.name


def _sorting(c: Context, column: Column, down: bool) -> tuple[str, Code, list[Code], bool]:
    """Words, code and mistakes for a sort that settles every tie, and whether it falls back on the earlier order."""
    name, key, is_number = column.name, [one for one in c.shape.key if one != column.name], column.kind == "number"
    has_ties = _has_ties(c, column)
    stable = has_ties and c.shape.ordered and c.flip(0.4)

    def code(down: bool, numeric: bool = is_number, ties_reversed: bool = False) -> Code:
        at = c.shape.place(name)
        first = f"-k{at},{at}{'n' * numeric}{'r' * down}"
        value = of(name) if numeric == is_number else f"str({of(name)})"
        last = f"rows = sorted(rows, key=lambda r: {value}{', reverse=True' * down})"
        if stable or not has_ties:
            before = ("tac | ", "rows = rows[::-1]\n") if ties_reversed else ("", "")
            return Code(f"{before[0]}sort -s -t$'\\t' {first}", before[1] + last)
        more = " ".join(f"-k{at},{at}{'r' * ties_reversed}" for at in map(c.shape.place, key))
        ties = f"rows = sorted(rows, key=lambda r: [{', '.join(map(of, key))}]{', reverse=True' * ties_reversed})"
        return Code(f"sort -t$'\\t' {first} {more}", f"{ties}\n{last}")

    way = {"number": ("smallest", "largest"), "day": ("earliest", "latest")}.get(column.kind)
    words = f"by `{name}`, " + (
        f"{way[down]} first" if way else f"in {'descending' if down else 'ascending'} byte order"
    )
    if stable:
        words += "; ties stay in the order that they were in"
    elif has_ties:
        words += f"; ties go by {', then '.join(f'`{one}`' for one in key)}, in ascending byte order"
    elif key:
        words += "; ties may go either way"
    mistakes = [code(down, ties_reversed=True) if has_ties else code(not down)]
    if is_number and len({len(str(row[name])) for rows in c.inputs for row in rows}) > 1:
        mistakes.append(code(down, numeric=False))
    return words, code(down), mistakes, stable


def _column(c: Context, name: str) -> Column:
    return c.shape.columns[c.shape.place(name) - 1]


def sort(c: Context) -> Step:
    column = _column(c, c.column("number", "day") if c.flip(0.8) else c.column("word"))
    words, code, mistakes, stable = _sorting(c, column, c.flip())
    words = c.say(f"Sort the records {words}.", f"Order what is left {words}.")
    shape = replace(c.shape, ordered=True)
    return Step("sort", words, code, shape, mistakes, follows_order=stable, leaves_ties=_open_ties(c, column))


def top(c: Context) -> Step:
    """Over all the records, or within each group."""
    within = c.grouping() if c.flip(0.6) else None
    count = c.rng.randint(1, 4) if within else c.rng.randint(len(c.rows) // 3, 2 * len(c.rows) // 3) + 1
    column = _column(c, c.column("number"))
    words, sorted_, mistakes, stable = _sorting(c, column, c.flip(0.7))

    def code(first: Code, count: int) -> Code:
        if not within:
            return Code(f"{first.shell} | head -n {count}", f"{first.python}\nrows = rows[:{count}]")
        body = f"n[{of(within)}] += 1\nif n[{of(within)}] <= {count}:\n    kept.append(r)"
        shell = awk(f"++n[{c.at(within)}] <= {count}")
        return Code(f"{first.shell} | {shell}", f"{first.python}\n{walking('n = Counter()', body)}")

    words = f"Sort the records {words}. Then keep only the first {{}}"
    words += f" of each `{within}`, without changing that order." if within else "."
    return Step(
        "top-of-each" if within else "top",
        words,
        code(sorted_, count),
        replace(c.shape, ordered=True),
        [code(sorted_, count + 1), *(code(mistake, count) for mistake in mistakes)],
        fact=Fact(f"keep_per_{within}" if within else "keep", count, count + 1),
        follows_order=stable,
        leaves_ties=_open_ties(c, column),
    )


def first_or_last(c: Context) -> Step:
    c.require(c.shape.ordered)
    keys, last = [c.grouping()], c.flip()
    keys += [c.column("word", "day", but=keys)] if c.flip(0.7) else []
    words = (
        f"Of the records that have the same {listed(keys)}, keep only the {'last' if last else 'first'}, where it is."
    )
    code, mistake = (keeping_one(c.shape, keys, way) for way in (last, not last))
    return Step("first-or-last", words, code, c.shape, [mistake], follows_order=True)


def keeping_one(shape: Shape, keys: list[str], last: bool) -> Code:
    shell = awk(f"!seen[{', '.join(f'${shape.place(key)}' for key in keys)}]++")
    key = ", ".join(map(of, keys))
    python = (
        f"place = {{({key}): i for i, r in {'enumerate(rows)' if last else 'reversed(list(enumerate(rows)))'}}}\n"
        f"rows = [r for i, r in enumerate(rows) if place[{key}] == i]"
    )
    return Code(f"tac | {shell} | tac" if last else shell, python)


def running_total(c: Context) -> Step:
    c.require(c.shape.ordered)
    number, within = c.column("number"), c.grouping() if c.flip(0.7) else None
    name = f"running_{number}"

    def code(within: str | None, less: bool = False) -> Code:
        in_awk, in_python = (c.at(within), of(within)) if within else ('""', '""')
        total, own = f"total[{in_python}]", (f" - {c.at(number)}" * less, f" - {of(number)}" * less)
        return Code(
            awk(f"{{total[{in_awk}] += {c.at(number)}; print $0, total[{in_awk}]{own[0]}}}"),
            walking("total = Counter()", f'{total} += {of(number)}\nkept.append(r | {{"{name}": {total}{own[1]}}})'),
        )

    among = f"the earlier records with the same `{within}`" if within else "all the earlier records"
    words = f"Add the field `{name}`: the record's own `{number}` plus that of {among}."
    mistakes = [code(within, less=True), *([code(None)] if within else [])]
    shape = c.shape.plus(name, "number", c.is_signed(number))
    return Step("running-total", words, code(within), shape, mistakes, follows_order=True)


def change(c: Context) -> Step:
    c.require(c.shape.ordered)
    number, within = c.column("number"), c.grouping()
    name = f"{number}_change"

    def code(in_awk: str, in_python: str, from_zero: bool = False) -> Code:
        at, own = c.at(number), of(number)
        return Code(
            awk(f"{{k = {in_awk}; print $0, (k in last ? {at} - last[k] : {at if from_zero else 0}); last[k] = {at}}}"),
            walking(
                "last = {}",
                f'kept.append(r | {{"{name}": {own} - last.get({in_python}, {0 if from_zero else own})}})\n'
                f"last[{in_python}] = {own}",
            ),
        )

    words = (
        f"Add the field `{name}`: the record's `{number}` minus that of the nearest earlier record with the same "
        f"`{within}`, or 0 if there is none."
    )
    key = c.at(within), of(within)
    mistakes = code(*key, from_zero=True), code('""', '""')
    return Step("change", words, code(*key), c.shape.plus(name, "number", signed=True), mistakes, follows_order=True)


def new_high(c: Context) -> Step:
    c.require(c.shape.ordered)
    number, within, high = c.column("number"), c.grouping(), c.flip()

    def code(sign: str) -> Code:
        key, at = c.at(within), c.at(number)
        best = f"best[{of(within)}]"
        body = (
            f"if {of(within)} not in best or {of(number)} {sign} {best}:\n    {best} = {of(number)}\n    kept.append(r)"
        )
        return Code(
            awk(f"!({key} in best) || {at} {sign} best[{key}] {{best[{key}] = {at}; print}}"),
            walking("best = {}", body),
        )

    words = (
        f"Keep a record only if its `{number}` is strictly {'higher' if high else 'lower'} than that of every earlier "
        f"record with the same `{within}`. So the first of each `{within}` stays."
    )
    sign = ">" if high else "<"
    return Step("new-high", words, code(sign), c.shape, [code(f"{sign}=")], follows_order=True)


def budget(c: Context) -> Step:
    c.require(c.shape.ordered and not c.plain)
    number, within = c.column("number", unsigned=True), c.grouping()
    word = c.rng.choice(c.rows)[within]
    own = [row[number] for row in c.rows if row[within] == word]
    limit = sum(own[: max(1, 2 * len(own) // 3)])

    def code(limit: int, stops: bool = False) -> Code:
        spent, at, in_python = f"spent[{c.at(within)}]", c.at(number), f"spent[{of(within)}]"
        if stops:
            body = f"{in_python} += {of(number)}\nif {in_python} <= {limit}:\n    kept.append(r)"
            return Code(awk(f"({spent} += {at}) <= {limit}"), walking("spent = Counter()", body))
        body = f"if {in_python} + {of(number)} <= {limit}:\n    {in_python} += {of(number)}\n    kept.append(r)"
        return Code(awk(f"{spent} + {at} <= {limit} {{{spent} += {at}; print}}"), walking("spent = Counter()", body))

    words = (
        f"Each `{within}` has an allowance of {{}}. Go through the records in order. If a record's `{number}` is no "
        "more than what remains of its allowance, keep it and deduct that. Otherwise leave it out, and go on."
    )
    mistakes, fact = (code(limit, stops=True), code(limit - 1)), Fact(f"{within}_allowance", limit, limit - 1)
    return Step("allowance", words, code(limit), c.shape, mistakes, fact=fact, follows_order=True)


def switches(c: Context) -> Step:
    c.require(c.shape.ordered)
    within = c.grouping()
    state = c.column("word", but=[within])

    def code(in_awk: str, in_python: str) -> Code:
        body = f"if last.get({in_python}) != {of(state)}:\n    kept.append(r)\nlast[{in_python}] = {of(state)}"
        shell = awk(f"last[{in_awk}] != {c.at(state)} {{print}} {{last[{in_awk}] = {c.at(state)}}}")
        return Code(shell, walking("last = {}", body))

    words = f"Leave out a record if the nearest earlier record with the same `{within}` has the same `{state}` too."
    mistakes = code('""', '""'), keeping_one(c.shape, [within, state], last=False)
    return Step("switches", words, code(c.at(within), of(within)), c.shape, mistakes, follows_order=True)


OPERATORS = group, group, group, sort, top, top, first_or_last, running_total, change, new_high, budget, switches
