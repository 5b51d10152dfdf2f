"""Chooses which of the agent's changes under /usr a grader sees. The rest stay as the image has them.

It sees what the task is about, and new programs. It does not see what would alter the tools that tests rely on.
This runs inside the grader's view, while /usr there is still the image's.
"""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

MAX_CHANGES = 500
_PROGRAM_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
# Folders that many programs load code from. To mention one does not hand it over.
_SHARED = re.compile(
    r"/usr(/local)?(/(s?bin|lib\w*|share))?"
    r"(/[\w-]+-linux-\w+)?(/(python|perl|ruby|node_modules|git-core)[\d.]*(/[\d.]+|/\w+-packages)?)?"
)
_PYTHON_READS = (".cfg", "._pth", ".pth", "pybuilddir.txt")  # at start-up, beside its program or among its packages
_PYTHON_TRIES = {*sys.stdlib_module_names, "org", "sitecustomize", "usercustomize", "apport_python_hook"}


def shown(agent: int, guard: dict[str, Any]) -> list[str]:
    """Paths at which to show the agent's version, or its absence. `agent` is its root folder."""
    paths = [path for path in guard["asked_paths"] if not _SHARED.fullmatch(path) and not _keeps_program(agent, path)]
    tested = (path for path in guard["tested_paths"] if not _SHARED.fullmatch(path))
    paths += [path for path in tested if not os.path.lexists(path) and _is_harmless(path)]
    for folder in _PROGRAM_FOLDERS[:4]:
        paths += filter(_is_harmless, _added(agent, folder, folders=False))
    for folder in _package_folders():
        for path in _added(agent, folder, folders=True):
            name = re.split(r"[-.]", os.path.basename(path))[0]
            taken = name in _PYTHON_TRIES or os.path.lexists(f"/usr/lib/python3/dist-packages/{name}")
            taken = taken or os.path.lexists(f"{folder}/{name}") or os.path.lexists(f"{folder}/{name}.py")
            if name.lower() in guard["words"] and not taken and _is_harmless(path):
                paths.append(path)
    chosen = set(paths[:MAX_CHANGES])
    return [path for path in chosen if not any(path.startswith(f"{other}/") for other in chosen)]


def _is_harmless(path: str) -> bool:
    folder, name = os.path.split(path)
    shadows = folder in _PROGRAM_FOLDERS and any(os.path.lexists(f"{other}/{name}") for other in _PROGRAM_FOLDERS)
    return not shadows and not name.endswith(_PYTHON_READS)


def _keeps_program(agent: int, path: str) -> bool:
    """A compiled program of the image stays the image's, unless it is gone. Its mode and owner follow the agent's."""
    try:
        with open(path, "rb") as file:
            if file.read(4) != b"\x7fELF":
                return False
        theirs, ours = os.lstat(path[1:], dir_fd=agent), os.lstat(path)
    except OSError:
        return False
    if stat.S_ISREG(theirs.st_mode) and stat.S_ISREG(ours.st_mode) and theirs.st_ctime_ns != ours.st_ctime_ns:
        os.chown(path, theirs.st_uid, theirs.st_gid)
        os.chmod(path, stat.S_IMODE(theirs.st_mode))
    return True


def _package_folders() -> Iterator[str]:
    with suppress(OSError):
        for name in os.listdir("/usr/local/lib"):
            if name.startswith("python"):
                yield from (f"/usr/local/lib/{name}/{kind}-packages" for kind in ("dist", "site"))


def _added(agent: int, folder: str, *, folders: bool) -> list[str]:
    try:
        if os.lstat(folder[1:], dir_fd=agent).st_ctime_ns == os.lstat(folder).st_ctime_ns:
            return []
        known = set(os.listdir(folder))
        theirs = os.open(folder[1:], os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=agent)
    except OSError:
        return []
    with os.scandir(theirs) as entries:
        new = [entry for entry in entries if entry.name not in known][:MAX_CHANGES]
        paths = [f"{folder}/{entry.name}" for entry in new if folders or not _leads_to_folder(entry)]
    os.close(theirs)
    return paths


def _leads_to_folder(entry: "os.DirEntry[str]") -> bool:
    """Python takes a `lib` folder beside its program for its own library."""
    return entry.name in ("lib", "lib64", "Modules") or entry.is_dir(follow_symlinks=False)
