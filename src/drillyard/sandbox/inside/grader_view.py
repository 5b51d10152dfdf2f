"""The files as a grader sees them: the agent's data, live, with the image's own programs and libraries.

The root is a fresh tmpfs. Mounting over paths of the agent's tree would not do, since a process that the agent left
running could rename or remove the mount points. Nothing here changes the agent's files or is visible to it.
"""

import base64
import json
import os
import stat
from contextlib import suppress
from typing import Any

from . import changes, files, linux, one_mount, tools

MAX_ROOT_ENTRIES = 2000
_IMAGE = ".grader/image"
_LINKER_CACHE = "ld.so.cache"
_TOOLS = _IMAGE + tools.ROOT
_OWN = {".grader", tools.FOLDER[1:], "tests", "etc"}
# Tools that obey a start-up file in the home folder. The files stay readable, but a test's call ignores them.
_WRAPPERS = {
    "jq": 'HOME=/nonexistent exec {} "$@"',
    "sqlite3": 'exec {} -batch -init /dev/null "$@"',
    "curl": 'exec {} -q "$@"',
    "wget": 'exec {} --no-config "$@"',
    "git": 'case " $* " in *" config "*) ;; *) export GIT_CONFIG_GLOBAL=/.grader/gitconfig GIT_CONFIG_NOSYSTEM=1\n'
    'esac; exec {} "$@"',
}
_AGENTS_ETC = ".grader/scratch/etc/lower"
# A test may add a user for one of the agent's services to find, so the new lists go to the agent's /etc as well.
_ACCOUNT_TOOLS = ("useradd", "usermod", "userdel", "adduser", "deluser", "groupadd", "addgroup", "chpasswd")
_SHARING_ACCOUNTS = (
    '{} "$@" || exit\n'
    f"cp -pu --remove-destination /etc/passwd /etc/group /etc/*shadow /{_AGENTS_ETC} 2> /dev/null || :"
)


def _source(name: str) -> bytes:
    with open(os.path.join(os.path.dirname(__file__), name), "rb") as file:
        return file.read()


_PYTEST_CODE = {name: _source(name) for name in ("image_pytest.py", "lookup.py", "report.py")}


class Wrecked(Exception):
    """The agent left its files in a state that cannot be graded."""


def build(image: int, writes: int | None, guard: dict[str, Any]) -> None:
    """Make the view this process's root. It must already be in the sandbox's mount namespace.

    `writes` is a mount of an empty folder on disk, for kernels whose tmpfs cannot lie on top of an overlay.
    """
    linux.unshare(linux.NEWNS)
    os.umask(0)
    agent = os.open("/", os.O_RDONLY | os.O_DIRECTORY)
    view = linux.new_mount("tmpfs", ("size", f"{guard['scratch_mb']}m"), ("mode", "755"))
    linux.attach(view, "/")
    os.fchdir(view)
    os.makedirs(_IMAGE, 0o755)
    linux.attach(image, _IMAGE)
    if writes is not None:
        os.mkdir(".grader/scratch", 0o755)
        linux.attach(writes, ".grader/scratch")
        os.close(writes)

    names = os.listdir(agent)
    if len(names) > MAX_ROOT_ENTRIES:
        raise Wrecked(f"more than {MAX_ROOT_ENTRIES} entries in /")
    trusted = {name for name in tools.SYSTEM if f"/{name}" not in guard["agent_paths"]}
    index: dict[str, Any] = {"owned": []}
    grafted: set[str] = set()
    if os.path.isfile(_IMAGE + tools.INDEX):
        with open(_IMAGE + tools.INDEX, "rb") as file:
            index = json.loads(file.read())
        grafted = set(os.listdir(_TOOLS)) - trusted - _OWN
        _writable(_IMAGE + tools.FOLDER, tools.FOLDER[1:])
    for name in set(names) - trusted - _OWN - grafted - {"logs" if guard["reward_folder"] else ""}:
        _borrow(agent, name, name)
    for name in grafted:
        _graft(agent, name, index["home"])
    if guard["reward_folder"]:
        _logs(agent)
    for name in trusted:
        if os.path.islink(f"{_IMAGE}/{name}"):
            os.symlink(os.readlink(f"{_IMAGE}/{name}"), name)
        elif os.path.isdir(f"{_IMAGE}/{name}"):
            _writable(f"{_IMAGE}/{name}", name)
    _etc(agent, keep="/etc" in guard["agent_paths"])
    if shares_etc := guard["reward_folder"] and "/etc" not in guard["agent_paths"]:
        _share_settings(agent)
    for path in guard["mounted"]:
        _borrow(agent, path[1:], path[1:])
    _wrappers(shares_accounts=shares_etc)
    if os.path.isdir(f"{_IMAGE}/.tests"):
        _writable(f"{_IMAGE}/.tests", "tests")
    elif guard["reward_folder"] and files.is_folder(f"{_IMAGE}/tests"):  # a verifier's image may bring its own
        _writable(f"{_IMAGE}/tests", "tests")
    if guard["image_pytest"]:
        os.mkdir(".grader/inside", 0o755)
        for name, source in _PYTEST_CODE.items():
            files.create(f".grader/inside/{name}", source, 0o644)
    os.chroot(".")
    _write("/tests", guard["files"])
    _write("/.grader/lent", guard["lent"])
    if guard["asked_names"] is not None and "usr" in trusted:
        _show(agent, changes.Changes(agent, guard, set(index["owned"])))
    for path in guard["agent_paths"]:
        if path.count("/") > 1:
            _replace(agent, path)
    for folder in (f"{index['home']}/.local/bin",) if grafted else ():
        _add_programs(agent, folder)
    if guard["one_mount"] and not one_mount.join(agent, grafted, f"/{_TOOLS}"):
        raise Wrecked("the grader's folders have no place in /")
    os.close(agent)
    os.close(view)


