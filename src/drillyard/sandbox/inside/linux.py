"""The system calls that Python, or conda's build of it, does not wrap, and the helper processes' message format."""

import ctypes
import json
import os
import socket
import sys
from collections.abc import Iterable, Sequence
from typing import Any

NEWNS, NEWCGROUP, NEWUTS, NEWIPC = 0x20000, 0x2000000, 0x4000000, 0x8000000
NEWUSER, NEWPID, NEWNET = 0x10000000, 0x20000000, 0x40000000
AT_FDCWD = -100

if sys.platform == "linux":
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.syscall.restype = ctypes.c_long
# The newer calls have the same numbers on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _FSOPEN, _FSCONFIG, _FSMOUNT, _MOUNT_SETATTR = 428, 429, 430, 431, 432, 442
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434


def _checked(what: str, result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{what}: {os.strerror(number)}")
    return result


def _syscall(what: str, *args: int | str | None) -> int:
    words = [os.fsencode(arg) if isinstance(arg, str) else ctypes.c_long(arg or 0) for arg in args]
    return _checked(what, _libc.syscall(*words))


def unshare(flags: int) -> None:
    _checked("unshare", _libc.unshare(flags))


def setns(fd: int, flags: int) -> None:
    _checked("setns", _libc.setns(fd, flags))


def pidfd_open(pid: int) -> int:
    return _syscall("pidfd_open", _PIDFD_OPEN, pid, 0)


def pidfd_kill(pidfd: int) -> None:
    _syscall("pidfd_send_signal", _PIDFD_SEND_SIGNAL, pidfd, 9, None, 0)


def prctl(option: int, value: int) -> None:
    _checked("prctl", _libc.prctl(option, *(ctypes.c_ulong(word) for word in (value, 0, 0, 0))))


def install_filter(program: bytes) -> None:
    """Apply a seccomp filter. With CAP_SYS_ADMIN this needs no `no_new_privs`, which would break sudo."""
    rows = ctypes.create_string_buffer(program, len(program))
    header = (ctypes.c_ulong * 2)(len(program) // 8, ctypes.addressof(rows))
    _checked("seccomp", _libc.prctl(22, ctypes.c_ulong(2), header, 0, 0))


def allow_setuid(path: str) -> None:
    attributes = (ctypes.c_uint64 * 4)(0, 2, 0, 0)  # clear MOUNT_ATTR_NOSUID
    _syscall("allow set-uid", _MOUNT_SETATTR, AT_FDCWD, path, 0, ctypes.addressof(attributes), 32)


def make_read_only(tree: int) -> None:
    attributes = (ctypes.c_uint64 * 4)(1, 0, 0, 0)  # set MOUNT_ATTR_RDONLY
    _syscall("make read-only", _MOUNT_SETATTR, tree, "", 0x1000, ctypes.addressof(attributes), 32)  # AT_EMPTY_PATH


def detach(path: str) -> None:
    """Unmount `path` if it is a mount."""
    _libc.umount2(os.fsencode(path), 2 | 8)  # MNT_DETACH | UMOUNT_NOFOLLOW


def private_mounts() -> None:
    """Move to a copy of the mount table whose changes nobody else sees."""
    unshare(NEWNS)
    _checked("mount", _libc.mount(None, b"/", None, ctypes.c_ulong(0x4000 | 0x40000), None))  # MS_REC | MS_PRIVATE


def new_mount(kind: str, *options: tuple[str, str | None]) -> int:
    """A file system that is attached nowhere yet. An option whose value is None is a flag."""
    context = _syscall(f"open {kind}", _FSOPEN, kind, 1)
    try:
        for key, value in options:
            _syscall(f"{kind} option {key}", _FSCONFIG, context, 0 if value is None else 1, key, value, 0)
        _syscall(f"create {kind}", _FSCONFIG, context, 6, None, None, 0)
        return _syscall(f"mount {kind}", _FSMOUNT, context, 1, 0)
    finally:
        os.close(context)


def mount(kind: str, target: str, options: str, flags: int = 0) -> None:
    name = kind.encode()
    _checked(f"mount {kind}", _libc.mount(name, os.fsencode(target), name, ctypes.c_ulong(flags), options.encode()))


def mount_image(layers: Sequence[str], target: str, upper: str, work: str) -> None:
    """Stack layers, given bottom first as paths relative to the store, with writes going to `upper`."""
    writes = f"upperdir={upper},workdir={work},volatile"  # or unmounting would flush the whole disk
    mount("overlay", target, f"lowerdir={':'.join(reversed(layers))},{writes},userxattr")


def image_tree(layers: Sequence[str]) -> int:
    """A detached, read-only mount of an image. The working folder must be the store."""
    lower = ":".join([*reversed(layers), "empty"])
    if len(lower) < 256:  # the most that one option holds
        return new_mount("overlay", ("lowerdir", lower), ("userxattr", None))
    os.mkdir(point := f"partial/mount-{os.urandom(8).hex()}")
    try:
        mount("overlay", point, f"lowerdir={lower},userxattr")
        return clone_tree(point)
    finally:
        detach(point)
        os.rmdir(point)


def clone_tree(path: str, dir_fd: int = AT_FDCWD) -> int:
    """A detached copy of the mounts at and under `path`. A final symbolic link is not followed."""
    return _syscall(f"clone {path}", _OPEN_TREE, dir_fd, path, 1 | os.O_CLOEXEC | 0x8000 | 0x100)


def attach(tree: int, path: str) -> None:
    _syscall(f"attach {path}", _MOVE_MOUNT, tree, "", AT_FDCWD, path, 4)


def bind(source: str, target: str, dir_fd: int = AT_FDCWD) -> None:
    tree = clone_tree(source, dir_fd)
    attach(tree, target)
    os.close(tree)


def keep_capabilities(keep: Iterable[int]) -> None:
    """Give up every other capability, for this process and all that it starts."""
    mask = sum(1 << number for number in keep)
    for number in range(64):
        if not mask >> number & 1 and _libc.prctl(24, ctypes.c_ulong(number), 0, 0, 0) < 0:  # PR_CAPBSET_DROP
            if number < 38:
                _checked("drop a capability", -1)
            break  # past the last one that this kernel knows
    low, high = mask & 0xFFFFFFFF, mask >> 32
    header, data = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)(low, low, 0, high, high, 0)
    _checked("capset", _libc.capset(header, data))


def memory_file(data: bytes) -> int:
    fd = _checked("memfd_create", _libc.memfd_create(b"drillyard", 1))  # MFD_CLOEXEC
    with open(fd, "wb", closefd=False) as file:
        file.write(data)
    os.lseek(fd, 0, os.SEEK_SET)
    return fd


def send(channel: socket.socket, message: dict[str, Any], fds: Sequence[int] = ()) -> None:
    """One request of any size, with descriptors."""
    body = memory_file(json.dumps(message).encode())
    try:
        socket.send_fds(channel, [b"."], [body, *fds])
    finally:
        os.close(body)


def receive(channel: socket.socket) -> tuple[dict[str, Any], list[int]] | None:
    """The next request, or None when the other side has gone."""
    data, fds, _, _ = socket.recv_fds(channel, 1, 16)
    if not data:
        return None
    for fd in fds:
        os.set_inheritable(fd, False)
    with open(fds[0], "rb") as body:
        return json.loads(body.read()), fds[1:]
