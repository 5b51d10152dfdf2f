"""Chooses which of the agent's changes under /usr a grader sees. The rest stay as the image has them.

It sees what the agent added or installed, and what the task asks it to change. It does not see what would alter the
tools that tests rely on. This runs inside the grader's view, while /usr there is still the image's.
"""

import glob
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

MAX_CHANGES = 20_000
METADATA = (".dist-info", ".egg-info")
_IMAGE = "/.grader/image"
_MAX_DEPTH = 40
_MAX_READ = 8 << 20
_PROGRAM_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_ALTERNATIVES = "/etc/alternatives"
# Folders that many programs load code from. To mention one does not hand it over.
_SHARED = re.compile(
    r"/usr(/local)?(/(s?bin|lib\w*|share))?"
    r"(/[\w-]+-linux-\w+)?(/(python|perl|ruby|node_modules|git-core)[\d.]*(/[\d.]+|/\w+-packages)?)?"
)
_PYTHON = re.compile(r"/usr(?:/local)?/lib(?:64)?/(python[\d.]+)(?:/(.+))?")
_PYTHON_READS = ("pyvenv.cfg", "._pth", ".pth", "pybuilddir.txt")  # at start-up, beside its program or its packages
_PYTHON_TRIES = {*sys.stdlib_module_names, "org", "sitecustomize", "usercustomize", "apport_python_hook", "__pycache__"}
# The parts of the standard library that distributions package apart.
_PYTHON_EXTRAS = re.compile(r"(lib-dynload/_)?(tkinter|gdbm|distutils|lib2to3|ensurepip|idlelib|config-)")
_PYTEST = {"pytest", "_pytest", "pluggy", "iniconfig", "py", "pygments", "packaging", "exceptiongroup", "tomli", "attr"}
# What runs a verifier stays the image's, whatever the task asks.
_RUNS_TESTS = re.compile(
    r"(ba|da)?sh|env|uvx?|py\.?test|(lib)?python[\d.]*(-minimal|-stdlib)?|coreutils|libc6|libtinfo\d"
)
# The loader and Python look in these before their usual places.
_LOOKED_IN_FIRST = re.compile(
    r"/usr(/local)?/lib\w*(/[\w-]+-linux-\w+)?/(glibc-hwcaps|tls|haswell|x86_64|python\d+\.zip)"
)


def is_harmless(path: str) -> bool:
    """Whether a new file leaves the image's programs as they are."""
    folder, name = os.path.split(path)
    if folder.endswith("bin") and (name in ("lib", "lib64", "Modules") or _is_program(name)):
        return False  # Python takes a `lib` folder beside its program for its own library
    return not name.endswith(_PYTHON_READS) and not _LOOKED_IN_FIRST.fullmatch(path)


def _is_program(name: str) -> bool:
    return any(os.path.lexists(f"{folder}/{name}") for folder in _PROGRAM_FOLDERS)


def _module(name: str) -> str:
    return re.split(r"[-.]", name)[0].lower()


def _is_importable(module: str) -> bool:
    folders = [*glob.glob("/usr/lib*/python3*/*-packages"), *glob.glob("/usr/local/lib*/python3*/*-packages")]
    return any(os.path.lexists(f"{folder}/{module}{end}") for folder in folders for end in ("", ".py"))


