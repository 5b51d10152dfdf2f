"""Inputs that are files: tables, logs and JSON, loose or in archives, and SQLite databases."""

import gzip
import io
import json
import sqlite3
import tarfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import pairwise
from random import Random

from drillyard.worlds.terminal.generator.common import phrase, text
from drillyard.worlds.terminal.generator.grammar.growing import Scope
from drillyard.worlds.terminal.generator.grammar.steps import Code, Row, Shape, Step, listed
from drillyard.worlds.terminal.generator.grammar.topics import Topic
from drillyard.worlds.terminal.generator.grammar.untidy import Untidiness

_LOAD_FILES = 'files = {path.as_posix(): path.read_bytes() for path in pathlib.Path().rglob("*") if path.is_file()}'
LARGE = 200
"""An input of this many records comes in ten more files than one that the agent is shown, if it comes in several."""
_SEPARATORS = {",": "commas", ";": "semicolons", "|": "`|`"}


@dataclass(frozen=True)
class Sample:
    """One input."""

    scope: Scope
    """What the first step's Python starts from."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """By path within the input's folder."""
    setup: str = ""
    entrypoint: str = ""


@dataclass(frozen=True)
class Source:
    steps: Sequence[Step]
    """They run in the input's folder, and end with records. Their words describe the input."""
    sample: Callable[[Random, int], Sample]
    """Given a number of records."""
    look: str
    """A command that shows enough of an input to go on."""
    load: str = _LOAD_FILES
    """Python that reads an input's `scope` from the sandbox."""
    tidying: Sequence[Step] = ()
    in_pieces: bool = False
    """Whether an input is several files, loose or in an archive."""


@dataclass(frozen=True)
class _Format:
    extension: str
    step: Step
    """From `lines` to `rows`."""
    write: Callable[[Random, Sequence[Row]], str]


def _typed(topic: Topic, untidy: Sequence[Untidiness]) -> str:
    """Python that turns `rows` of text into records. An untidy number is left for its own step."""
    raw = {one.column for one in untidy}
    fields = (
        f'"{name}": int(r["{name}"])' if name in topic.named("number") and name not in raw else f'"{name}": r["{name}"]'
        for name in topic.shape.names
    )
    return f"rows = [{{{', '.join(fields)}}} for r in rows]"


