"""Mounts a sandbox's files and hands them to bubblewrap or Apptainer. All of it runs in a child of the warden."""

import json
import os
from contextlib import suppress
from typing import Any

from . import linux, seccomp

STAGE = "/tmp"  # covered only in a mount table of the sandbox's own
ROOT, UPPER = f"{STAGE}/root", f"{STAGE}/upper"
# Process 1 of a sandbox reports that it is up, then reaps orphans. The agent can neither signal nor trace it.
INIT = "echo ready; exec >&- 2>&-; while read _; do :; done"


def mount_root(layers: list[str], disk_mb: int) -> None:
    """The image at ROOT, with writes going to UPPER on a tmpfs of this size."""
    linux.private_mounts()
    linux.mount("tmpfs", STAGE, f"size={disk_mb}m,nr_inodes={disk_mb * 256},mode=755")
    for name in ("upper", "work", "root", "shm"):
        os.mkdir(f"{STAGE}/{name}", 0o755)
    os.chmod(f"{STAGE}/shm", 0o1777)
    linux.mount_image(layers, ROOT, UPPER, f"{STAGE}/work")


def _init() -> list[str]:
    return ["/bin/bash" if os.path.lexists(f"{ROOT}/bin/bash") else "/bin/sh", "-c", INIT]


def bubblewrap(request: dict[str, Any], info: int, gate: int) -> None:
    """The new user namespace's first pid is written to `info`. It waits on `gate` for its id maps."""
    program = os.open(request["program"], os.O_RDONLY)
    mount_root(request["layers"], request["disk_mb"])
    rules = linux.memory_file(seccomp.FILTER)
    for fd in (info, gate, rules):
        os.set_inheritable(fd, True)
    argv = ["bwrap", "--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"]
    argv += [] if request["network"] else ["--unshare-net"]
    argv += ["--seccomp", str(rules)] if seccomp.FILTER else []
    argv += ["--info-fd", str(info), "--userns-block-fd", str(gate), "--hostname", "sandbox"]
    argv += ["--bind", ROOT, "/", "--proc", "/proc", "--dev", "/dev"]
    argv += ["--bind", f"{STAGE}/shm", "/dev/shm", "--remount-ro", "/dev", "--chdir", "/"]
    argv += ["--cap-drop", "ALL", "--cap-add", "CAP_WAKE_ALARM", "--as-pid-1", *_init()]
    os.execve(program, argv, {})


def apptainer(request: dict[str, Any], info: int, gate: int) -> None:
    """Apptainer runs as the root of a user namespace that we make, since its own would hold a single user."""
    program = request["program"]
    prefix = os.path.dirname(os.path.dirname(program))
    if prefix in ("/", "/usr", "/usr/local"):
        mount_root(request["layers"], request["disk_mb"])
    else:  # the stage may cover it, and the sandbox's root may not be let through the folders above it
        installed = linux.clone_tree(prefix)
        mount_root(request["layers"], request["disk_mb"])
        os.mkdir(f"{STAGE}/apptainer")
        linux.attach(installed, f"{STAGE}/apptainer")
        program = f"{STAGE}/apptainer{program.removeprefix(prefix)}"
    os.chdir(STAGE)
    linux.prctl(4, 1)  # PR_SET_DUMPABLE, or our id maps would belong to the host's root
    linux.unshare(linux.NEWUSER)
    os.write(info, json.dumps({"child-pid": os.getpid()}).encode())
    os.close(info)
    if not os.read(gate, 1):
        return
    argv = [program, "--silent", "exec", "--containall", "--no-init", "--writable", "--no-eval", "--pwd", "/"]
    argv += [] if request["network"] else ["--net", "--network", "none"]
    argv += ["--no-mount", "home,cwd,tmp,sys,hostfs,bind-paths", "--hostname", "sandbox"]
    argv += ["--bind", f"{STAGE}/shm:/dev/shm", "--no-privs", "--add-caps", "CAP_WAKE_ALARM", ROOT, *_init()]
    env = {"HOME": STAGE, "PATH": request["path"], "APPTAINER_CONFIGDIR": f"{STAGE}/config"}
    os.execve("/bin/sh", ["sh", "-c", '"$@"; exit', "-", *argv], env)  # Apptainer leaves our mount table; sh stays


def find_init(launcher: int) -> int | None:
    """The descendant that is process 1 of a pid namespace below ours."""
    pending = [launcher]
    while pending:
        pid = pending.pop()
        with suppress(OSError), open(f"/proc/{pid}/status") as status:
            if next(line for line in status if line.startswith("NSpid:")).split()[2:] == ["1"]:
                return pid
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as children:
                    pending += map(int, children.read().split())
    return None
