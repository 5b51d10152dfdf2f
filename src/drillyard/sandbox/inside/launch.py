"""Mounts a sandbox's files and hands them to bubblewrap or Apptainer. All of it runs in a child of the warden."""

import json
import os
import stat
from contextlib import suppress
from typing import Any

from . import files, linux, seccomp

STAGE = "/tmp"  # covered only in a mount table of the sandbox's own
_WRITES = f"{STAGE}/writes"
ROOT, UPPER = f"{STAGE}/root", f"{_WRITES}/upper"
_REMOUNT = 32
_PROCESSORS = "/sys/devices/system/cpu"  # lscpu and PyTorch read it
# Without a user namespace, a sandbox's root is the host's, who needs no capability to use these.
_READ_ONLY = ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs")
_HIDDEN = ("/proc/acpi", "/proc/asound", "/proc/scsi", "/proc/kcore", "/proc/keys", "/proc/timer_list")
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
# Process 1 of a sandbox reports that it is up, then reaps orphans. The agent can neither signal nor trace it.
INIT = "echo ready; exec >&- 2>&-; while read _; do :; done"


def mount_root(layers: list[str], disk_mb: int, folder: str | None = None) -> None:
    """The image at ROOT, with writes going to UPPER: in `folder`, or else on a tmpfs of this size."""
    linux.private_mounts()
    linux.mount("tmpfs", STAGE, f"size={disk_mb}m,nr_inodes={disk_mb * 256},mode=755")
    for name in ("writes", "root", "shm"):
        os.mkdir(f"{STAGE}/{name}", 0o755)
    os.chmod(f"{STAGE}/shm", 0o1777)
    if folder:
        linux.bind(folder, _WRITES)
    for path in (UPPER, f"{_WRITES}/work"):
        os.mkdir(path, 0o755)
    linux.mount_image(layers, ROOT, UPPER, f"{_WRITES}/work")


def _prepare(request: dict[str, Any]) -> list[tuple[str, bool]]:
    """Mount the image and carry out the request's `Wiring`, as the image's root so that no link leads out of it.

    Returns the paths that it has mounted on, outer ones first, and whether each is read-only.
    """
    mount_root(request["layers"], request["disk_mb"], request["folder"])
    wiring = request["wiring"]
    trees = [(mount, linux.clone_tree(mount["folder"])) for mount in wiring["shared"]]
    for mount in wiring["tmpfs"]:
        trees.append(
            (mount, linux.new_mount("tmpfs", ("size", f"{mount['size_mb']}m"), ("mode", f"{mount['mode']:o}")))
        )
    host = os.open("/", os.O_RDONLY)
    os.chroot(ROOT)
    os.chdir("/")
    _name_hosts(request["hosts"], wiring["hostname"], replace=wiring["hosts"] is not None)
    for path in wiring["removed"]:
        files.remove(path)
    for path in request["copied_up"]:
        with suppress(OSError):  # a later layer may have removed it
            os.chown(path, -1, -1, follow_symlinks=False)
    if request["copied_up"]:  # remounting makes the overlay forget their old inodes
        linux.mount("overlay", "/", "", _REMOUNT)
    mounted = []
    for mount, tree in sorted(trees, key=lambda pair: pair[0]["target"]):
        os.makedirs(mount["target"], 0o755, exist_ok=True)
        if mount.get("from_image"):
            _fill(tree, mount["target"])
        if read_only := mount.get("read_only", False):
            linux.make_read_only(tree)
        linux.attach(tree, target := os.path.realpath(mount["target"]))
        mounted.append((target, read_only))
    for path, mode in wiring["folders"]:
        if not os.path.isdir(path):
            os.makedirs(path, 0o755)
            os.chmod(path, mode)
    os.fchdir(host)
    os.chroot(".")
    return mounted


def _name_hosts(hosts: str, hostname: str, *, replace: bool) -> None:
    """An image made for Docker leaves /etc/hosts to the engine. Unless `replace`, the image's lines are kept."""
    kept = b""
    if not replace and os.path.isfile("/etc/hosts"):
        with open("/etc/hosts", "rb") as file:
            kept = file.read(1 << 20) + b"\n"
        if hostname.encode() in kept.split():
            return
    os.makedirs("/etc", 0o755, exist_ok=True)
    files.remove("/etc/hosts")
    files.create("/etc/hosts", kept.lstrip() + hosts.encode(), 0o644)
    if replace:
        files.remove("/etc/hostname")
        files.create("/etc/hostname", hostname.encode() + b"\n", 0o644)


def _fill(tree: int, source: str) -> None:
    """As in Docker, an empty volume takes the files, owner and mode of the folder that it covers."""
    root, volume = os.open("/", os.O_RDONLY), os.open(".", os.O_RDONLY, dir_fd=tree)
    if not os.listdir(volume):
        status = os.stat(source)
        os.chown(volume, status.st_uid, status.st_gid)
        os.chmod(volume, status.st_mode & 0o7777)
        os.chroot(source)
        files.copy_root(volume)
        os.fchdir(root)
        os.chroot(".")


