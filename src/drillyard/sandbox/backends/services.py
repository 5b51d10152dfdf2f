"""Starts an image's own processes in a sandbox, and waits until they are ready and no longer."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from drillyard.core.errors import TaskError
from drillyard.core.text import printable
from drillyard.sandbox.backends.interface import Process, Sandbox
from drillyard.sandbox.backends.pipes import HeadAndTail
from drillyard.sandbox.image import Healthcheck

Restart = Literal["no", "on-failure", "always"]

_SETTLE_S = 30
_BACKGROUND_S = 5
"""How long busy processes are waited for once the start command has reached its final `sleep infinity`."""
_QUIET_S = 0.02
_TICKS_PER_S = 100
_SHORT_SLEEP_S, _MAX_SLEEPS = 10, 3
_KEEPS_ALIVE = re.compile(r"((/bin/)?(ba)?sh -c )?(sleep infinity|tail -f /dev/null)")
_SCRIPTS: dict[Restart, str] = {
    "no": 'exec "$@"',
    "on-failure": 'n=0; until "$@"; do code=$?; [ $((n += 1)) -lt 10 ] || exit $code; sleep 0.$n; done',
    "always": 'n=0; while :; do "$@"; code=$?; [ $((n += 1)) -lt 10 ] || exit $code; sleep 0.$n; done',
}
# The status line of every other thread, followed by the arguments of those that may be waiting on purpose. It fails if
# a thread came or went meanwhile, since a script that is between two steps would look idle.
_THREADS = """set -- /proc/[0-9]*/task/*/stat
for f; do
    read -r line <"$f" || continue
    case $line in
        "$$ "*) ;;
        *" (sleep) "* | *" (tail) "*) printf '%s\\t' "$line"; cat "${f%stat}cmdline"; echo ;;
        *) printf '%s\\t\\n' "$line" ;;
    esac
done 2>/dev/null
listed=$*
set -- /proc/[0-9]*/task/*/stat
[ "$listed" = "$*" ]"""
_THREAD = re.compile(r"(?m)^(\d+) \(.*\) (\w) (?:\S+ ){10}(\d+) (\d+) [^\t\n]*\t(.*)$")


@dataclass(frozen=True)
class _Thread:
    id: int
    running: bool
    ticks: int
    command: str

    @property
    def pauses(self) -> bool:
        """Whether it is a short `sleep`, after which a script will go on."""
        match = re.fullmatch(r"\S*sleep (\d*\.?\d+)s?", self.command)
        return match is not None and float(match[1]) <= _SHORT_SLEEP_S


class Started:
    """A start command that runs until it ends or its sandbox does. Its output is read all the while."""

    def __init__(self, sandbox: Sandbox, argv: Sequence[str], process: Process | None) -> None:
        self._argv, self._output = argv, HeadAndTail(8192)
        self._reading = sandbox.in_background(self._read(process)) if process else None
        self._exit = sandbox.in_background(process.wait()) if process else None

    async def _read(self, process: Process) -> None:
        while data := await process.read():
            self._output.add(data)
            await asyncio.sleep(0.005)  # an endless log must not take the trainer's core

    @property
    def output(self) -> str:
        return printable(self._output.value()[-2000:].decode(errors="replace")).strip()

    async def ended(self, timeout_s: float) -> bool:
        """Whether it ends within this time. Raises TaskError if it ends with a failure."""
        if not (self._exit and self._reading and (await asyncio.wait([self._exit], timeout=timeout_s))[0]):
            return False
        if code := self._exit.result():
            await asyncio.wait([self._reading], timeout=0.2)  # what it started may keep the stream open
            raise TaskError(f"The start command {_shown(self._argv)} failed with exit code {code}:\n{self.output}")
        return True


async def start(
    sandbox: Sandbox,
    argv: Sequence[str],
    *,
    user: str | None = None,
    env: Mapping[str, str] = {},
    restart: Restart = "no",
) -> Started:
    """Run `argv` in the background, and return once the sandbox is idle. Raises TaskError if it has failed by then.

    A command that only keeps a container alive is not run, since a sandbox needs none.
    """
    if not argv or _KEEPS_ALIVE.fullmatch(" ".join(argv)):
        return Started(sandbox, argv, None)
    script = f"exec </dev/null; {_SCRIPTS[restart]}"
    started = Started(sandbox, argv, await sandbox.spawn(["/bin/sh", "-c", script, "sh", *argv], user=user, env=env))
    await _settle(sandbox, started, _BACKGROUND_S if _KEEPS_ALIVE.search(" ".join(argv[-3:])) else 1)
    await started.ended(0)
    return started


async def _settle(sandbox: Sandbox, started: Started, patience_s: float) -> None:
    """A script that has paused several times, for longer than `patience_s`, is taken for a loop that never ends."""
    loop = asyncio.get_running_loop()
    began = looked_at = loop.time()
    left_s: float = _SETTLE_S
    before: set[_Thread] = set()
    pauses: set[int] = set()
    while left_s > 0:
        threads, complete = await _threads(sandbox)
        pausing = {thread for thread in threads if thread.pauses}
        threads -= pausing
        pauses |= {thread.id for thread in pausing}
        left_s -= _counted_s(before, threads, loop.time() - looked_at)
        looked_at = loop.time()
        if at_its_end := any(_KEEPS_ALIVE.fullmatch(thread.command) for thread in threads):
            left_s = min(left_s, _BACKGROUND_S)
        will_go_on = pausing and not at_its_end and (len(pauses) < _MAX_SLEEPS or looked_at - began < patience_s)
        if complete and threads == before and not will_go_on and not any(thread.running for thread in threads):
            return
        before = threads
        await started.ended(0)
        await asyncio.sleep(min(0.2, max(_QUIET_S, (looked_at - began) / 10)))


def _counted_s(before: set[_Thread], now: set[_Thread], passed_s: float) -> float:
    """Time that busy threads spent waiting for a core counts little, so a crowded host does not cut a start short."""
    earlier = {thread.id: thread.ticks for thread in before if thread.running}
    gains = [thread.ticks - earlier[thread.id] for thread in now if thread.running and thread.id in earlier]
    return min(passed_s, max(passed_s / 10, sum(gains) / _TICKS_PER_S)) if gains else passed_s


async def _threads(sandbox: Sandbox) -> tuple[set[_Thread], bool]:
    done = await sandbox.exec(["/bin/sh", "-c", _THREADS], timeout_s=_SETTLE_S)
    threads = {
        _Thread(int(number), state in "RD", int(user) + int(system), command.replace("\0", " ").strip())
        for number, state, user, system, command in _THREAD.findall(done.stdout.decode(errors="replace"))
    }
    return threads, not done.code


async def wait_healthy(
    sandbox: Sandbox,
    healthcheck: Healthcheck,
    *,
    user: str | None = None,
    env: Mapping[str, str] = {},
    started: Started | None = None,
) -> None:
    """Raises TaskError if the check still fails when Docker would give up, or as soon as `started` has failed.

    The check is tried often, but only one failure in each interval after the start period counts.
    """
    loop = asyncio.get_running_loop()
    began = loop.time()
    first_gap_s = max(healthcheck.interval_s, healthcheck.start_interval_s if healthcheck.start_period_s else 0)
    counts_at, failures = began + healthcheck.start_period_s + first_gap_s, 0
    while True:
        tried_at = loop.time()
        done = await sandbox.exec(healthcheck.argv, timeout_s=healthcheck.timeout_s, user=user, env=env)
        if not done.code:
            return
        if started:
            await started.ended(0)
        if tried_at >= counts_at:
            counts_at, failures = loop.time() + healthcheck.interval_s, failures + 1
        if failures >= max(1, healthcheck.retries):
            cause = f"ran past {healthcheck.timeout_s:g} s" if done.timed_out else f"gave exit code {done.code}"
            printed = printable(done.output[-1000:]).strip()
            log = f"\nThe start command printed:\n{started.output}" if started and started.output else ""
            raise TaskError(
                f"The health check {_shown(healthcheck.argv)} did not pass in {loop.time() - began:.0f} s. "
                f"Its last try {cause}:\n{printed}{log}"
            )
        await asyncio.sleep(min(1, max(_QUIET_S, (loop.time() - began) / 5), max(0, counts_at - loop.time())))


def _shown(argv: Sequence[str]) -> str:
    return f"`{printable(' '.join(argv))[:200]}`"
