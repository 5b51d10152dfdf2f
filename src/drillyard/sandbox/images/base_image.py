"""`drillyard/base`: a small Debian with Python, pytest, Vim and the usual tools.

It is made with mmdebstrap or, on a host without that, from any Debian 12 image.
"""

import asyncio
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from drillyard.core.errors import DrillyardError
from drillyard.core.progress import log
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox import network, store
from drillyard.sandbox.backends.bubblewrap import builder
from drillyard.sandbox.backends.choose import ready
from drillyard.sandbox.backends.launcher import run_on_store, store_job
from drillyard.sandbox.builtin import FINISH, LAYER, PACKAGES, SUITE
from drillyard.sandbox.image import Image
from drillyard.sandbox.images import bases
from drillyard.sandbox.user_ids import id_map

NAME = "drillyard/base"
DEBIAN = "docker://debian:bookworm-slim"
_INSTALL = f"""
grep -qx VERSION_CODENAME={SUITE} /etc/os-release || {{ echo "It is not Debian 12." >&2; exit 1; }}
if ! dpkg -s {PACKAGES} >/dev/null 2>&1; then
    apt-get -o APT::Sandbox::User=root update
    DEBIAN_FRONTEND=noninteractive apt-get -o APT::Sandbox::User=root install -y --no-install-recommends {PACKAGES}
    apt-get clean
    rm -rf /var/lib/apt/lists/*
fi
{FINISH}"""
# What Docker's own Debian images have, beyond the packages that Debian requires.
_FINISH_MINIMAL = r"""
rm -f etc/apt/apt.conf.d/99mmdebstrap etc/resolv.conf
: > etc/resolv.conf
echo sandbox > etc/hostname
printf '127.0.0.1 localhost sandbox\n::1 localhost\n' > etc/hosts
printf '#!/bin/sh\nexit 101\n' > usr/sbin/policy-rc.d
chmod 755 usr/sbin/policy-rc.d
echo force-unsafe-io > etc/dpkg/dpkg.cfg.d/docker-apt-speedup
echo 'APT::Sandbox::User "root";' > etc/apt/apt.conf.d/50drillyard
echo 'Acquire::Languages "none";' > etc/apt/apt.conf.d/docker-no-languages
echo 'DPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb"; };' > etc/apt/apt.conf.d/docker-clean
rm etc/dpkg/dpkg.cfg.d/99mmdebstrap
"""


def is_named(name: str) -> bool:
    return name.removesuffix(":latest") in ("builtin", NAME)


def minimal_layer(suite: str) -> str:
    return store.layer_name(suite, _FINISH_MINIMAL)


async def minimal(suite: str) -> Image:
    """A Debian release with only the packages that it requires, as stand-ins start from."""
    layer = minimal_layer(suite)
    await store.ensure_layer(layer, lambda partial: _bootstrap(partial, suite, ["--variant=minbase"], _FINISH_MINIMAL))
    return Image((layer,))


def can_bootstrap() -> bool:
    return bool(shutil.which("mmdebstrap")) and (id_map().has_namespaces or not os.geteuid())


async def base_image(settings: SandboxSettings | None = None) -> Image:
    """The built-in image, built now if this is its first use."""
    await ready(settings or SandboxSettings())
    await store.ensure_layer(LAYER, _build)
    return Image((LAYER,))


async def _build(partial: str) -> None:
    log.info("Building %s. This happens once and takes a few minutes.", NAME)
    if source := os.environ.get("DRILLYARD_DEBIAN") or (None if can_bootstrap() else DEBIAN):
        await _from_debian(source, partial)
    else:
        await _bootstrap(partial, SUITE, ["--variant=apt", f"--include={PACKAGES}"], FINISH)


async def _from_debian(source: str, partial: str) -> None:
    remedy = "Install mmdebstrap, or set DRILLYARD_DEBIAN to a Debian 12 image: a name, a folder, a tar file or a SIF."
    try:
        debian = await bases.load(bases.source_of(source, trusted=True))
    except DrillyardError as error:
        raise DrillyardError(f"Cannot get {source}. {remedy}\n{str(error).splitlines()[-1]}") from None
    kind = builder("apptainer" if shutil.which("apptainer") and not shutil.which("bwrap") else "bubblewrap")
    async with kind(Image(debian.layers), SandboxSettings(network=True, disk_mb=2048, memory_mb=4096)) as sandbox:
        done = await sandbox.exec(["sh", "-ec", _INSTALL], timeout_s=3600)
        if done.code:
            raise DrillyardError(f"Cannot make {NAME} from {source}. {remedy}\n{done.output[-1000:]}")
        async with sandbox.snapshot() as image:
            await store_job("flatten", layers=image.layers, target=partial)


async def _bootstrap(partial: str, suite: str, packages: list[str], finish: str) -> None:
    with tempfile.TemporaryDirectory(prefix="drillyard-") as scratch:
        archive = Path(scratch, "base.tar")
        options = [f"--aptopt={line}" for line in network.apt_options()]
        options += [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale", "info")]
        process = await asyncio.create_subprocess_exec(
            *("mmdebstrap", *packages, *options, suite, str(archive)),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        try:
            async with asyncio.timeout(3600):
                said, _ = await process.communicate()
        except TimeoutError:
            raise DrillyardError("mmdebstrap did not finish in an hour. Check the Debian mirror.") from None
        finally:
            with suppress(ProcessLookupError):
                process.terminate()  # not killed, so that it unmounts what it has mounted
            await process.wait()
        if process.returncode:
            ending = "\n".join(said.decode(errors="replace").splitlines()[-8:])
            raise DrillyardError(f"mmdebstrap failed:\n{ending}\nIt needs a Debian mirror and debian-archive-keyring.")
        # Device nodes cannot be made in a user namespace; each sandbox gets its own /dev.
        owners = [] if id_map().several_users else ["--no-same-owner"]
        await run_on_store(["mkdir", partial])
        await run_on_store(["tar", "-xpC", partial, "--numeric-owner", "--exclude=./dev/*", *owners], stdin=archive)
    await run_on_store(["sh", "-ec", f'cd "$0"\n{finish}', partial])
