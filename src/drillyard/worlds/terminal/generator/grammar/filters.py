"""Operators that choose among the records."""

from drillyard.worlds.terminal.generator.grammar.steps import Code, Context, Fact, Step, awk, keeping, listed, of

_COMPARISONS = {">=": "at least", ">": "more than", "<=": "at most", "<": "less than"}
_OFF_BY_ONE = {">=": ">", ">": ">=", "<=": "<", "<": "<="}


def threshold(c: Context) -> Step:
    name, sign = c.column("number", given=c.plain), c.say(*_COMPARISONS)
    limit = c.near(name, *((0.15, 0.4) if ">" in sign else (0.6, 0.85)))
    values = c.values(name)
    other = values[values.index(limit) + (1 if ">" in sign else -1)]

    def code(sign: str, limit: int) -> Code:
        return keeping(f"{c.at(name)} {sign} {limit}", f"{of(name)} {sign} {limit}")

    words = c.say(
        f"Keep the records whose `{name}` is {_COMPARISONS[sign]} {{}}.",
        f"A record stays only if its `{name}` is {_COMPARISONS[sign]} {{}}.",
    )
    fact = Fact(f"{name}_{'floor' if '>' in sign else 'ceiling'}", limit, other)
    mistakes = code(_OFF_BY_ONE[sign], limit), code(sign, other)
    return Step("threshold", words, code(sign, limit), c.shape, mistakes, fact=fact)


def period(c: Context) -> Step:
    name = c.column("day")
    first, last, closed = c.near(name, 0.05, 0.25), c.near(name, 0.75, 0.95), c.flip()

    def code(low: str, high: str) -> Code:
        at = c.at(name)
        return keeping(f'"{first}" {low} {at} && {at} {high} "{last}"', f'"{first}" {low} {of(name)} {high} "{last}"')

    end = "<=" if closed else "<"
    ending = f"to {last}, both days included" if closed else f"up to but not including {last}"
    words = c.say(
        f"Keep the records whose `{name}` is from {first} {ending}.",
        f"A record stays only if its `{name}` lies from {first} {ending}.",
    )
    return Step("period", words, code("<=", end), c.shape, (code("<", end), code("<=", _OFF_BY_ONE[end])))


def exclude(c: Context) -> Step:
    name = c.column("word", given=c.plain)
    c.require(len(c.values(name)) >= 3)
    word, other = c.rng.sample(c.values(name), 2)

    def code(word: str) -> Code:
        return keeping(f'{c.at(name)} != "{word}"', f'{of(name)} != "{word}"')

    words = c.say(
        f"Leave out the records whose `{name}` is {{}}.", f"Discard each record that has {{}} as its `{name}`."
    )
    return Step("exclude", words, code(word), c.shape, [code(other)], fact=Fact(f"excluded_{name}", word, other))


def one_of(c: Context) -> Step:
    name = c.column("word", given=c.plain)
    c.require(len(values := c.values(name)) >= 4)
    chosen = sorted(c.rng.sample(values, min(4, len(values) - 2)))

    def code(chosen: list[str]) -> Code:
        return keeping(f"{c.at(name)} ~ /^({'|'.join(chosen)})$/", f"{of(name)} in {chosen}")

    words = f"Keep the records whose `{name}` is {listed(chosen, 'or')}."
    return Step("one-of", words, code(chosen), c.shape, [code(chosen[:-1])])


def unless(c: Context) -> Step:
    name, number = c.column("word", given=c.plain), c.column("number", given=c.plain)
    example = c.rng.choice(c.rows)
    word, limit = example[name], example[number]

    def code(sign: str, joint: str = "or") -> Code:
        return keeping(
            f'{c.at(name)} != "{word}" {"||" if joint == "or" else "&&"} {c.at(number)} {sign} {limit}',
            f'{of(name)} != "{word}" {joint} {of(number)} {sign} {limit}',
        )

    words = c.say(
        f"Leave out the records whose `{name}` is `{word}`, unless their `{number}` is at least {limit}.",
        f"Discard a record if its `{name}` is `{word}` and its `{number}` is below {limit}.",
    )
    return Step("unless", words, code(">="), c.shape, (code(">"), code(">=", "and")))


