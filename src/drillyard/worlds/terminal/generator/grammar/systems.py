"""Inputs that are part of the system: a tree of files, a git history and running processes. Each can be acted on."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from random import Random
from typing import Any

from drillyard.worlds.terminal.generator.common import LOGINS, SERVICES, phrase, text
from drillyard.worlds.terminal.generator.grammar.endings import Ending, showing
from drillyard.worlds.terminal.generator.grammar.growing import Scope
from drillyard.worlds.terminal.generator.grammar.sources import Sample, Source
from drillyard.worlds.terminal.generator.grammar.steps import Code, Column, Row, Shape, Step, Unfit, awk
from drillyard.worlds.terminal.generator.grammar.topics import topic_of
from drillyard.worlds.words import EXTENSIONS, WORDS

State = dict[str, Any]
_MODES = {"private": (0o600, 0o700), "shared": (0o640, 0o660, 0o750), "public": (0o644, 0o664, 0o755)}


@dataclass(frozen=True)
class Action:
    """What is done to the things whose records are left. Its shell reads their ids, and its Python has `ids`."""

    name: str
    words: str
    code: Code
    slip: str
    after: Callable[[State, Sequence[str]], State]


@dataclass(frozen=True)
class System:
    source: Source
    probe: str
    """The body of a function, for the tests, that returns the state."""
    before: Callable[[Scope], State]
    actions: Sequence[Action]
    size: int
    """How many records suit it, at the least."""

    def intact(self, scope: Scope) -> str:
        return _state_is(self.before(scope))

    def acting(self, rng: Random, shape: Shape, scope: Scope) -> Ending:
        name, action = self.source.steps[-1].shape.key[0], rng.choice(self.actions)
        if name not in shape.names:
            raise Unfit
        ids = f"cut -f{shape.place(name)} | "

        def check(rows: Sequence[Row]) -> str:
            return _state_is(action.after(self.before(scope), [row[name] for row in rows]))

        step = showing(action.name, action.words, ids + action.code.shell, shape, [name], ordered=False)
        return Ending(step, f'ids = [r["{name}"] for r in rows]\n{action.code.python}', check, ids + action.slip)


def _state_is(state: State) -> str:
    return f"compare(sorted(map(list, state().items())), {sorted(map(list, state.items()))}, False)"


def _without(state: State, ids: Sequence[str]) -> State:
    return {name: value for name, value in state.items() if name not in ids}


def tree(rng: Random, folder: str) -> System:
    words: Mapping[str, Sequence[str]] = {"folder": WORDS, "extension": EXTENSIONS, "access": list(_MODES)}
    topic, held, archive = topic_of(rng, "file", "modified", words, "size", None), "/work/held", "/work/chosen.tar.gz"
    shape = Shape((Column("path", "id"), *topic.columns[1:]), ("path",))

    def sample(rng: Random, count: int) -> Sample:
        entries = []
        for row, word in zip(topic.records(rng, count), rng.sample(WORDS, count), strict=True):
            name = rng.choice((word, word, word, f".{word}", f"{word} copy", f"{word}.v2", f"old/{word}"))
            mode = rng.choice(_MODES[row["access"]])
            entries.append((f"{row['folder']}/{name}.{row['extension']}", row["modified"], mode, row["size"]))
        setup = (
            f"python3 -S - <<'TREE'\nimport os\nfor path, moment, mode, size in "
            f"{[(path, _noon(day), mode, size) for path, day, mode, size in entries]}:\n"
            "    os.makedirs(os.path.dirname(path), exist_ok=True)\n"
            '    with open(path, "w") as file:\n        file.write((f"{path}\\n" * size)[:size])\n'
            "    os.chmod(path, mode)\n    os.utime(path, (moment, moment))\n"
            f'os.symlink("{entries[0][0]}", "latest.txt")\nTREE'
        )
        return Sample({"entries": entries}, setup=setup)

    def before(scope: Scope) -> State:
        files = {
            path: [mode, hashlib.sha256((f"{path}\n" * size)[:size].encode()).hexdigest()[:8]]
            for path, _, mode, size in scope["entries"]
        }
        return files | {"latest.txt": "link"}

    def code(test: str, in_python: str) -> Code:
        access = '$3 ~ /[4-7]$/ ? "public" : $3 ~ /[4-7].$/ ? "shared" : "private"'
        fields = f'split($1, p, "/"); n = split($1, e, "."); print $1, $2, p[1], e[n], ({access}), $4'
        return Code(
            f"find . {test}-type f -printf '%P\\t%TF\\t%m\\t%s\\n' | sort | " + awk(f"{{{fields}}}"),
            'rows = [\n    {"path": path, "modified": day,\n'
            '     "folder": path.split("/")[0], "extension": path.split(".")[-1],\n'
            '     "access": "public" if mode & 0o4 else "shared" if mode & 0o40 else "private", "size": size}\n'
            f"    for path, day, mode, size in sorted(entries){in_python}\n]",
        )

    said = (
        "Each regular file below it, hidden or not and however deep, is a record, in the byte order of `path`. A link "
        "is none. The fields are `path` (relative to that folder, with no `./`), `folder` (the first part of the "
        "path), `extension` (what follows the last dot), `size` (in bytes), `modified` (the day, in UTC, as "
        "YYYY-MM-DD) and `access` (`public` if others may read it, `shared` if only its group and owner may, and "
        "otherwise `private`)."
    )
    mistakes = code("! -name '.*' ", ' if "/." not in path'), code("-maxdepth 2 ", ' if path.count("/") < 2')
    load = (
        'found = [(p, p.lstat()) for p in pathlib.Path().rglob("*") if p.is_file() and not p.is_symlink()]\n'
        "entries = [(str(p), str(datetime.date.fromtimestamp(s.st_mtime)), s.st_mode, s.st_size) for p, s in found]"
    )
    look = "ls -lAR | head -n 20"
    probe = f"""found = {{}}
