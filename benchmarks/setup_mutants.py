"""Mends each set-up of real software, damages it again in one small way, and lists the mutants that are still paid.

python benchmarks/setup_mutants.py [nginx git ...]
"""

import argparse
import asyncio
import re
from collections.abc import Iterator
from random import Random

from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings
from drillyard.policies.scripted import Script
from drillyard.rollout.runners import Runner
from drillyard.worlds.terminal import protocol
from drillyard.worlds.terminal.generator import GENERATOR
from drillyard.worlds.terminal.generator.blueprint import writing
from drillyard.worlds.terminal.spec import SOLUTION, Spec

# The files whose text is mutated. Every other file and folder is only deleted, added to or given other permissions.
SOURCES = {
    "cron": "/etc/cron.d/collect-*",
    "git": "*.git/config */.git/config *.git/hooks/* */.git/hooks/*",
    "make": "Makefile",
    "nginx": "nginx.conf sites/*",
    "package": "pyproject.toml src/*/{__main__,cli}.py src/*/*/render.py",
    "sqlite": "migrate migrations/*",
}
# Each is a pattern and its replacement. They change an operator, or widen or narrow a condition.
SWAPS = [
    *((r"\b\d+", lambda number, by=by: str(int(number[0]) + by)) for by in (1, -1)),
    *((rf"(?<= ){re.escape(old)}(?= )", new) for old, new in (("=", ">="), ("=", "<="), ("!=", "<"), (">", ">>"))),
    *((rf"(?<= ){re.escape(old)}(?= )", new) for old, new in (("+", "-"), ("-", "+"), ("*", "+"), ("~", "~*"))),
    (r"\^~ |\^|\$(?=[' ])|\\(?=[.%])|(?<=\])\+|(?<= )[|!] |/(?=[ ;])| (?=')", ""),
    (r" -[a-zA-Z]+\b| NOT NULL| UNIQUE| PRIMARY KEY| CHECK \(.*\)| REFERENCES.*E| WHERE [^;]*|\.strip\(\)", ""),
    (r"(?<=\])\+", "*"),
    (r"(?<=\.)\*", "+"),
    (r"\*(?=\.)", "[0-9]*"),
    (r"(?<=\*)\.\w+", ""),
    (r"(?<= )\*(?= )", "1"),
    (r"\btrue\b", "false"),
    (r"\bfalse\b", "true"),
    (r"\boff\b", "on"),
    (r"\bINTEGER\b", "TEXT"),
    (r"\bAFTER\b", "BEFORE"),
]
ON_FILES = ["rm {}", "echo extra >> {}", "chmod go= {}", "chmod g+w {}", "chown nobody {}"]
ON_FOLDERS = ["chmod go= {}", "echo trial > {}/.trial"]


def line_mutants(line: str, rng: Random) -> list[str]:
    """The line deleted, each swap at each place, and one of its names misspelt."""
    found = [""]
    for pattern, new in SWAPS:
        for hit in re.finditer(pattern, line):
            found.append(line[: hit.start()] + (new(hit) if callable(new) else new) + line[hit.end() :])
    if names := list(re.finditer(r"[A-Za-z]{2,}", line)):
        end = rng.choice(names).end()
        found.append(f"{line[:end]}x{line[end:]}")
    return list(dict.fromkeys(found))


def text_mutants(path: str, text: str) -> Iterator[tuple[str, str]]:
    lines = text.splitlines()
    for number, line in enumerate(lines):
        for new in line_mutants(line, Random(line)) if line.strip() else ():
            changed = "\n".join([*lines[:number], new, *lines[number + 1 :]])
            yield f"{path}: {line.strip()!r} -> {new.strip()!r}", writing(path, changed)


async def after_mending(runner: Runner, task: Task, command: str) -> tuple[bool, str]:
    """Whether the task is paid, and what the command printed. It runs in the set-up's folder."""
    mend = f"{{\n{Spec.from_task(task).text(SOLUTION)}\n}} > /dev/null"
    reply = protocol.command_reply(f"(\n{mend}\necho '<<<'\n{command}\necho '>>>'\n)")
    episode = await runner.run(task, Script(reply), EnvSettings())
    if not episode.grade:
        raise SystemExit(f"{task.id} was not graded: {episode.outcome}")
    printed = episode.turns[0].step.observation[0].text
    return episode.grade.passed, printed.partition("<<<\n")[2].rpartition(">>>")[0]


async def mutants_of(runner: Runner, task: Task, sources: str) -> dict[str, str]:
    async def printed(command: str) -> str:
        paid, text = await after_mending(runner, task, command)
        if not paid:
            raise SystemExit(f"The reference solution of {task.id} fails.")
        return text

    mutants = {}
    for path in (await printed(f"ls {sources}")).split():
        mutants |= dict(text_mutants(path, await printed(f"cat {path}")))
    for kind, changes in (("f", ON_FILES), ("d", ON_FOLDERS)):
        paths = await printed(f"find . -name '*.git' -prune -o -type {kind} -print | sort")
        mutants |= {change.format(path): change.format(path) for path in paths.split() for change in changes}
    return mutants


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setups", nargs="*", default=list(SOURCES), help=f"any of {', '.join(SOURCES)}")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    async with Runner() as runner:
        for name in args.setups:
            task = GENERATOR.make(f"broken-{name}-1", args.seed)
            mutants, survivors = await mutants_of(runner, task, SOURCES[name]), 0
            for label, command in mutants.items():
                if (await after_mending(runner, task, command))[0]:
                    survivors += 1
                    print(f"  {label}", flush=True)
            print(f"{name}: {survivors} of {len(mutants)} mutants were paid", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