def _write(folder: str, entries: dict[str, Any]) -> None:
    os.makedirs(folder, 0o755, exist_ok=True)
    for name, (mode, data) in entries.items():
        path = f"{folder}/{name}"
        os.makedirs(path if stat.S_ISDIR(mode) else os.path.dirname(path), 0o755, exist_ok=True)
        if not stat.S_ISDIR(mode):
            files.remove(path)
            if stat.S_ISLNK(mode):
                os.symlink(base64.b64decode(data), path)
            else:
                files.create(path, base64.b64decode(data), stat.S_IMODE(mode))


def _show(agent: int, found: changes.Changes) -> None:
    for path in found.shown():
        if not path.endswith(changes.METADATA):
            _replace(agent, path)
            continue
        with suppress(OSError):  # a copy, since pytest would load the plugins that it lists
            files.remove(path)
            for name in ("METADATA", "PKG-INFO", "RECORD", "INSTALLER", "WHEEL", "top_level.txt", "entry_points.txt"):
                if data := found.read(f"{path}/{name}"):
                    os.makedirs(path, 0o755, exist_ok=True)
                    files.create(f"{path}/{name}", data.replace(b"pytest11", b"not_loaded"), 0o644)
    for path, data in found.hooks.items():
        with suppress(OSError):
            files.create(path, data, 0o644)
    for path, target in found.links.items():
        with suppress(OSError, ValueError):
            os.makedirs(os.path.dirname(path), 0o755, exist_ok=True)
            os.symlink(target, path)


def _graft(agent: int, path: str, home: str) -> None:
    """Lay the verifier's tools over a folder of the agent's. The folders in it that hold no tool stay live."""
    ours, theirs = f"{_TOOLS}/{path}", f".grader/scratch/agent/{len(path)}/{path}"
    if f"/{path}" != f"{home}/.local/bin":  # see `_add_programs`
        with suppress(OSError):
            if stat.S_ISDIR(os.lstat(path, dir_fd=agent).st_mode):
                _borrow(agent, path, theirs)
    if not files.is_folder(theirs):
        _writable(ours, path)
        return
    _writable(f"{ours}:{theirs}", path)
    if not f"{home}/.local/".startswith(f"/{path}/") and path != "opt":
        return
    for name in {*os.listdir(theirs)[:MAX_ROOT_ENTRIES], *os.listdir(ours)}:
        if files.is_folder(f"{ours}/{name}"):
            _graft(agent, f"{path}/{name}", home)
        elif not os.path.lexists(f"{ours}/{name}") and files.is_folder(f"{path}/{name}"):
            _borrow(agent, f"{path}/{name}", f"{path}/{name}")


