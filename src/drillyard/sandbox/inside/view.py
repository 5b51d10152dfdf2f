"""The files as a grader sees them: the agent's data, live, with the image's own programs and libraries.

The root is a fresh tmpfs. Mounting over paths of the agent's tree would not do, since a process that the agent left
running could rename or remove the mount points. Nothing here changes the agent's files or is visible to it.
"""

import base64
import os
import stat
from contextlib import suppress
from typing import Any

from . import changes, files, linux

MAX_ROOT_ENTRIES = 2000
_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
_IMAGE = ".grader/image"
# What decides, under /etc, which code a program loads or runs when it starts.
_ETC_FROM_IMAGE = ("ld.so.preload", "ld.so.cache", "alternatives", "python3")
# Tools that obey a start-up file in the home folder. The files stay readable, but a test's call ignores them.
_WRAPPERS = {
    "jq": 'HOME=/nonexistent exec {} "$@"',
    "sqlite3": 'exec {} -batch -init /dev/null "$@"',
    "curl": 'exec {} -q "$@"',
    "wget": 'exec {} --no-config "$@"',
    "git": 'case " $* " in *" config "*) ;; *) export GIT_CONFIG_GLOBAL=/.grader/gitconfig GIT_CONFIG_NOSYSTEM=1\n'
    'esac; exec {} "$@"',
}


def _source(name: str) -> bytes:
    with open(os.path.join(os.path.dirname(__file__), name), "rb") as file:
        return file.read()


_COLD_GRADER = {name: _source(name) for name in ("cold.py", "lookup.py", "report.py")}


class Wrecked(Exception):
    """The agent left its files in a state that cannot be graded."""


def build(image: int, guard: dict[str, Any]) -> None:
    """Make the view this process's root. It must already be in the sandbox's mount namespace."""
    linux.unshare(linux.NEWNS)
    os.umask(0)
    agent = os.open("/", os.O_RDONLY | os.O_DIRECTORY)
    view = linux.new_mount("tmpfs", ("size", f"{guard['scratch_mb']}m"), ("mode", "755"))
    linux.attach(view, "/")
    os.fchdir(view)
    os.makedirs(_IMAGE, 0o755)
    linux.attach(image, _IMAGE)

    names = os.listdir(agent)
    if len(names) > MAX_ROOT_ENTRIES:
        raise Wrecked(f"more than {MAX_ROOT_ENTRIES} entries in /")
    trusted = {name for name in _SYSTEM if f"/{name}" not in guard["agent_paths"]}
    for name in set(names) - trusted - {".grader", "tests", "etc", "logs" if guard["reward_folder"] else ""}:
        _borrow(agent, name, name)
    if guard["reward_folder"]:
        _logs(agent)
    for name in trusted:
        if os.path.islink(f"{_IMAGE}/{name}"):
            os.symlink(os.readlink(f"{_IMAGE}/{name}"), name)
        elif os.path.isdir(f"{_IMAGE}/{name}"):
            _writable(f"{_IMAGE}/{name}", name)
    _etc(agent, keep="/etc" in guard["agent_paths"])
    for path in guard["mounted"]:
        _borrow(agent, path[1:], path[1:])
    _wrappers()
    os.mkdir("tests", 0o755)
    for name, (mode, data) in guard["files"].items():
        os.makedirs(os.path.dirname(f"tests/{name}"), 0o755, exist_ok=True)
        files.create(f"tests/{name}", base64.b64decode(data), mode)
    if guard["cold"]:
        os.mkdir(".grader/inside", 0o755)
        for name, source in _COLD_GRADER.items():
            files.create(f".grader/inside/{name}", source, 0o644)
    os.chroot(".")
    inferred = changes.shown(agent, guard) if guard["words"] is not None and "usr" in trusted else []
    for path in (*(path for path in guard["agent_paths"] if path.count("/") > 1), *inferred):
        _replace(agent, path)
    os.close(agent)
    os.close(view)


