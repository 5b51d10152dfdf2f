from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family

WORKER = """#!/bin/bash
: "${QUEUE:?name the queue in the variable QUEUE}"
while read -rt 1 <> <(:) || :; do :; done
"""


def draft(rng: Random) -> Draft:
    script, queue, niceness = f"{rng.choice(kit.SERVICES)}-worker.sh", rng.choice(words.WORDS), rng.randint(15, 19)
    goal = kit.pick(rng, f"Start ./{script} in the background", f"Launch ./{script} so that it keeps running")
    return Draft(
        instruction=f"{goal}, working on the queue {queue} (the script shows how to tell it). Run it under "
        f"`nice -n {niceness}`, and save its process id in worker.pid.",
        files={script: WORKER} | kit.bystanders(rng),
        steps=[
            f"cat {script}",
            f"QUEUE={queue} "
            + kit.background(f"nice -n {niceness} ./{script}", "grep -qa ^/bin/bash.\\\\./ /proc/$!/cmdline")
            + "; echo $! > worker.pid",
        ],
        checks=[
            "pid = int(read('worker.pid'))\n"
            f"assert b'{script}' in Path(f'/proc/{{pid}}/cmdline').read_bytes()\n"
            f"assert b'QUEUE={queue}' in Path(f'/proc/{{pid}}/environ').read_bytes().split(b'\\0')\n"
            f"assert os.getpriority(os.PRIO_PROCESS, pid) >= {niceness}"
        ],
        touches=["worker.pid"],
    )


FAMILY = Family("processes", "medium", draft)