def blocklist(c: Context) -> Step:
    name = c.column("word", "id")
    c.require(len(values := c.values(name)) >= 4 and not any(" " in value for value in values))
    retired, *blocked = c.rng.sample(values, max(2, len(values) // 4))
    path = f"/work/reference/blocked-{name}.txt"
    lines = [f"{value}{c.say('', '', '  # since the last audit')}" for value in blocked] + [f"#{retired}", ""]
    text = "# One to a line\n" + "".join(f"{line}\n" for line in c.rng.sample(lines, len(lines)))

    def code(comment: str) -> Code:
        skip = f'{{sub(/{comment}/, ""); split($0, w, " "); no[w[1]]; next}}'
        return Code(
            awk(f"NR == FNR {skip} !({c.at(name)} in no)") + f" {path} -",
            f'lines = [re.sub("{comment}", "", line).split() for line in reference("{path}").splitlines()]\n'
            f"blocked = {{words[0] for words in lines if words}}\n"
            f"rows = [r for r in rows if {of(name)} not in blocked]",
        )

    words = f"Leave out the records whose `{name}` is listed in {path}, where `#` starts a comment."
    return Step("blocklist", words, code("#.*"), c.shape, [code("#")], files={path: text})


def frequent(c: Context) -> Step:
    name = c.grouping()
    counts = sorted({sum(row[name] == value for row in c.rows) for value in c.values(name)})
    c.require(len(counts) >= 2 and not c.plain)
    least = counts[min(c.rng.randint(1, 2), len(counts) - 1)]

    def code(least: int) -> Code:
        gather = f"{{row[NR] = $0; key[NR] = {c.at(name)}; n[{c.at(name)}]++}}"
        return Code(
            awk(f"{gather} END {{for (i = 1; i <= NR; i++) if (n[key[i]] >= {least}) print row[i]}}"),
            f"n = Counter({of(name)} for r in rows)\nrows = [r for r in rows if n[{of(name)}] >= {least}]",
        )

    words = f"Keep a record only if at least {{}} of the records, itself included, have its `{name}`."
    fact = Fact(f"min_per_{name}", least, least + 1)
    return Step("frequent", words, code(least), c.shape, [code(least + 1)], fact=fact)


def above_mean(c: Context) -> Step:
    name, number, above = c.grouping(), c.column("number"), c.flip()
    sign = ">=" if above else "<="

    def code(in_awk: str, in_python: str) -> Code:
        gather = f"{{row[NR] = $0; k = key[NR] = {in_awk}; sum[k] += value[NR] = {c.at(number)}; n[k]++}}"
        test = f"value[i] * n[key[i]] {sign} sum[key[i]]"
        return Code(
            awk(f"{gather} END {{for (i = 1; i <= NR; i++) if ({test}) print row[i]}}"),
            f"groups = defaultdict(list)\nfor r in rows:\n    groups[{in_python}].append({of(number)})\n"
            f"rows = [r for r in rows if {of(number)} * len(groups[{in_python}]) {sign} sum(groups[{in_python}])]",
        )

    words = (
        f"Keep the records whose `{number}` is {'at least' if above else 'at most'} the exact mean `{number}` of "
        f"the records that have the same `{name}`."
    )
    groups = f"g = defaultdict(list)\nfor r in rows:\n    g[{of(name)}].append({of(number)})\n"
    tests = [f"{sign[0]} sum(v) / len(v)", f"{sign} round(sum(v) / len(v))"]
    tests += [">= sum(v) // len(v)"] if above else []  # for "at most", a mean that is rounded down is no mistake
    rare = [f"{groups}rows = [r for r in rows for v in [g[{of(name)}]] if {of(number)} {test}]" for test in tests]
    return Step("against-mean", words, code(c.at(name), of(name)), c.shape, [code('""', '""')], rare_mistakes=rare)


def having(c: Context) -> Step:
    name = c.grouping()
    other = c.column("word", but=[name], given=c.plain)
    word, wanted = c.rng.choice(c.values(other)), c.flip()
    gather = f'{{row[NR] = $0; key[NR] = {c.at(name)}}} {c.at(other)} == "{word}" {{has[{c.at(name)}]}}'
    code = Code(
        awk(f"{gather} END {{for (i = 1; i <= NR; i++) if ({'' if wanted else '!'}(key[i] in has)) print row[i]}}"),
        f'has = {{{of(name)} for r in rows if {of(other)} == "{word}"}}\n'
        f"rows = [r for r in rows if {of(name)} {'in' if wanted else 'not in'} has]",
    )
    sign = "==" if wanted else "!="
    words = (
        f"Find each `{name}` that has a record whose `{other}` is `{word}`. "
        f"{'Keep' if wanted else 'Leave out'} all the records of those{', and no others' if wanted else ''}."
    )
    mistake = keeping(f'{c.at(other)} {sign} "{word}"', f'{of(other)} {sign} "{word}"')
    return Step("having", words, code, c.shape, [mistake])


OPERATORS = threshold, period, exclude, one_of, unless, blocklist, frequent, above_mean, having