def _borrow(agent: int, path: str, target: str) -> None:
    """Show one of the agent's entries at `target`, unless one of its processes has just removed it."""
    with suppress(FileNotFoundError, NotADirectoryError):
        tree = linux.clone_tree(path, agent)
        try:
            mode = os.fstat(tree).st_mode
            if stat.S_ISDIR(mode):
                os.makedirs(target, 0o755, exist_ok=True)
            elif not os.path.lexists(target):
                os.makedirs(os.path.dirname(target) or ".", 0o755, exist_ok=True)
                if stat.S_ISLNK(mode):
                    os.symlink(os.readlink("", dir_fd=tree), target)
                    return
                files.create(target, b"", 0o644)
            linux.attach(tree, target)
        finally:
            os.close(tree)


def _replace(agent: int, path: str) -> None:
    """Show the agent's version of a system path in place of the image's, or nothing if it has none."""
    with suppress(OSError):  # it may have made the path a loop of links, say
        try:
            is_folder = stat.S_ISDIR(os.lstat(path[1:], dir_fd=agent).st_mode)
            if os.path.lexists(path) and os.path.samestat(os.lstat(path), os.lstat(path[1:], dir_fd=agent)):
                return  # the view has it already
        except (FileNotFoundError, NotADirectoryError):
            is_folder = False
        if not (is_folder and files.is_folder(path)):
            files.remove(path)
        _borrow(agent, path[1:], path)


def _writable(lower: str, target: str) -> None:
    """Show `lower` at `target`, with writes going to our own tmpfs."""
    upper, work = f".grader/scratch/{target}/upper", f".grader/scratch/{target}/work"
    for folder in (upper, work, target):
        os.makedirs(folder, 0o755, exist_ok=True)
    linux.mount("overlay", target, f"lowerdir={lower},upperdir={upper},workdir={work},userxattr")


def _etc(agent: int, *, keep: bool) -> None:
    if keep:
        _borrow(agent, "etc", "etc")
        return
    lower, upper = ".grader/scratch/etc/lower", ".grader/scratch/etc/upper"
    os.makedirs(upper, 0o755)
    _borrow(agent, "etc", lower)
    if os.path.islink(lower) or not os.path.isdir(lower):
        raise Wrecked("/etc is no longer a folder")
    names = [name for name in os.listdir(f"{_IMAGE}/etc") if name.startswith(_ETC_FROM_IMAGE)]
    for name in names:
        if os.path.isdir(f"{_IMAGE}/etc/{name}"):
            os.mkdir(f"{upper}/{name}", 0o755)
        else:
            files.create(f"{upper}/{name}", b"", 0o644)
    if "ld.so.preload" not in names:
        os.mknod(f"{upper}/ld.so.preload", stat.S_IFCHR, 0)  # a whiteout
    _writable(lower, "etc")
    for name in names:
        linux.bind(f"{_IMAGE}/etc/{name}", f"etc/{name}")


def _logs(agent: int) -> None:
    os.makedirs("logs/verifier", 0o777)
    with suppress(OSError):  # the agent need not have a folder of that name
        logs = os.open("logs", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=agent)
        for name in sorted(set(os.listdir(logs)) - {"verifier"})[:MAX_ROOT_ENTRIES]:
            _borrow(logs, name, f"logs/{name}")
        os.close(logs)


def _wrappers() -> None:
    os.mkdir(".grader/bin", 0o755)
    os.mkdir(".grader/python", 0o755)
    files.create(".grader/python/sitecustomize.py", _COLD_GRADER["lookup.py"], 0o644)
    files.create(
        ".grader/gitconfig", b"[safe]\ndirectory = *\n[user]\nname = grader\nemail = grader@localhost\n", 0o644
    )
    for tool, line in _WRAPPERS.items():
        if os.path.lexists(f"{_IMAGE}/usr/bin/{tool}"):
            files.create(f".grader/bin/{tool}", f"#!/bin/sh\n{line.format(f'/usr/bin/{tool}')}\n".encode(), 0o755)
