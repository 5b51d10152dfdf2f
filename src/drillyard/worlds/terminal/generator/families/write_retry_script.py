from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    script, code = kit.pick(rng, "retry.sh", "again.sh", "persist.sh"), rng.randint(3, 40)
    tries, fixed = rng.randint(3, 5), rng.random() < 0.5
    flaky = f'#!/bin/sh\necho "$1" >> calls\n[ $(wc -l < calls) -ge $2 ] || exit {code}\n'
    usage, count = ("COMMAND [ARG...]", f"{tries}") if fixed else ("N COMMAND [ARG...]", "N")
    call = f"./{script} {'' if fixed else tries} ./flaky 'a b'"
    body = f'{f"n={tries}" if fixed else "n=$1; shift"}\nwhile ((n--)); do "$@" && exit; code=$?; done\nexit $code\n'
    goal = kit.pick(rng, "Our CI has flaky steps.", "A download fails now and then.", "I need a small wrapper.")
    return Draft(
        instruction=f"{goal} Write an executable script, used as `./{script} {usage}`, that runs the command until it "
        f"succeeds, at most {count} times and with no pause. It exits with the status of the last attempt. Arguments "
        "may contain spaces.",
        files=kit.bystanders(rng),
        steps=[kit.put(script, f"#!/bin/bash\n{body}") + f"chmod +x {script}"],
        checks=[
            f"scratch({{'flaky': {flaky!r}}}, {script!r})\n"
            f"assert status({f'{call} {needed}'!r})[0] == {status} and lines('calls') == ['a b'] * {calls}"
            for needed, status, calls in ((2, 0, 2), (99, code, tries))
        ],
        touches=[script],
    )


FAMILY = Family("scripting", "medium", draft)