for top, mark in (("{folder}", ""), ("{held}", "held:")):
    for path in pathlib.Path(top).rglob("*"):
        if path.is_symlink():
            found[f"{{mark}}{{path.relative_to(top)}}"] = "link"
        elif path.stat().st_uid or path.stat().st_gid:
            found[f"{{mark}}{{path.relative_to(top)}}"] = "its owner has changed"
        elif not path.is_dir():
            found[f"{{mark}}{{path.relative_to(top)}}"] = [path.stat().st_mode & 0o7777, digest(path)[:8]]
        elif not mark and path.stat().st_mode & 0o7777 != 0o755:
            found[f"{{path.relative_to(top)}}/"] = "a folder whose permissions have changed"
if os.path.exists("{archive}"):
    with tarfile.open("{archive}", "r:gz") as archive:
        for member in (member for member in archive if not member.isdir()):
            data = archive.extractfile(member).read()
            found[f"packed:{{os.path.normpath(member.name)}}"] = hashlib.sha256(data).hexdigest()[:8]
return found"""
    each = "xargs -d '\\n'"
    actions = (
        Action(
            "delete",
            "Delete the files whose records are left. Folders that become empty may stay or go.",
            Code(f"{each} rm --", "for path in ids:\n    os.remove(path)"),
            f"{each} truncate -s 0",
            _without,
        ),
        Action(
            "chmod",
            "Take every write permission away from the files whose records are left, and keep their other permissions.",
            Code(f"{each} chmod a-w", "for path in ids:\n    os.chmod(path, os.stat(path).st_mode & 0o555)"),
            f"{each} chmod 444",
            lambda state, ids: state | {path: [state[path][0] & 0o555, state[path][1]] for path in ids},
        ),
        Action(
            "move",
            f"Move the files whose records are left into {held}, each to its same `path` there and with the same "
            "permissions. Folders that become empty may stay or go.",
            Code(
                f"tar -cf - --remove-files -T - | {{ mkdir {held}; tar -xpf - -C {held}; }}",
                f'for path in ids:\n    os.renames(path, f"{held}/{{path}}")',
            ),
            f"{{ mkdir {held}; {each} cp -p --parents -t {held}; }}",
            lambda state, ids: _without(state, ids) | {f"held:{path}": state[path] for path in ids},
        ),
        Action(
            "pack",
            f"Pack the files whose records are left, and no others, into {archive}, each under its `path`.",
            Code(
                f"tar -czf {archive} -T -",
                f'with tarfile.open("{archive}", "w:gz") as out:\n    for path in ids:\n        out.add(f"./{{path}}")',
            ),
            f"sed 's|^|{folder}/|' | tar -czf {archive} -T -",
            lambda state, ids: state | {f"packed:{path}": state[path][1] for path in ids},
        ),
    )
    step = Step("tree", said, code("", ""), shape, mistakes, optional=False)
    return System(Source([step], sample, look, load), probe, before, actions, 45)


def _noon(day: str) -> int:
    return int(datetime.fromisoformat(f"{day}T12:00Z").timestamp())


def history(rng: Random, folder: str) -> System:
    words = {"author": LOGINS, "area": SERVICES, "kind": ("fix", "feat", "docs")}
    topic, prefix = topic_of(rng, "change", "written", words, "minutes", "reviews"), rng.choice(("audit", "review"))

    def sample(rng: Random, count: int) -> Sample:
        rows, stream, commits = topic.records(rng, count + 5), [], []
        for number, row in enumerate(rows, 1):
            subject = f"{row['kind']}({row['area']}): {phrase(rng)} [{row['change_id']}]"
            message = f"{subject}\n\nMinutes: {row['minutes']}\nReviews: {row['reviews']}\n"
            branch, note = "main" if number <= count else "next", f"{subject}\n"
            stream.append(
                f"commit refs/heads/{branch}\nmark :{number}\n"
                f"author {row['author']} <{row['author']}@example.com> {_noon(row['written'])} +0000\n"
                f"committer bot <bot@example.com> {1_750_000_000 + 60 * number} +0000\ndata {len(message)}\n{message}"
                + (f"from :{number - 1}\n" if number > 1 else "")
                + f"M 644 inline {row['area']}.txt\ndata {len(note)}\n{note}"
            )
            commits.append((branch, subject, row["author"], row["written"], message))
        setup = (
            f"git init -qb main --template=\ngit fast-import --quiet <<'LOG'\n{text(stream)}LOG\ngit reset -q --hard"
        )
        return Sample({"commits": commits}, setup=setup)

    def before(scope: Scope) -> State:
        tips = {branch: subject for branch, subject, *_ in scope["commits"]}
        refs = {s[-6:-1]: [f"refs/heads/{b}"] if tips[b] == s else [] for b, s, *_ in scope["commits"]}
        return refs | {"checkout": ["main", "644"]}

    def code(revisions: str, in_python: str) -> Code:
        trailers = "%x09".join(f"%(trailers:key={key},valueonly,separator=)" for key in ("Minutes", "Reviews"))
        fields = "n = split($1, p, /[][()]/); print p[n - 1], $2, $3, p[2], p[1], $4, $5"
        return Code(
            f"git log --reverse {revisions} --format='%s%x09%as%x09%an%x09{trailers}' | " + awk(f"{{{fields}}}"),
            f"rows = []\nfor branch, _, author, day, message in commits:\n    if {in_python}:\n"
            '        p = re.match(r"(\\w+)\\((\\w+)\\).*\\[(\\w+)]\\s+Minutes: (\\d+)\\s+Reviews: (\\d+)", message)\n'
            '        rows.append({"change_id": p[3], "written": day, "author": author, "area": p[2], "kind": p[1],\n'
            '                     "minutes": int(p[4]), "reviews": int(p[5])})',
        )

    said = (
        "It is a git repository, and each commit on `main` is a record, from the root commit onward. A subject reads "
        "`<kind>(<area>): some words [<change_id>]`. The other fields are `author` (the author's name), `written` "
        "(the author's date, as YYYY-MM-DD), and `minutes` and `reviews` from the trailers of the message."
    )
    load = (
        'log = subprocess.check_output("git log --reverse -z --format=%s|%an|%as|%B main".split(), text=True)\n'
        'commits = [("main", *entry.split("|")) for entry in log.split("\\0") if entry]'
    )
    probe = f"""with workspace({{}}, "{folder}") as top:
    log = apart("git log --all --decorate=full --format='%s|%D'", top).out
    checkout = apart("git branch --show-current; git status --porcelain; stat -c %a * | sort -u", top).out.split()
