"""Families in which the agent writes a script, which the tests then run."""

from collections.abc import Callable
from random import Random

from drillyard.worlds.terminal.generator import common
from drillyard.worlds.terminal.generator.common import pick
from drillyard.worlds.terminal.generator.family import Draft, family

SCRIPT = """#!/bin/bash
[ -f "$1" ] || exit {code}
awk -F'{separator}' -v name="$2" 'NR == 1 {{for (i = 1; i <= NF; i++) if ($i == name) c = i; next}}
    {{{step}}} END {{print r}}' "$1"
"""


@family("scripting", "medium")
def write_column_script(rng: Random) -> Draft:
    work_out: Callable[[list[int]], int]
    what, step, work_out = rng.choice(
        (
            ("sum", "r += $c", sum),
            ("largest value", "if (NR == 2 || $c > r) r = $c", max),
            ("smallest value", "if (NR == 2 || $c < r) r = $c", min),
        )
    )
    script = pick(rng, "column.sh", "colstat.sh")
    separator = pick(rng, ",", ";", ":")
    code = rng.randint(2, 9)
    sample, columns = ({name: rng.sample(range(-99, 999), 6) for name in common.nouns(rng, 3)} for _ in range(2))
    shown, hidden = (
        common.table([list(data), *zip(*data.values(), strict=True)], separator) for data in (sample, columns)
    )
    goal = pick(rng, "Write an executable script,", "I keep doing this by hand, so make me an executable script,")
    return Draft(
        instruction=f"{goal} used as `./{script} FILE COLUMN`, that prints the {what} of the named column. Files are "
        f"laid out like sample.txt, but their columns differ. If FILE does not exist, it exits with status {code}.",
        files={"sample.txt": shown},
        steps=[
            "cat sample.txt",
            f"cat > {script} <<'EOF'\n{SCRIPT.format(code=code, separator=separator, step=step)}EOF\nchmod +x {script}",
        ],
        checks=[
            f"scratch({{'my data': {hidden!r}}}, {script!r})\n"
            f"for name, value in { {name: work_out(values) for name, values in columns.items()}!r}.items():\n"
            f"""    assert run(f"./{script} 'my data' {{name}}").strip() == str(value)\n"""
            f"assert status('./{script} absent x')[0] == {code}"
        ],
        touches=[script],
    )


@family("scripting", "medium")
def write_retry_script(rng: Random) -> Draft:
    script, code = pick(rng, "retry.sh", "again.sh", "persist.sh"), rng.randint(3, 40)
    tries, fixed = rng.randint(3, 5), rng.random() < 0.5
    flaky = f'#!/bin/sh\necho "$1" >> calls\n[ $(wc -l < calls) -ge $2 ] || exit {code}\n'
    usage, count = ("COMMAND [ARG...]", f"{tries}") if fixed else ("N COMMAND [ARG...]", "N")
    call = f"./{script} {'' if fixed else tries} ./flaky 'a b'"
    body = f'{f"n={tries}" if fixed else "n=$1; shift"}\nwhile ((n--)); do "$@" && exit; code=$?; done\nexit $code\n'
    goal = pick(rng, "Our CI has flaky steps.", "A download fails now and then.", "I need a small wrapper.")
    return Draft(
        instruction=f"{goal} Write an executable script, used as `./{script} {usage}`, that runs the command until it "
        f"succeeds, at most {count} times and with no pause. It exits with the status of the last attempt. Arguments "
        "may contain spaces.",
        files=common.bystanders(rng),
        steps=[common.put(script, f"#!/bin/bash\n{body}") + f"chmod +x {script}"],
        checks=[
            f"scratch({{'flaky': {flaky!r}}}, {script!r})\n"
            f"assert status({f'{call} {needed}'!r})[0] == {status} and lines('calls') == ['a b'] * {calls}"
            for needed, status, calls in ((2, 0, 2), (99, code, tries))
        ],
        touches=[script],
    )