def _add_programs(agent: int, folder: str) -> None:
    """An installer puts this folder first on the PATH, so it gets only the agent's programs that have new names."""
    with suppress(OSError):
        theirs = os.open(folder[1:], os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=agent)
        names = os.listdir(theirs)[:MAX_ROOT_ENTRIES]
        os.close(theirs)
        for path in (f"{folder}/{name}" for name in names):
            if not os.path.lexists(path) and changes.is_harmless(path):
                _borrow(agent, path[1:], path)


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
    """Show `lower` at `target`, with writes going to the view's own space. Colons part several folders, top first."""
    upper, work = f".grader/scratch/{target}/upper", f".grader/scratch/{target}/work"
    for folder in (upper, work, target):
        os.makedirs(folder, 0o755, exist_ok=True)
    status = os.stat(lower.rpartition(":")[2])
    os.chown(upper, status.st_uid, status.st_gid)
    os.chmod(upper, stat.S_IMODE(status.st_mode))
    linux.mount("overlay", target, f"lowerdir={lower},upperdir={upper},workdir={work},userxattr,volatile")


def _etc(agent: int, *, keep: bool) -> None:
    if keep:
        _borrow(agent, "etc", "etc")
        return
    lower, upper = _AGENTS_ETC, ".grader/scratch/etc/upper"
    os.makedirs(upper, 0o755)
    _borrow(agent, "etc", lower)
    if os.path.islink(lower) or not os.path.isdir(lower):
        raise Wrecked("/etc is no longer a folder")
    names = [name for name in os.listdir(f"{_IMAGE}/etc") if name.startswith(tools.ETC_FROM_IMAGE)]
    for name in names:
        if os.path.isdir(f"{_IMAGE}/etc/{name}"):
            os.mkdir(f"{upper}/{name}", 0o755)
        elif name == _LINKER_CACHE:  # a copy, since ldconfig replaces the file, which a mount would forbid
            with open(f"{_IMAGE}/etc/{name}", "rb") as cache:
                files.create(f"{upper}/{name}", cache.read(), 0o644)
        else:
            files.create(f"{upper}/{name}", b"", 0o644)
    if "ld.so.preload" not in names:
        os.mknod(f"{upper}/ld.so.preload", stat.S_IFCHR, 0)  # a whiteout
    _writable(f"{lower}:{_TOOLS}/etc" if os.path.isdir(f"{_TOOLS}/etc") else lower, "etc")
    for name in names:
        if name == "alternatives":
            _writable(f"{_IMAGE}/etc/{name}", f"etc/{name}")
        elif name != _LINKER_CACHE:
            linux.bind(f"{_IMAGE}/etc/{name}", f"etc/{name}")


def _share_settings(agent: int) -> None:
    """A script may change a service's settings and have it reload them, so the folders in /etc are the agent's own."""
    for name in os.listdir("etc")[:MAX_ROOT_ENTRIES]:
        path = f"etc/{name}"
        if (
            files.is_folder(path)
            and not name.startswith(tools.ETC_FROM_IMAGE)
            and not os.path.lexists(f"{_TOOLS}/{path}")
        ):
            _borrow(agent, path, path)


def _logs(agent: int) -> None:
    os.makedirs("logs/verifier", 0o777)
    with suppress(OSError):  # the agent need not have a folder of that name
        logs = os.open("logs", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=agent)
        for name in sorted(set(os.listdir(logs)) - {"verifier"})[:MAX_ROOT_ENTRIES]:
            _borrow(logs, name, f"logs/{name}")
        os.close(logs)


def _wrappers(*, shares_accounts: bool) -> None:
    os.mkdir(".grader/bin", 0o755)
    os.mkdir(".grader/python", 0o755)
    files.create(".grader/python/sitecustomize.py", _PYTEST_CODE["lookup.py"], 0o644)
    files.create(
        ".grader/gitconfig", b"[safe]\ndirectory = *\n[user]\nname = grader\nemail = grader@localhost\n", 0o644
    )
    lines = {f"/usr/bin/{tool}": line for tool, line in _WRAPPERS.items()}
    if shares_accounts:
        lines |= {f"/usr/sbin/{tool}": _SHARING_ACCOUNTS for tool in _ACCOUNT_TOOLS}
    for path, line in lines.items():
        if os.path.lexists(_IMAGE + path):
            files.create(f".grader/bin/{os.path.basename(path)}", f"#!/bin/sh\n{line.format(path)}\n".encode(), 0o755)
