"""The bottom of the ladder: short pipelines over the lines of one file, for models that cannot yet write awk."""

from collections.abc import Callable
from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator.blueprint import Blueprint, writing
from drillyard.worlds.terminal.generator.common import text
from drillyard.worlds.terminal.generator.family import WORKDIR
from drillyard.worlds.terminal.generator.grammar.growing import Program
from drillyard.worlds.terminal.generator.grammar.steps import Code, Context, Shape, Step
from drillyard.worlds.terminal.generator.grammar.writing import in_python, one_miss_a_step, tests_of


def _step(name: str, said: str, shell: str, python: str, *mistakes: tuple[str, str]) -> Step:
    wrong = [Code(shell, f"rows = {python}") for shell, python in mistakes]
    return Step(name, said, Code(shell, f"rows = {python}"), Shape(), wrong)


def _word(c: Context) -> str:
    word: str = c.rng.choice(c.rng.choice(c.rows).split())
    return word


def matching(c: Context) -> Step:
    word = _word(c)
    with_it = f"grep {word}", f'[line for line in rows if "{word}" in line]'
    without = f"grep -v {word}", f'[line for line in rows if "{word}" not in line]'
    if c.flip():
        return _step(
            "keep", c.say(f"keep the lines with {word}", f"select lines that contain {word}"), *with_it, without
        )
    return _step("drop", c.say(f"drop the lines with {word}", f"remove lines that contain {word}"), *without, with_it)


def ordering(c: Context) -> Step:
    up, down, turned = ("sort", "sorted(rows)"), ("sort -r", "sorted(rows)[::-1]"), ("tac", "rows[::-1]")
    return c.rng.choice(
        [
            _step("sort", c.say("sort the lines", "order them from A to Z"), *up, down),
            _step("sort-down", c.say("sort the lines in descending order", "order them from Z to A"), *down, up),
            _step("reverse", c.say("reverse the order of the lines", "turn the list upside down"), *turned, down),
        ]
    )


def ends(c: Context) -> Step:
    c.require(len(c.rows) > 3)
    count = c.rng.randint(3, min(9, len(c.rows) - 1))
    head, tail = (f"head -{count}", f"rows[:{count}]"), (f"tail -{count}", f"rows[-{count}:]")
    if c.flip():
        return _step("head", c.say(f"keep the first {count} lines", f"take the top {count}"), *head, tail)
    return _step("tail", c.say(f"keep the last {count} lines", f"take the bottom {count}"), *tail, head)


def field(c: Context) -> Step:
    c.require(" " in c.rows[0])
    at = c.rng.randint(0, 1)
    right, wrong = ((f"cut -d' ' -f{n + 1}", f"[line.split()[{n}] for line in rows]") for n in (at, 1 - at))
    said = c.say(f"keep each line's {('first', 'second')[at]} word", f"keep only column {at + 1}")
    return _step("field", said, *right, wrong)


def capitals(c: Context) -> Step:
    said = c.say("make everything upper case", "change it all to capitals")
    return _step("upper", said, "tr a-z A-Z", "[line.upper() for line in rows]")


def substitute(c: Context) -> Step:
    old, new = _word(c), c.rng.choice(words.WORDS)
    said = c.say(f"replace {old} with {new}", f"change every {old} to {new}")
    c.require(all(line.count(old) < 2 for line in c.rows))
    return _step("replace", said, f"sed s/{old}/{new}/", f'[line.replace("{old}", "{new}") for line in rows]')


_OPERATORS = matching, matching, ordering, ordering, ordering, ends, ends, field, capitals, substitute


def lines(rng: Random, depth: int, hard: bool) -> Callable[[], Blueprint]:
    def attempt() -> Blueprint:
        (source, target), pool = words.names(rng, 2), rng.sample(words.WORDS, 8)
        given = [f"{rng.choice(pool[:4])} {rng.choice(pool[4:])}" for _ in range(rng.randint(12, 18))]
        reading = Step("lines", "", Code(f"cat {source}", "rows = lines"), Shape(), optional=False)
        program = Program.reading([{"lines": given}], [[0]], [reading])
        for _ in range(depth):
            program = program.grown(rng, _OPERATORS)

        def solution(codes: list[Code]) -> str:
            return f"{' | '.join(code.shell for code in codes)} > {target}"

        files, wanted = {source: text(given).encode()}, [[line] for line in program.run.rows(0)]
        check = f'compare(records_in(read("{WORKDIR}/{target}"), "text", []), {wanted}, True)'
        load = f'lines = pathlib.Path("{source}").read_text().splitlines()'
        other = in_python(
            repr(WORKDIR), load, program.codes(), f'pathlib.Path("{target}").write_text("\\n".join(rows))'
        )
        names = " ".join(step.name for step in program.steps[1:])
        return Blueprint(
            instruction=f"Read {source}, {', then '.join(step.words for step in program.steps[1:])}. Save as {target}.",
            files=files,
            steps=[solution(program.codes())],
            tests=tests_of({"the_result": check}, {f"{WORKDIR}/{source}": files[source]}, modes=False),
            metadata={"composition": names},
            wrong={name: solution(program.codes([miss])) for name, miss in one_miss_a_step(rng, program).items()},
            right={"in-python": f"{writing('/tmp/solve.py', other)}\npython3 -S /tmp/solve.py"},
            undo=f"rm -f {target}",
            known_modes=False,
        )

    return attempt
