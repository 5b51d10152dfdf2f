"""Families in which a background process has to be started."""

from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import common
from drillyard.worlds.terminal.generator.common import pick
from drillyard.worlds.terminal.generator.family import Draft, family

DAEMON = """#!/bin/bash
cd "$(dirname "$0")"
if [ -e run/{0}.lock ]; then echo "already running as $(cat run/{0}.lock)" >&2; exit 1; fi
echo $$ > run/{0}.lock
while read -rt 1 <> <(:) || :; do :; done
"""
WORKER = """#!/bin/bash
: "${QUEUE:?name the queue in the variable QUEUE}"
while read -rt 1 <> <(:) || :; do :; done
"""


@family("processes", "medium")
def stale_lock(rng: Random) -> Draft:
    name, other = rng.sample(common.SERVICES, 2)
    lock = f"run/{name}.lock"
    goal = pick(
        rng,
        f"Since the machine crashed, ./{name}d.sh refuses to start.",
        f"./{name}d.sh claims to be running, but it is not.",
    )
    return Draft(
        instruction=f"{goal} Remove what blocks it, without editing it, and leave it running in the background.",
        files={f"{name}d.sh": DAEMON.format(name)}
        | {path: f"{rng.randint(3_000_000, 4_000_000)}\n" for path in (lock, f"run/{other}.lock")},
        steps=[f"cat {name}d.sh {lock}; ps ax", f"rm {lock}\n" + common.background(f"./{name}d.sh", f"[ -s {lock} ]")],
        checks=[f"assert runs_alone(int(read({lock!r})), '{name}d.sh', 'bash')"],
        touches=[lock],
    )


@family("processes", "medium")
def start_worker(rng: Random) -> Draft:
    script, queue, niceness = f"{rng.choice(common.SERVICES)}-worker.sh", rng.choice(words.WORDS), rng.randint(15, 19)
    goal = pick(rng, f"Start ./{script} in the background", f"Launch ./{script} so that it keeps running")
    return Draft(
        instruction=f"{goal}, working on the queue {queue} (the script shows how to tell it). Run it under "
        f"`nice -n {niceness}`, and save its process id in worker.pid.",
        files={script: WORKER} | common.bystanders(rng),
        steps=[
            f"cat {script}",
            f"QUEUE={queue} "
            + common.background(f"nice -n {niceness} ./{script}", "grep -qa ^/bin/bash.\\\\./ /proc/$!/cmdline")
            + "; echo $! > worker.pid",
        ],
        checks=[
            "pid = int(read('worker.pid'))\n"
            f"assert runs_alone(pid, {script!r}, 'bash')\n"
            f"assert b'QUEUE={queue}' in Path(f'/proc/{{pid}}/environ').read_bytes().split(b'\\0')\n"
            f"assert os.getpriority(os.PRIO_PROCESS, pid) == min(19, os.getpriority(os.PRIO_PROCESS, 0) + {niceness})"
        ],
        touches=["worker.pid"],
    )
