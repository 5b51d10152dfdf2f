from collections.abc import Callable
from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family

SCRIPT = """#!/bin/bash
[ -f "$1" ] || exit {code}
awk -F'{separator}' -v name="$2" 'NR == 1 {{for (i = 1; i <= NF; i++) if ($i == name) c = i; next}}
    {{{step}}} END {{print r}}' "$1"
"""


def draft(rng: Random) -> Draft:
    work_out: Callable[[list[int]], int]
    what, step, work_out = rng.choice(
        (
            ("sum", "r += $c", sum),
            ("largest value", "if (NR == 2 || $c > r) r = $c", max),
            ("smallest value", "if (NR == 2 || $c < r) r = $c", min),
        )
    )
    script, separator, code = kit.pick(rng, "column.sh", "colstat.sh"), kit.pick(rng, ",", ";", ":"), rng.randint(2, 9)
    sample, columns = ({name: rng.sample(range(-99, 999), 6) for name in kit.nouns(rng, 3)} for _ in range(2))
    shown, hidden = (
        kit.table([list(data), *zip(*data.values(), strict=True)], separator) for data in (sample, columns)
    )
    goal = kit.pick(rng, "Write an executable script,", "I keep doing this by hand, so make me an executable script,")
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


FAMILY = Family("scripting", "medium", draft)
