"""For each thing that a back end claims to offer, a trial that shows it in a real sandbox."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from drillyard.core.settings import SandboxSettings
from drillyard.sandbox import compose
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.backends.interface import Need
from drillyard.sandbox.backends.wiring import Wiring
from drillyard.sandbox.image import Image

_TIMEOUT_S = 120
_HOLD_40_MB = "python3 -c 'import time; held = b\"x\" * (40 << 20); time.sleep(60)'"
_SERVICES = """
services:
  main: {image: drillyard/base, depends_on: {web: {condition: service_healthy}}}
  web:
    image: drillyard/base
    command: python3 -m http.server 80
    healthcheck: {test: curl -f localhost, interval: 60s}
"""


@dataclass(frozen=True)
class Trial:
    shows: str
    run: Callable[[Image, str], Awaitable[bool]]
    """Given the built-in image and the back end's name."""


def _script(script: str, wiring: Wiring | None = None, **limits: Any) -> Callable[[Image, str], Awaitable[bool]]:
    async def run(image: Image, backend: str) -> bool:
        async with open_sandbox(image, SandboxSettings(backend=backend, **limits), wiring) as sandbox:
            done = await sandbox.exec(["bash", "-c", script], timeout_s=_TIMEOUT_S)
        return done.code == 0

    return run


async def _disk_is_capped(image: Image, backend: str) -> bool:
    """A write fails at once, or the writer is killed a moment later."""
    async with open_sandbox(image, SandboxSettings(backend=backend, disk_mb=8)) as sandbox:
        script = "echo began; head -c 20M /dev/zero > /big && sleep 65"  # a sandbox is measured at least once a minute
        done = await sandbox.exec(["bash", "-c", script], timeout_s=_TIMEOUT_S)
    return done.stdout == b"began\n" and done.code != 0 and not done.timed_out


async def _services_meet(_: Image, backend: str) -> bool:
    settings = SandboxSettings(backend=backend)
    plan = await compose.build(compose.parse(_SERVICES, {}), {}, settings, main="main", timeout_s=_TIMEOUT_S)
    async with compose.up(plan, settings) as sandboxes:
        return (await sandboxes["main"].exec(["curl", "-f", "web"], timeout_s=_TIMEOUT_S)).code == 0


TRIALS: dict[Need, Trial] = {
    "several users": Trial("A sandbox can have several users.", _script("[[ $(setpriv --reuid 1234 id -u) == 1234 ]]")),
    "sudo": Trial(
        "Set-uid programs such as sudo work.",
        _script("install -m 4755 /usr/bin/id /id && [[ $(setpriv --reuid 1234 /id -u) == 0 ]]"),
    ),
    "memory limit": Trial(
        "A cgroup bounds each sandbox as a whole.",
        _script(f"for n in 1 2 3; do {_HOLD_40_MB} & done; wait -n; (($? == 137))", memory_mb=96),
    ),
    "disk limit": Trial("What a sandbox writes is capped.", _disk_is_capped),
    "disk storage": Trial(
        "A large sandbox writes to disk, not to memory.",
        _script("head -c 48M /dev/zero > /big", memory_mb=32, disk_mb=2048),
    ),
    "cpu limit": Trial(
        "A cgroup can cap a sandbox's CPU time.",
        _script("TIMEFORMAT=%P; used=$( { time timeout 0.5 yes >/dev/null; } 2>&1 ); ((${used%.*} < 30))", cpus=0.1),
    ),
    "several services": Trial("A task can have several services, on a private network.", _services_meet),
    "own network": Trial(
        "A sandbox that has the network keeps its own ports.",
        _script("ip link show tap0", Wiring(own_network=True), network=True),
    ),
    "seccomp": Trial(
        "Every process in a sandbox runs under a filter.",
        _script("grep -q '^Seccomp:.2' /proc/self/status && ! unshare --net true"),
    ),
}
