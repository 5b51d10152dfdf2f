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

    def table(data: dict[str, list[int]]) -> str:
        return common.table([list(data), *zip(*data.values(), strict=True)], separator)

    goal = pick(rng, "Write an executable script,", "I keep doing this by hand, so make me an executable script,")
    # All above 0, all below, and with the extremes first and last. Some names are parts of others.
    rows, noun = range(rng.randint(110, 140)), next(iter(columns))
    long = {
        f"{noun}_up": sorted(rng.randint(5, 999) + 1000 * row for row in rows),
        f"net_{noun}": sorted((-rng.randint(5, 999) - 1000 * row for row in rows), reverse=True),
        noun: [rng.randint(-99, 9999) for _ in rows],
        f"{noun}_down": sorted((rng.randint(5, 999) + 1000 * row for row in rows), reverse=True),
    }
    # Zeros, repeated values, more digits than awk or 32 bits hold by default, and a tenth column.
    wide = {f"{noun}{n}": [n * 3_000_000_001, 0, 7 * n, 7 * n] for n in (1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 10)}
    hidden = {"my data": columns, "long": long, "short": {noun: [rng.randint(1, 99)]}, "wide.txt": wide}
    wanted = {f"'{file}' {name}": work_out(data[name]) for file, data in hidden.items() for name in data}
    return Draft(
        instruction=f"{goal} used as `./{script} FILE COLUMN`, that prints the {what} of the named column. Files are "
        f"laid out like sample.txt, but their columns differ. If FILE does not exist, it exits with status {code}. "
        + common.UNPRIVILEGED,
        files={"sample.txt": table(sample)},
        steps=[
            "cat sample.txt",
            f"cat > {script} <<'EOF'\n{SCRIPT.format(code=code, separator=separator, step=step)}EOF\nchmod +x {script}",
        ],
        checks=[
            f"files = { {file: table(data) for file, data in hidden.items()}!r}\n"
            f"with scratch(files, {script!r}) as sh:\n"
            f"    for arguments, value in {wanted!r}.items():\n"
            f"        code, printed = sh(f'./{script} {{arguments}}')\n"
            "        assert code == 0 and float(printed) == value, arguments\n"
            f"    assert sh('./{script} absent x')[0] == sh('./{script} \"long gone\" {noun}')[0] == {code}\n"
            "    assert {name: read(name) for name in files} == files"
        ],
        touches=[script],
    )


@family("scripting", "medium")
def write_retry_script(rng: Random) -> Draft:
    script, code = pick(rng, "retry.sh", "again.sh", "persist.sh"), rng.randint(3, 40)
    tries, fixed = rng.randint(3, 5), rng.random() < 0.5
    flaky = '#!/bin/sh\necho "$#:$3:$4:$5:$6" >> calls\necho tried\necho warned >&2\n'
    flaky += "n=$(wc -l < calls)\n[ $n -ge $1 ] || exit $(($2))\n"
    usage, count = ("COMMAND [ARG...]", f"{tries}") if fixed else ("N COMMAND [ARG...]", "N")
    # The attempts allowed, the attempt that succeeds, the status of the others as a sum over `n`, and that of the last.
    runs = [
        (most, needed, f"{code}+n", code + most)
        for most in ((tries,) if fixed else (1, tries, 11))
        for needed in (1, 2, most, most + 1, 99)
    ]
    runs += [(tries, 99, f"{status}", status) for status in (1, 2, 126, 127, 130, 255)]
    trials = {
        f"""./{script} {"" if fixed else most} ./flaky {needed} {status} 'a  b;' '' '* $HOME "' -n""": (
            0 if needed <= most else last,
            ['6:a  b;::* $HOME ":-n'] * min(most, needed),
        )
        for most, needed, status, last in runs
    }
    files = {"flaky": flaky, "bin/sleep": '#!/bin/sh\n[ "$1" = 0 ] || echo paused >> calls\n'}
    body = f'{f"n={tries}" if fixed else "n=$1; shift"}\nwhile ((n--)); do "$@" && exit; code=$?; done\nexit $code\n'
    goal = pick(rng, "Our CI has flaky steps.", "A download fails now and then.", "I need a small wrapper.")
    return Draft(
        instruction=f"{goal} Write an executable script, used as `./{script} {usage}`, that runs the command until it "
        f"succeeds, at most {count} times and with no pause. It exits with the status of the last attempt. Arguments "
        f"may contain spaces, and the command's output is shown. {common.UNPRIVILEGED}",
        files=common.bystanders(rng),
        steps=[common.put(script, f"#!/bin/bash\n{body}") + f"chmod +x {script}"],
        checks=[
            f"with scratch({files!r}, {script!r}) as sh:\n"
            f"    for call, wanted in {trials!r}.items():\n"
            "        code, printed = sh(f': > calls; PATH=$PWD/bin:$PATH {call} 2> errors')\n"
            "        assert (code, lines('calls')) == wanted\n"
            "        assert printed.splitlines().count('tried') == len(wanted[1])\n"
            "        assert (printed + read('errors')).splitlines().count('warned') == len(wanted[1])"
        ],
        touches=[script],
    )
