"""`drillyard/base`: a small Debian with Python, pytest, Vim and the usual tools, made with mmdebstrap."""

import asyncio
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from drillyard.core.errors import DrillyardError
from drillyard.core.progress import log
from drillyard.sandbox import network, store
from drillyard.sandbox.ids import id_map
from drillyard.sandbox.interface import Image
from drillyard.sandbox.launcher import run_on_store

NAME = "drillyard/base"
SUITE = "bookworm"
PACKAGES = (
    "bc bzip2 ca-certificates curl file gawk git iproute2 jq less make netbase patch procps psmisc python-is-python3 "
    "python3 python3-pip python3-pytest python3-venv sqlite3 tree unzip vim wget xxd xz-utils zip"
)
# Run from the image's root. Debian's Python refuses `pip install`, which recipes written for Ubuntu 22.04 rely on.
FINISH = r"""
rm -f etc/apt/apt.conf.d/99mmdebstrap usr/lib/python3*/EXTERNALLY-MANAGED etc/resolv.conf
: > etc/resolv.conf
echo sandbox > etc/hostname
printf '127.0.0.1 localhost sandbox\n::1 localhost\n' > etc/hosts
printf '#!/bin/sh\nexit 101\n' > usr/sbin/policy-rc.d
chmod 755 usr/sbin/policy-rc.d
echo 'APT::Sandbox::User "root";' > etc/apt/apt.conf.d/50drillyard
"""
LAYER = store.layer_name(SUITE, PACKAGES, FINISH)


async def base_image() -> Image:
    """The built-in image, built now if this is its first use."""
    await store.ensure_layer(LAYER, _build)
    return Image((LAYER,))


async def _build(partial: str) -> None:
    await run_on_store(["mkdir", partial])  # fails at once on a host that cannot sandbox
    if not shutil.which("mmdebstrap"):
        raise DrillyardError(f"Building {NAME} needs mmdebstrap. Install it with `apt install mmdebstrap`.")
    log.info("Building %s. This happens once and takes a few minutes.", NAME)
    with tempfile.TemporaryDirectory(prefix="drillyard-") as scratch:
        archive = Path(scratch, "base.tar")
        options = [f"--aptopt={line}" for line in network.apt_options()]
        options += [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale", "info")]
        process = await asyncio.create_subprocess_exec(
            *("mmdebstrap", "--variant=apt", f"--include={PACKAGES}", *options, SUITE, str(archive)),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        try:
            async with asyncio.timeout(3600):
                said, _ = await process.communicate()
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()
        if process.returncode:
            ending = "\n".join(said.decode(errors="replace").splitlines()[-8:])
            raise DrillyardError(f"mmdebstrap failed:\n{ending}\nIt needs a Debian mirror and debian-archive-keyring.")
        # Device nodes cannot be made in a user namespace; each sandbox gets its own /dev.
        owners = [] if id_map().several_users else ["--no-same-owner"]
        await run_on_store(["tar", "-xpC", partial, "--numeric-owner", "--exclude=./dev/*", *owners], stdin=archive)
    await run_on_store(["sh", "-ec", f'cd "$0"\n{FINISH}', partial])
