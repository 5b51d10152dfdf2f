"""Proves that a back end works on this host before it runs its first episode. The proof is kept until the host changes.

A kernel or a file system that lacks something can let a sandbox start, and then fail a right command. That must stop
the job, since it would otherwise be scored as the agent's failure.
"""

import os
import secrets
from functools import cache
from importlib.metadata import version
from pathlib import Path

from drillyard.core.errors import DrillyardError, FaultError
from drillyard.core.files import write_atomic
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox import file_systems, host, store
from drillyard.sandbox.backends.interface import Sandbox
from drillyard.sandbox.backends.launcher import run_on_store, store_job
from drillyard.sandbox.guard import Guard
from drillyard.sandbox.image import Image
from drillyard.sandbox.user_ids import id_map

_TIMEOUT_S = 120
# Each replaces a file of the image with a folder, which is what an overlay on an unfit file system cannot do.
_AS_AGENT = "mv /etc/group /etc/moved; mkdir /etc/group; echo seen >/etc/group/probe"
_AS_GRADER = "rm /usr/bin/env; mkdir /usr/bin/env; cat /etc/group/probe"
_NEEDED = ("bin/sh", "bin/rm", "bin/mv", "bin/mkdir", "bin/cat", "usr/bin/env", "etc/group")


class _TestSettings(SandboxSettings):
    """Those of the self-test's own sandbox, which must not wait for the self-test."""


async def require(sandbox: Sandbox) -> None:
    """Raises DrillyardError, which ends the job. It is tried on the base of the first image that is about to run."""
    name = f"self-test-{sandbox.name}-{os.uname().nodename}"
    if isinstance(sandbox.settings, _TestSettings) or _has_passed(name):
        return
    base = Image(sandbox.image.layers[:1])
    if all(os.path.lexists(store.store_dir() / base.layers[0] / path) for path in _NEEDED):
        async with store.locked(name):
            if not _has_passed(name):
                await run(type(sandbox), base)
                write_atomic(store.store_dir() / name, _host())


async def require_store() -> None:
    """Raises DrillyardError unless the image cache can hold a layer, and this kernel can mount one."""
    if _has_passed(name := f"self-test-store-{os.uname().nodename}"):
        return
    layer = f"partial/{secrets.token_hex(12)}"
    async with store.locked(name), store.locked(layer):
        try:
            if not _has_passed(name):
                await store_job("try_store", target=layer, owner=int(id_map().several_users))
                write_atomic(store.store_dir() / name, _host())
        except FaultError as error:
            raise DrillyardError(f"This host cannot hold images. {error}\n{host.kernel_advice()}".strip()) from None
        finally:
            await run_on_store(["rm", "-rf", layer])
            store.forget(layer)


async def run(kind: type[Sandbox], image: Image) -> None:
    settings = _TestSettings(backend=kind.name)
    try:
        async with kind(image, settings) as sandbox:
            done = await sandbox.exec(["/bin/sh", "-ec", _AS_AGENT], timeout_s=_TIMEOUT_S)
            if not done.code:
                done = await sandbox.exec(["/bin/sh", "-ec", _AS_GRADER], timeout_s=_TIMEOUT_S, guard=Guard())
        if done.stdout == b"seen\n":
            return
        cause = done.output.strip()[-300:] or f"exit code {done.code}"
    except FaultError as error:
        cause = str(error)
    remedy = host.kernel_advice() or file_systems.advice(store.cache_dir()) or "Try another back end with --sandbox."
    raise DrillyardError(f"The {kind.name} sandbox does not work on this host, so nothing was run: {cause}\n{remedy}")


def _has_passed(name: str) -> bool:
    proof = store.store_dir() / name
    return proof.exists() and proof.read_text() == _host()


@cache
def _host() -> str:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot} {version('drillyard')} {file_systems.kind_of(store.store_dir())}\n"
