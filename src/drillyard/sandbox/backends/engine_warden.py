"""On a host that forbids user namespaces, Docker or Podman runs the warden, so that images can still be built.

The container is empty but for the host's system folders, which are read-only, and the store. It builds images and runs
no episode. A build's steps run in it as the host's root, with Docker's default capabilities and our seccomp filter,
much as they would under `docker build`.
"""

import os
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from pathlib import Path

from drillyard.core.errors import DrillyardError
from drillyard.sandbox.store import store_dir

_EMPTY = "localhost/drillyard-empty"
_CAPABILITIES = ("SYS_ADMIN", "SYS_PTRACE", "NET_ADMIN", "WAKE_ALARM", "NET_RAW", "AUDIT_WRITE", "SYS_CHROOT")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")


def command(engine: str, argv: Sequence[str], code: Path, channel: Path) -> list[str]:
    """`argv` starts with this Python. `code` is the folder that it imports from, and `channel` a socket's path."""
    if subprocess.run([engine, "image", "inspect", _EMPTY], capture_output=True, timeout=120).returncode:
        nothing = bytes(tarfile.RECORDSIZE)
        done = subprocess.run([engine, "import", "-", _EMPTY], input=nothing, capture_output=True, timeout=120)
        if done.returncode:
            raise DrillyardError(
                f"{engine} does not work here ({done.stderr.decode(errors='replace').strip()[-300:]})."
            )
    python = os.path.realpath(argv[0])
    lent = {*filter(os.path.exists, _SYSTEM), os.path.realpath(sys.base_prefix), python, str(code)}
    volumes = [f"{path}:{path}:ro" for path in sorted(lent)] + [f"{path}:{path}" for path in (store_dir(), channel)]
    run = [engine, "run", "--rm", "--network=host", "--log-driver=none", "--tmpfs=/tmp"]
    run += [f"--cap-add={name}" for name in _CAPABILITIES]
    run += ["--security-opt=apparmor=unconfined", "--security-opt=seccomp=unconfined", "--security-opt=label=disable"]
    return [*run, *(f"--volume={one}" for one in volumes), f"--workdir={store_dir()}", _EMPTY, python, *argv[1:]]