def _init() -> list[str]:
    return ["/bin/bash" if os.path.lexists(f"{ROOT}/bin/bash") else "/bin/sh", "-c", INIT]


def bubblewrap(request: dict[str, Any], info: int, gate: int) -> None:
    """The new user namespace's first pid is written to `info`. It waits on `gate` for its id maps."""
    program = os.open(request["program"], os.O_RDONLY)
    _prepare(request)
    rules = linux.memory_file(seccomp.FILTER)
    for fd in (info, gate, rules):
        os.set_inheritable(fd, True)
    argv = ["bwrap", "--unshare-pid", "--unshare-ipc", "--unshare-uts"]
    argv += (
        ["--unshare-user", "--userns-block-fd", str(gate)] if request["user_namespace"] else ["--block-fd", str(gate)]
    )
    argv += [] if request["network"] else ["--unshare-net"]
    argv += ["--seccomp", str(rules)] if seccomp.FILTER else []
    argv += ["--info-fd", str(info), "--hostname", request["wiring"]["hostname"]]
    argv += ["--bind", ROOT, "/", "--proc", "/proc", "--dev", "/dev"]
    argv += ["--bind", f"{STAGE}/shm", "/dev/shm", "--remount-ro", "/dev", "--chdir", "/"]
    if os.path.isdir(_PROCESSORS) and files.is_folder(f"{ROOT}/sys"):
        argv += ["--tmpfs", "/sys", "--ro-bind", _PROCESSORS, _PROCESSORS, "--remount-ro", "/sys"]
    argv += ["--cap-drop", "ALL", "--cap-add", "CAP_WAKE_ALARM", "--as-pid-1", *_init()]
    os.execve(program, argv, {})


def apptainer(request: dict[str, Any], info: int, gate: int) -> None:
    """Apptainer runs as the root of a user namespace that we make, since its own would hold a single user.

    On a host that has none, it runs as the host's root.
    """
    program = request["program"]
    prefix = os.path.dirname(os.path.dirname(program))
    if prefix in ("/", "/usr", "/usr/local"):
        mounted = _prepare(request)
    else:  # the stage may cover it, and the sandbox's root may not be let through the folders above it
        installed = linux.clone_tree(prefix)
        mounted = _prepare(request)
        os.mkdir(f"{STAGE}/apptainer")
        linux.attach(installed, f"{STAGE}/apptainer")
        program = f"{STAGE}/apptainer{program.removeprefix(prefix)}"
    binds: list[str] = []
    for number, (target, read_only) in enumerate(reversed(mounted)):  # Apptainer takes no root that has mounts in it
        os.mkdir(aside := f"{STAGE}/mount{number}")
        linux.bind(ROOT + target, aside)
        linux.detach(ROOT + target)
        binds[:0] = ["--bind", f"{aside}:{target}:{'ro' if read_only else 'rw'}"]
    os.chdir(STAGE)
    if request["user_namespace"]:
        linux.prctl(4, 1)  # PR_SET_DUMPABLE, or our id maps would belong to the host's root
        linux.unshare(linux.NEWUSER)
    else:
        binds += _shield_host()
    os.write(info, json.dumps({"child-pid": os.getpid()}).encode())
    os.close(info)
    if not os.read(gate, 1):
        return
    argv = [program, "--silent", "exec", "--containall", "--no-init", "--writable", "--no-eval", "--pwd", "/"]
    argv += [] if request["network"] else ["--net", "--network", "none"]
    argv += ["--no-mount", "home,cwd,tmp,sys,hostfs,bind-paths", "--hostname", request["wiring"]["hostname"]]
    argv += binds
    argv += ["--bind", f"{STAGE}/shm:/dev/shm", "--no-privs", "--add-caps", "CAP_WAKE_ALARM", ROOT, *_init()]
    env = {"HOME": STAGE, "PATH": request["path"], "APPTAINER_CONFIGDIR": f"{STAGE}/config"}
    os.execve("/bin/sh", ["sh", "-c", '"$@"; exit', "-", *argv], env)  # Apptainer leaves our mount table; sh stays


def _shield_host() -> list[str]:
    """Swap the host's devices for copies. Returns the flags that close the host's settings, as Docker closes them."""
    for name in _DEVICES:
        os.mknod(copy := f"{STAGE}/{name}", stat.S_IFCHR, os.stat(f"/dev/{name}").st_rdev)
        os.chmod(copy, 0o666)
        linux.bind(copy, f"/dev/{name}")
    os.mkdir(empty := f"{STAGE}/empty")
    covers = {path: path for path in _READ_ONLY}
    covers |= {path: empty if os.path.isdir(path) else "/dev/null" for path in _HIDDEN}
    return [f"--bind={cover}:{path}:ro" for path, cover in covers.items() if os.path.exists(path)]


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