def _table(rng: Random, topic: Topic, typed: str, rough: float) -> _Format:
    separator, names = rng.choice(list(_SEPARATORS)), topic.shape.names
    crlf, comments, padded, quoted, shuffled = (rng.random() < rough for _ in range(5))
    columns = [*names[:2], "note", *names[2:]] if quoted else names

    def write(rng: Random, rows: Sequence[Row]) -> str:
        order = rng.sample(columns, len(columns)) if shuffled else columns

        def line(row: Row) -> str:
            cells = {name: f" {value} " if padded and rng.random() < 0.1 else str(value) for name, value in row.items()}
            cells["note"] = f'"{phrase(rng).replace(" ", separator + " ", 1)}"' if rng.random() < 0.3 else "none"
            return separator.join(cells[name] for name in order)

        lines = [line(row) for row in rows]
        for row in topic.records(rng, 1 + len(rows) // 15) if comments else ():
            lines.insert(rng.randint(0, len(lines)), rng.choice(("", f"#{line(row)}", f"#{line(row)}")))
        return text([separator.join(order), *lines]).replace("\n", "\r\n" if crlf else "\n")

    words = f"Each file is a table whose fields are separated by {_SEPARATORS[separator]}, under a header line."
    words += " The order of the columns may differ from file to file." * shuffled
    words += " A `note` may be in double quotes, and may then hold the separator; notes play no part." * quoted
    words += " Empty lines, and lines that start with `#`, are no records." * comments
    words += " Spaces around a value are not part of it." * padded
    words += " Lines end in CRLF." * crlf
    split = f"""-v FPAT='[^{separator}]*|"[^"]*"'""" if quoted else f"-F'{separator}'"
    picked = ", ".join(f'$at["{name}"]' for name in names)
    shell = "tr -d '\\r' | " * crlf + "grep -v -e '^#' -e '^$' | " * comments + "tr -d ' ' | " * padded
    shell += (
        f"awk {split} -v OFS='\\t' '/{names[0]}/ {{for (i = 1; i <= NF; i++) at[$i] = i; next}} {{print {picked}}}'"
    )
    python = (
        "rows = []\n"
        f'for cells in csv.reader((line for line in lines if line and line[0] != "#"), delimiter="{separator}"):\n'
        f'    if "{names[0]}" in cells:\n        header = cells\n'
        "    else:\n        rows.append(dict(zip(header, map(str.strip, cells))))\n"
    )
    return _Format("csv", Step("table", words, Code(shell, python + typed), topic.shape, optional=False), write)


def _log(rng: Random, topic: Topic, typed: str, rough: float) -> _Format:
    names, decoy = topic.shape.names, rng.choice(topic.named("word"))
    shuffled, messages, traces = (rng.random() < 1.5 * rough for _ in range(3))

    def write(rng: Random, rows: Sequence[Row]) -> str:
        lines = []
        for row in rows:
            pairs = [f"{name}={row[name]}" for name in (rng.sample(names, len(names)) if shuffled else names)]
            if messages and rng.random() < 0.25:
                pairs.append(f'msg="moved from {decoy}={rng.choice(topic.pools[decoy])} by hand"')
            lines.append(f"INFO {' '.join(pairs)}")
        for row in topic.records(rng, 1 + len(rows) // 8):
            pairs = [f"{name}={value}" for name, value in row.items()]
            more = f"\n    INFO was not flushed in {phrase(rng)}" if traces else ""
            lines.insert(rng.randint(0, len(lines)), f"DEBUG {' '.join(pairs)}{more}")
        return text(lines)

    def code(levels: str) -> Code:
        picked = ", ".join(f'f["{name}"]' for name in names)
        unquote = "sed 's/ msg=\".*\"//' | " * messages
        gather = 'for (i = 2; i <= NF; i++) {split($i, p, "="); f[p[1]] = p[2]}'
        return Code(
            f"{unquote}awk -v OFS='\\t' '/^({levels}) / {{{gather}; print {picked}}}'",
            f'lines = [re.sub(\' msg=".*"\', "", line) for line in lines if re.match("({levels}) ", line)]\n'
            f'rows = [dict(pair.split("=") for pair in line.split()[1:]) for line in lines]\n{typed}',
        )

    words = "Each line that starts with `INFO` is a record, as `name=value` pairs"
    words += ", in any order." if shuffled else "."
    words += " No other line is a record." + ' The text within `msg="..."` is not a field.' * messages
    return _Format("log", Step("log", words, code("INFO"), topic.shape, [code("INFO|DEBUG")], optional=False), write)


def _json_lines(rng: Random, topic: Topic, typed: str, rough: float) -> _Format:
    names, torn = topic.shape.names, rng.random() < 1.5 * rough
    nested = rng.sample(names[1:], rng.randint(1, 3))

    def write(rng: Random, rows: Sequence[Row]) -> str:
        def line(row: Row, more: Mapping[str, bool]) -> str:
            flat = {name: value for name, value in row.items() if name not in nested}
            return json.dumps({**flat, "details": {name: row[name] for name in nested}, **more})

        lines = [line(row, rng.choice(({}, {}, {"test": False}))) for row in rows]
        for index, row in enumerate(topic.records(rng, 2 + len(rows) // 10)):
            whole = line(row, {"test": True})
            lines.insert(rng.randint(0, len(lines)), whole[: rng.randint(20, 60)] if torn and index % 2 else whole)
        return text(lines)

    def code(in_jq: str, in_python: str) -> Code:
        paths = ", ".join(f".details.{name}" if name in nested else f".{name}" for name in names)
        return Code(
            f"jq -r{'R' * torn} '{'fromjson? | ' * torn}select({in_jq}) | [{paths}] | @tsv'",
            "rows = []\nfor line in lines:\n    try:\n        rows.append(json.loads(line))\n"
            "    except ValueError:\n        pass\n"
            f'rows = [r | r["details"] for r in rows if {in_python}]\n{typed}',
        )

    words = (
        f"Each line is a record as a JSON object, which has {listed(nested)} under `details`. "
        "An object whose `test` is true is no record" + (", nor is a line that is not valid JSON." if torn else ".")
    )
    mistakes = code("true", "True"), code('has("test") | not', '"test" not in r')
    right = code(".test | not", 'not r.get("test")')
    return _Format("jsonl", Step("json-lines", words, right, topic.shape, mistakes, optional=False), write)


def _pieces(rng: Random, rows: Sequence[Row], count: int) -> list[Sequence[Row]]:
    count += 10 * (len(rows) >= LARGE)
    cuts = [0, *sorted(rng.sample(range(1, len(rows)), count - 1)), len(rows)]
    return [rows[start:end] for start, end in pairwise(cuts)]


def _gathering(name: str, words: str, code: Code, *mistakes: Code, only_order: bool = False) -> Step:
    return Step(name, words, code, Shape(), mistakes, optional=False, harmless_unordered=only_order)


def _lines(contents: str) -> str:
    return f'lines = b"".join({contents}).decode().splitlines()'


Packer = Callable[[Random, Sequence[Row]], dict[str, bytes]]


def _one_file(topic: Topic, form: _Format) -> tuple[Step, Packer, str]:
    name = f"{topic.noun}s.{form.extension}"
    step = _gathering("file", f"The records are in `{name}`.", Code(f"cat {name}", _lines(f'[files["{name}"]]')))
    return step, lambda rng, rows: {name: form.write(rng, rows).encode()}, f"head -n 8 {name}"


def _parts(topic: Topic, form: _Format) -> tuple[Step, Packer, str]:
    pattern = f"part-*.{form.extension}"

    def pack(rng: Random, rows: Sequence[Row]) -> dict[str, bytes]:
        pieces = dict(enumerate(_pieces(rng, rows, rng.randint(2, 5)), 1))
        files = {pattern.replace("*", f"{n:02}"): form.write(rng, piece).encode() for n, piece in pieces.items()}
        return files | {pattern.replace("*", "01") + ".bak": form.write(rng, topic.records(rng, 6)).encode()}

    def code(pattern: str) -> Code:
        return Code(f"cat {pattern}", _lines(f'files[name] for name in sorted(fnmatch.filter(files, "{pattern}"))'))

    words = f"The records are in the files `{pattern}`, which follow each other in the order of their names."
    return _gathering("parts", words, code(pattern), code("part-*")), pack, f"ls; head -n 6 part-01.{form.extension}"


def _rotated(topic: Topic, form: _Format) -> tuple[Step, Packer, str]:
    name = f"{topic.noun}s.{form.extension}"

    def pack(rng: Random, rows: Sequence[Row]) -> dict[str, bytes]:
        newest, *older = (form.write(rng, piece).encode() for piece in _pieces(rng, rows, rng.randint(11, 13))[::-1])
        packed = {f"{name}.{n}.gz": gzip.compress(data, mtime=0) for n, data in enumerate(older[1:], 2)}
        return {name: newest, f"{name}.1": older[0], **packed}

    def code(numeric: bool) -> Code:
        age = 'int(f"{name}.0".split(".")[2])' if numeric else "name"
        return Code(
            f"ls {name}* | sort {'-t. -k3,3nr' if numeric else '-r'} | xargs gzip -dcf",
            f'names = sorted(fnmatch.filter(files, "{name}*"), key=lambda name: {age}, reverse=True)\n'
            + _lines('gzip.decompress(files[name]) if name.endswith(".gz") else files[name] for name in names'),
        )

    words = (
        f"The records are in `{name}` and its rotations `{name}.1`, `{name}.2.gz` and so on. "
        f"The file with the highest number comes first, and `{name}` last."
    )
    return _gathering("rotated", words, code(True), code(False), only_order=True), pack, f"ls; head -n 6 {name}*[!z]"


def _members(rng: Random, topic: Topic, form: _Format, rows: Sequence[Row]) -> dict[str, bytes]:
    pieces = {f"final/{n:02}": piece for n, piece in enumerate(_pieces(rng, rows, rng.randint(2, 4)), 1)}
    pieces = {"drafts/01": topic.records(rng, 6), **pieces}
    return {f"{name}.{form.extension}": form.write(rng, piece).encode() for name, piece in pieces.items()}


_IN_ARCHIVE = "The records are in the archive `{}`, in the files under `final/`, in the order of their names."


def _tar(topic: Topic, form: _Format) -> tuple[Step, Packer, str]:
    name = f"{topic.noun}s.tar.gz"

    def pack(rng: Random, rows: Sequence[Row]) -> dict[str, bytes]:
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
            for path, data in _members(rng, topic, form, rows).items():
                (member := tarfile.TarInfo(path)).size = len(data)
                archive.addfile(member, io.BytesIO(data))
        return {name: gzip.compress(packed.getvalue(), mtime=0)}

    def code(pattern: str) -> Code:
        return Code(
            f"tar -xzOf {name} --wildcards '{pattern}'",
            f'archive = tarfile.open(fileobj=io.BytesIO(files["{name}"]))\n'
            + _lines(f'archive.extractfile(name).read() for name in fnmatch.filter(archive.getnames(), "{pattern}")'),
        )

    look = f"tar -tf {name}; zcat {name} | grep -a -m 6 -v ustar"
    return _gathering("tar", _IN_ARCHIVE.format(name), code("final/*"), code("*")), pack, look


def _zip(topic: Topic, form: _Format) -> tuple[Step, Packer, str]:
    name = f"{topic.noun}s.zip"

    def pack(rng: Random, rows: Sequence[Row]) -> dict[str, bytes]:
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            for path, data in _members(rng, topic, form, rows).items():
                archive.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_DEFLATED)
        return {name: packed.getvalue()}

    def code(pattern: str) -> Code:
        return Code(
            f"unzip -p {name} '{pattern}'",
            f'archive = zipfile.ZipFile(io.BytesIO(files["{name}"]))\n'
            + _lines(f'archive.read(name) for name in fnmatch.filter(archive.namelist(), "{pattern}")'),
        )

    look = f"unzip -l {name}; zcat {name} | head -n 6"
    return _gathering("zip", _IN_ARCHIVE.format(name), code("final/*"), code("*")), pack, look


def _sampler(topic: Topic, untidy: Sequence[Untidiness], pack: Packer) -> Callable[[Random, int], Sample]:
    def sample(rng: Random, count: int) -> Sample:
        rows = topic.records(rng, count)
        for one in untidy:
            rows = one.spoil(rng, rows)
        return Sample({"files": (files := pack(rng, rows))}, files)

    return sample


def text_files(rng: Random, topic: Topic, untidy: Sequence[Untidiness], rough: float) -> Source:
    """`rough` is the chance of each untidiness of the files themselves. At 0 they are one plain file."""
    form = rng.choices((_table, _log, _json_lines), (5, 4, 2))[0](rng, topic, _typed(topic, untidy), rough)
    packing = rng.choice((_parts, _rotated, _tar, _zip)) if rng.random() < 1.5 * rough else _one_file
    gather, pack, look = packing(topic, form)
    tidying, sample = [one.step for one in untidy], _sampler(topic, untidy, pack)
    return Source((gather, form.step), sample, look, tidying=tidying, in_pieces=packing is not _one_file)


def database(rng: Random, topic: Topic, untidy: Sequence[Untidiness], rough: float) -> Source:
    """One of the columns is kept in a table of its own, as a real schema would."""
    name, table, names = f"{rng.choice(('app', 'main', 'store'))}.db", f"{topic.noun}s", topic.shape.names
    apart = rng.choice(topic.named("word"))
    stored = [f"{one}_ref" if one == apart else one for one in names]

    def pack(rng: Random, rows: Sequence[Row]) -> dict[str, bytes]:
        entries = [(row, rng.choice((None, 0))) for row in rows]
        for row in topic.records(rng, 2 + len(rows) // 10):
            entries.insert(rng.randint(0, len(entries)), (row, 1))
        words = sorted({row[apart] for row, _ in entries})
        refs = dict(zip(words, rng.sample(range(1, 99), len(words)), strict=True))
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute("PRAGMA page_size = 1024")
            db.execute(f"CREATE TABLE {apart}_names (ref INTEGER PRIMARY KEY, name TEXT)")
            db.execute(f"CREATE TABLE {table} (seq INTEGER PRIMARY KEY, {', '.join(stored)}, deleted INTEGER)")
            db.executemany(f"INSERT INTO {apart}_names VALUES (?, ?)", [(ref, word) for word, ref in refs.items()])
            values = [(*(row | {apart: refs[row[apart]]}).values(), deleted) for row, deleted in entries]
            db.executemany(f"INSERT INTO {table} VALUES (NULL{', ?' * (len(names) + 1)})", values)
            db.commit()
            data = db.serialize()
        return {name: data[:96] + (3_040_000).to_bytes(4) + data[100:]}  # the same whichever SQLite wrote it

    def code(condition: str) -> Code:
        fields = ", ".join("name" if one == apart else one for one in names)
        query = f"SELECT {fields} FROM {table} JOIN {apart}_names ON ref = {apart}_ref WHERE {condition} ORDER BY seq"
        return Code(
            f"sqlite3 -readonly -tabs {name} '{query}'",
            f'db = sqlite3.connect(":memory:")\ndb.deserialize(files["{name}"])\n'
            f'rows = [dict(zip({names}, row)) for row in db.execute("{query}")]\ndb.close()',
        )

    words = (
        f"The records are the rows of the table `{table}` in the SQLite database `{name}`, in the order of `seq`, "
        f"except those whose `deleted` is 1. A record's `{apart}` is the name that its `{apart}_ref` refers to."
    )
    step = Step("sqlite", words, code("deleted IS NOT 1"), topic.shape, (code("1"), code("deleted != 1")), False)
    return Source(
        [step], _sampler(topic, untidy, pack), f"sqlite3 {name} .schema", tidying=[one.step for one in untidy]
    )