class Changes:
    """`agent` is its root folder. `owned` are the paths that the verifier's own installs wrote or removed."""

    def __init__(self, agent: int, guard: dict[str, Any], owned: set[str]) -> None:
        self._agent, self._guard, self._owned = agent, guard, owned
        self._asked = {name for name in guard["asked_names"] if not _RUNS_TESTS.fullmatch(name)}
        self.links: dict[str, str] = {}
        """Links to make, which stand for settings of the agent's that the view does not take over."""
        self.hooks: dict[str, bytes] = {}
        """The new .pth files, by the names under which `lookup.py` looks for them."""

    def shown(self) -> list[str]:
        """Paths at which to show the agent's version, or its absence."""
        asked = (path for path in self._guard["asked_paths"] if not _SHARED.fullmatch(path))
        chosen = {path for path in asked if not self._keeps_program(path)}
        for found in (self._walk("/usr"), self._walk(_ALTERNATIVES), self._debian_packages()):
            for path in found:
                if len(chosen) >= MAX_CHANGES:
                    break
                chosen.add(path)
        self._libraries()
        return [path for path in chosen if not any(parent in chosen for parent in _parents(path))]

    def _differs(self, path: str, image: str = "") -> bool:
        """An overlay copies a folder up with the first change anywhere below it, which gives it a new ctime."""
        times = []
        for name, folder in ((path[1:], self._agent), (image + path, None)):
            with suppress(OSError):
                times.append(os.lstat(name, dir_fd=folder).st_ctime_ns)
        return len(times) == 1 or len(set(times)) == 2

    def _entries(self, folder: str) -> dict[str, bool]:
        """The agent's entries, and whether each is a folder."""
        try:
            theirs = os.open(folder[1:], os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=self._agent)
        except OSError:
            return {}
        try:
            with os.scandir(theirs) as entries:
                return {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
        finally:
            os.close(theirs)

    def read(self, path: str) -> bytes:
        """One of the agent's files, or nothing if it is not a plain file."""
        with suppress(OSError), open(os.open(path[1:], os.O_RDONLY | os.O_NONBLOCK, dir_fd=self._agent), "rb") as file:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return file.read(_MAX_READ)
        return b""

    def _walk(self, folder: str) -> Iterator[str]:
        if not self._differs(folder) or folder.count("/") > _MAX_DEPTH or os.path.islink(folder):
            return
        theirs, ours = self._entries(folder), set(os.listdir(folder) if os.path.isdir(folder) else ())
        if _PYTHON.fullmatch(folder) and folder.endswith("-packages"):
            yield from self._python_packages(folder, set(theirs), ours)
            return
        if theirs and (folder in _PROGRAM_FOLDERS or folder == _ALTERNATIVES):
            paths = (f"{folder}/{name}" for name in self._asked)
            yield from (path for path in paths if path not in self._owned and self._differs(path))
        for name, is_folder in theirs.items():
            if name in ours and not is_folder:
                continue
            path = f"{folder}/{name}"
            python = _PYTHON.fullmatch(path)
            if python and not _is_program(python[1]):
                python = None  # a Python of the agent's own
            if python and python[2] and not python[2].endswith(("-packages", "lib-dynload")):
                if _PYTHON_EXTRAS.match(python[2]):
                    yield from self._walk(path) if name in ours else [path]
            elif name in ours or python or path in (*_PROGRAM_FOLDERS, "/usr/local", "/usr/local/lib"):
                yield from self._walk(path) if is_folder else []
            elif path not in self._owned and is_harmless(path):
                yield path

    def _python_packages(self, folder: str, theirs: set[str], ours: set[str]) -> Iterator[str]:
        """New modules, and all of each package that pip has installed or removed. An edit by hand must be asked for."""
        owned = {_module(name) for name in theirs | ours if f"{folder}/{name}" in self._owned}
        installed = set(self._asked)
        for name in theirs | ours:
            record = f"{folder}/{name}/RECORD"
            if name.endswith(METADATA) and _module(name) not in owned and self._differs(record):
                lines = (self.read(record) + _read(record)).decode(errors="replace").splitlines()
                installed |= {_module(re.split("[/,]", line)[0]) for line in lines}

        def is_free(module: str) -> bool:
            if module in owned or module in _PYTHON_TRIES:
                return False
            return (module in installed and module not in _PYTEST) or not _is_importable(module)

        for name in theirs | ours:
            path, module = f"{folder}/{name}", _module(name)
            if name.endswith(".pth"):
                if name not in ours:
                    self.hooks[f"{path}-deferred"] = self.read(path)
                    found = self._editable(folder, name)
                    self.links |= {f"{folder}/{new}": at for new, at in found.items() if is_free(_module(new))}
            elif (name not in ours or module in installed) and self._differs(path) and is_free(module):
                yield path

    def _editable(self, folder: str, name: str) -> dict[str, str]:
        """The modules that a .pth file makes importable, by file name. The file itself could run any code."""
        found: dict[str, str] = {}
        for line in self.read(f"{folder}/{name}").replace(b"\0", b"").decode(errors="replace").splitlines()[:100]:
            if line.startswith("/"):
                names = list(self._entries(line))[:1000]
                found |= {entry: f"{line}/{entry}" for entry in names if entry.removesuffix(".py").isidentifier()}
            elif finder := re.match(r"import (__editable__\w+)", line):  # as setuptools writes it
                mapping = re.search(rb"(?m)^MAPPING\b.*", self.read(f"{folder}/{finder[1]}.py"))
                for module, path in re.findall(r"'(\w+)': '(/[^'\0]+)'", os.fsdecode(mapping[0]) if mapping else ""):
                    end = "" if self._entries(path) else ".py"
                    found[module + end] = path + end
        return found

    def _debian_packages(self) -> Iterator[str]:
        """The files of packages that the task asks to upgrade or remove, and of libraries that changed with them."""
        info = "/var/lib/dpkg/info"
        if not self._asked or not self._differs(info, _IMAGE) or not os.path.isdir(_IMAGE + info):
            return
        lists = (name for name in os.listdir(_IMAGE + info) if name.endswith(".list"))
        changed = {re.split(r":|\.list", name)[0]: name for name in lists if self._differs(f"{info}/{name}", _IMAGE)}
        for package, name in changed.items() if self._asked & set(changed) else ():
            if package in self._asked or (package.startswith("lib") and not _RUNS_TESTS.fullmatch(package)):
                for line in os.fsdecode(self.read(f"{info}/{name}") + _read(f"{_IMAGE}{info}/{name}")).splitlines():
                    path = os.path.normpath(f"/usr/{line.removeprefix('/usr')}")
                    stays = _RUNS_TESTS.fullmatch(os.path.basename(path)) or path in self._owned
                    if path.startswith("/usr/") and os.path.isfile(path) and not stays:
                        yield path

    def _libraries(self) -> None:
        """The loader keeps the image's cache. Libraries that ldconfig has added go where it looks without one."""
        if self._differs(cache := "/etc/ld.so.cache"):
            known, listed = (re.findall(rb"\0(/[^\0]+/)([^\0/]+)", data) for data in (_read(cache), self.read(cache)))
            names = {name for _, name in known}
            new = [(os.fsdecode(folder), os.fsdecode(name)) for folder, name in listed if name not in names]
            self.links |= {f"/usr/lib/{name}": folder + name for folder, name in new[:MAX_CHANGES] if ".so" in name}

    def _keeps_program(self, path: str) -> bool:
        """A compiled program that is only mentioned stays the image's, unless it is gone. Its mode and owner follow."""
        if os.path.basename(path) in self._asked:
            return False
        try:
            with open(path, "rb") as file:
                if file.read(4) != b"\x7fELF":
                    return False
            theirs, ours = os.lstat(path[1:], dir_fd=self._agent), os.lstat(path)
        except OSError:
            return False
        if stat.S_ISREG(theirs.st_mode) and stat.S_ISREG(ours.st_mode) and theirs.st_ctime_ns != ours.st_ctime_ns:
            os.chown(path, theirs.st_uid, theirs.st_gid)
            os.chmod(path, stat.S_IMODE(theirs.st_mode))
        return True


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(_MAX_READ)
    return b""


def _parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
