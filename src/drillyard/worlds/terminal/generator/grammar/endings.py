"""What becomes of the records at the end of a program: a report that is printed or saved, or a database."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random

from drillyard.worlds.terminal.generator.grammar.steps import Code, Row, Shape, Step, Unfit, awk, listed, of
from drillyard.worlds.terminal.generator.inside.results import Record


@dataclass(frozen=True)
class Report:
    step: Step
    """Its shell prints the report, and its Python leaves in `rows` only what the report shows."""
    layout: str
    """As `records_in` knows it."""
    extension: str
    python: str
    """Sets `text` to the report, in another way than the shell where the format allows one."""
    wanted: Callable[[Sequence[Row]], list[Record]]
    slip: str
    """Shell that prints the same records in a way that the instruction rules out."""


@dataclass(frozen=True)
class Ending:
    """How a task that is done once ends."""

    step: Step
    """Its shell leaves the result, and its Python leaves in `rows` only what shows in the result."""
    python: str
    """Leaves the same result, given `rows`."""
    check: Callable[[Sequence[Row]], str]
    """The body of a test, given the right `rows`."""
    slip: str
    undo: str = ""


def showing(name: str, words: str, shell: str, shape: Shape, names: Sequence[str], ordered: bool) -> Step:
    python = f"rows = [{{name: r[name] for name in {list(names)}}} for r in rows]"
    shown = Shape(tuple(shape.columns[shape.place(name) - 1] for name in names), shape.key, ordered)
    return Step(name, words, Code(shell, python), shown, optional=False)


def shown_columns(rng: Random, shape: Shape) -> list[str]:
    share = rng.choice((0.15, 0.4, 0.7))
    others = [
        one.name for one in shape.columns if one.name not in shape.key and (not one.given or rng.random() < share)
    ]
    return [*shape.key, *rng.sample(others, len(others))]


def _printf(form: str, shape: Shape, names: Sequence[str]) -> str:
    escaped = form.replace('"', '\\"')
    return f'printf "{escaped}", {", ".join(f"${shape.place(name)}" for name in names)}'


def report(rng: Random, shape: Shape) -> Report:
    names, ordered = shown_columns(rng, shape), shape.ordered and rng.random() < 0.8
    order = "in the order that the steps leave them in" if ordered else "in any order"
    numbers = [column.name for column in shape.columns if column.kind == "number"]
    fields = listed(names)

    def members(quote_numbers: bool = False) -> str:
        return ", ".join(f'"{n}": ' + ("%s" if n in numbers and not quote_numbers else '"%s"') for n in names)

    def values(rows: Sequence[Row]) -> list[Record]:
        return [list(row.values()) for row in rows]

    def step(name: str, words: str, shell: str, ordered: bool = ordered) -> Step:
        return showing(name, words, shell, shape, names, ordered)

    layout = rng.choice(("csv", "csv", "tsv", "text", "json", "json-lines", "json-object", "json-object"))
    if layout == "csv":
        body = f"{{{_printf(','.join(['%s'] * len(names)) + chr(92) + 'n', shape, names)}}}"
        words = f"CSV, with the header `{','.join(names)}` and a line for each record, {order}"
        python = (
            f"out = io.StringIO()\ncsv.writer(out).writerows([{names}, *(r.values() for r in rows)])\n"
            "text = out.getvalue()"
        )
        shell = awk(f'BEGIN {{print "{",".join(names)}"}} {body}')
        return Report(
            step("csv", words, shell),
            layout,
            "csv",
            python,
            lambda rows: [[str(value) for value in row.values()] for row in rows],
            awk(body),
        )
    if layout in ("tsv", "text"):
        if layout == "tsv":
            form, words = "\t".join(["%s"] * len(names)), f"{fields}, separated by tabs, with no header"
        else:
            joint, pattern = rng.choice(((" ", "{}=%s"), (", ", "{} %s"), (" | ", "%s")))
            form = "%s: " + joint.join(pattern.format(name) for name in names[1:]) if names[1:] else "- %s"
            words = f"`{form % tuple(f'<{name}>' for name in names)}`"
        line = _printf(form.replace("\t", "\\t") + "\\n", shape, names)
        return Report(
            step(layout, f"a line for each record, {order}: {words}", awk(f"{{{line}}}")),
            layout,
            "tsv" if layout == "tsv" else "txt",
            f'text = "".join({form + chr(10)!r} % tuple(r.values()) for r in rows)',
            lambda rows: [[form % tuple(row.values())] for row in rows],
            awk(f'BEGIN {{print "{" ".join(names)}"}} {{{line}}}'),
        )
    if layout == "json-object":
        if len(names) != 2 or len(shape.key) != 1:
            raise Unfit
        pair = _printf('"%s": ' + ("%s" if names[1] in numbers else '"%s"'), shape, names)
        shell = awk(f'{{printf (NR == 1 ? "{{" : ", "); {pair}}} END {{print "}}"}}')
        kind = "a number" if names[1] in numbers else "a string"
        words = f"one JSON object that maps each record's `{names[0]}` to its `{names[1]}`, as {kind}"
        python = f"text = json.dumps({{{of(names[0])}: {of(names[1])} for r in rows}}, indent=2)"
        slip = f"{shell} | sed 's/.*/[&]/'"
        return Report(step(layout, words, shell, ordered=False), layout, "json", python, values, slip)

    def objects(members: str) -> str:
        one = _printf(f"{{{members}}}" + "\\n" * (layout == "json-lines"), shape, names)
        return awk(
            f'{{printf (NR == 1 ? "[" : ",\\n"); {one}}} END {{print "]"}}' if layout == "json" else f"{{{one}}}"
        )

    words = "a JSON array with an object for each record" if layout == "json" else "a line for each record"
    words += f", {order}. Each " + ("has" if layout == "json" else "is a JSON object with") + f" just the keys {fields}"
    has_numbers = any(name in numbers for name in names)
    words += ", and numbers are JSON numbers" * has_numbers
    python = "json.dumps(rows, indent=2)" if layout == "json" else '"".join(json.dumps(r) + "\\n" for r in rows)'
    slip = objects(members(quote_numbers=True) if has_numbers else members() + ', "note": null')
    extension = "json" if layout == "json" else "jsonl"
    return Report(step(layout, words, objects(members())), layout, extension, f"text = {python}", values, slip)


def _saved(rng: Random, shape: Shape, stem: str) -> Ending:
    made = report(rng, shape)
    step, path = made.step, f"{stem}.{made.extension}"
    names, ordered = step.shape.names, step.shape.ordered

    def check(rows: Sequence[Row]) -> str:
        return f"compare(records_in(read({path!r}), {made.layout!r}, {names}), {made.wanted(rows)}, {ordered})"

    code = step.code._replace(shell=f"{step.code.shell} > {path}")
    saving = replace(step, words=f"Write the result to {path}, as {step.words}.", code=code)
    python = f'{made.python}\npathlib.Path("{path}").write_text(text)'
    return Ending(saving, python, check, f"{made.slip} > {path}", f"rm -f {path}")


def _database(rng: Random, shape: Shape, stem: str) -> Ending:
    names, path, table = shown_columns(rng, shape), f"{stem}.db", rng.choice(("results", "findings", "summary"))
    numbers = [column.name for column in shape.columns if column.kind == "number"]
    schema = ", ".join(f"{name} {'INTEGER' if name in numbers else 'TEXT'}" for name in names)

    def shell(schema: str) -> str:
        lines = awk(f"{{print {', '.join(f'${shape.place(name)}' for name in names)}}}")
        return f"{lines} | sqlite3 -tabs {path} 'CREATE TABLE {table} ({schema})' '.import /dev/stdin {table}'"

    def check(rows: Sequence[Row]) -> str:
        declared = [[name, "INTEGER" if name in numbers else "TEXT"] for name in names]
        return (
            f'db = sqlite3.connect("file:{path}?mode=ro", uri=True)\n'
            f'columns = [[row[1], row[2].upper()] for row in db.execute("PRAGMA table_info({table})")]\n'
            f'rows = [list(row) for row in db.execute("SELECT * FROM {table}")]\n'
            "tables = db.execute(\"SELECT name FROM sqlite_master WHERE type = 'table'\").fetchall()\n"
            'assert len([name for name, in tables if not name.startswith("sqlite_")]) == 1, "it has another table"\n'
            f"compare(columns, {declared}, True)\ncompare(rows, {[list(r.values()) for r in rows]}, False)"
        )

    words = f"Save the result in a new SQLite database, {path}, as the rows of its only table, `{table} ({schema})`."
    python = (
        f'db = sqlite3.connect("{path}")\ndb.execute("create table {table} ({schema.lower()})")\n'
        f'db.executemany("insert into {table} values ({", ".join(f":{name}" for name in names)})", rows)\n'
        "db.commit()"
    )
    step = showing("database", words, shell(schema), shape, names, ordered=False)
    return Ending(step, python, check, shell(", ".join(f"{name} BLOB" for name in names)), f"rm -f {path}")


def _folder(rng: Random, shape: Shape, stem: str) -> Ending:
    names = shown_columns(rng, shape)
    if not (words := [one.name for one in shape.columns if one.kind == "word" and one.name in names and names[1:]]):
        raise Unfit
    by = rng.choice(words)
    names = [by, *(name for name in names if name != by)]

    fields = ", ".join(f"${shape.place(name)}" for name in names[1:])
    shell = f"{{ mkdir {stem}; " + awk(f'{{print {fields} > ("{stem}/" ${shape.place(by)} ".tsv")}}') + "; }"

    def check(rows: Sequence[Row]) -> str:
        wanted = [[f"{row[by]}.tsv", "\t".join(map(str, list(row.values())[1:]))] for row in rows]
        return (
            f'texts = {{name: read(f"{stem}/{{name}}") for name in os.listdir("{stem}")}}\n'
            'assert all(text.strip() for text in texts.values()), "a file is empty"\n'
            'found = [[name, *line] for name in texts for line in records_in(texts[name], "tsv", [])]\n'
            f"compare(found, {wanted}, False)"
        )

    said = (
        f"Make the folder {stem}, with a file `<{by}>.tsv` for each `{by}` in the result and nothing else. A file has "
        f"a line for each of its records, in any order: {listed(names[1:])}, separated by tabs, with no header."
    )
    python = (
        f'pathlib.Path("{stem}").mkdir()\nfor r in rows:\n    with open(f"{stem}/{{r[{by!r}]}}.tsv", "a") as file:\n'
        '        print(*list(r.values())[1:], sep="\\t", file=file)'
    )
    step = showing("folder", said, shell, shape, names, ordered=False)
    return Ending(step, python, check, f"{shell}; touch {stem}/other.tsv", f"rm -rf {stem}")


def stored(rng: Random, shape: Shape, stem: str) -> Ending:
    """`stem` is the result's path, without an extension."""
    return rng.choices((_saved, _database, _folder), (8, 1, 1))[0](rng, shape, stem)