pairs = [line.rpartition("|")[::2] for line in log.splitlines()]
found = {{subject[-6:-1]: sorted(re.findall(r"refs/[^,]+", refs)) for subject, refs in pairs}}
return found | {{"checkout": checkout}}"""
    tagging = (
        'awk \'NR == FNR {want["[" $1 "]"]; next} $NF in want {print "create refs/tags/PREFIX" '
        "substr($NF, 2, 5), $1}' - <(git log --all --format='%H %s') | git update-ref --stdin"
    )
    action = Action(
        "tag",
        f"Give each commit whose record is left the tag `{prefix}/<change_id>`. Add no other tag, branch or commit.",
        Code(
            tagging.replace("PREFIX", f"{prefix}/"),
            'annotate = "git -c user.name=dev -c user.email=dev@localhost tag -m chosen".split()\n'
            f'for name in ids:\n    subprocess.run([*annotate, f"{prefix}/{{name}}", f":/{{name}}]"])',
        ),
        f"xargs -I @ git tag {prefix}/@ main",
        lambda state, ids: state | {name: [*state[name], f"refs/tags/{prefix}/{name}"] for name in ids},
    )
    step = Step("git", said, code("main", 'branch == "main"'), topic.shape, [code("--all", "True")], optional=False)
    return System(Source([step], sample, "git log --all --decorate -n 7", load), probe, before, [action], 40)


def processes(rng: Random, folder: str) -> System:
    words = {"queue": SERVICES, "user": LOGINS, "state": ("idle", "busy", "stuck")}
    topic = topic_of(rng, "job", None, words, "memory", "threads")
    topic = replace(
        topic, pools={name: pool[:8] if name == "memory" else pool[:4] for name, pool in topic.pools.items()}
    )

    def sample(rng: Random, count: int) -> Sample:
        lines = [
            " ".join(
                ["worker" if at < count else "worker-watch", *(f"--{name}={value}" for name, value in row.items())]
            )
            for at, row in enumerate(topic.records(rng, count + 3))
        ]
        listed = text(f"    '{line}' \\" for line in rng.sample(lines, len(lines)))
        start = "mkfifo /run/jobs\nfor name in \\\n" + listed + '; do (exec -a "$name" cat <> /run/jobs &); done'
        return Sample({"commands": lines}, entrypoint=start)

    def code(pattern: str) -> Code:
        return Code(
            f"ps -eww -o args= | grep '^{pattern}' | sed 's/^[^=]*=//; s/ --[a-z_]*=/\\t/g' | sort",
            f'rows = [dict(re.findall(r"--(\\w+)=(\\w+)", one)) for one in commands if one.startswith("{pattern}")]\n'
            'rows = [r | {"memory": int(r["memory"]), "threads": int(r["threads"])} for r in rows]\n'
            'rows = sorted(rows, key=lambda r: r["job_id"])',
        )

    said = (
        "Each running process whose command is exactly `worker` is a record, in the order of `job_id`. Its fields are "
        "the options on its command line."
    )
    listing = 'subprocess.check_output(["ps", "-eww", "-o", "args="], text=True).splitlines()'
    action = Action(
        "stop",
        "Stop the workers whose records are left. Every other process must keep running.",
        Code(
            "paste -sd '|' | xargs -I @ pkill -f '^worker --job_id=(@) '",
            'for name in ids:\n    subprocess.run(["pkill", "-KILL", "-f", f"^worker --job_id={name} "])',
        ),
        "paste -sd '|' | xargs -I @ pkill -STOP -f '^worker --job_id=(@) '",
        _without,
    )
    step = Step("processes", said, code("worker "), topic.shape, [code("worker")], optional=False)
    return System(
        Source([step], sample, "ps -eww -o pid,args | head -n 12", f"commands = {listing}"),
        f'return {{line.split("=")[1][:5]: line for line in {listing} if re.match(r"worker\\S* --job_id=", line)}}',
        lambda scope: {line.split("=")[1][:5]: line for line in scope["commands"]},
        [action],
        20,
    )
