"""Lets tests import the agent's modules, without letting those stand in for a library's.

A folder on `sys.path` would answer the optional imports that libraries make, such as `msvcrt` in `subprocess`. So the
agent's folders are searched last, and only for a test or a command line. In the grader's view this file is also
`sitecustomize`, so it must run on any Python 3 that an image may have.
"""

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow every start
if TYPE_CHECKING:
    from collections.abc import Callable

_EXDEV = 18
_LIBRARIES = ("/usr/", "/.grader/", "<frozen")
_CONFINE = "/.grader/lent/confine.py"


class AgentFolders:
    def __init__(self, folders: "list[str]") -> None:
        self.folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if path is not None or not self._asked_for(name):
            return None
        finder = sys.modules["_frozen_importlib_external"].PathFinder
        for folder in self.folders:
            spec = finder.find_spec(name, [folder])
            if spec:
                sys.path.append(folder)  # the agent's code is about to run, so there is no more to keep from it
                return spec
        return None

    def _asked_for(self, name: str) -> bool:
        frame = sys._getframe(2)
        while frame.f_back and "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        importer = frame.f_code.co_filename
        named = any(word.partition(".")[0] == name for word in getattr(sys, "argv", [])[1:])
        library = importer.startswith(_LIBRARIES) or "-packages/" in importer or "/lib/python" in importer
        return named or "runpy" in importer or not library


class _AgentHooks(AgentFolders):
    """Runs the .pth files that the agent installed, once a test's or its own code imports what nothing else has.

    It could have supplied a module of that name in any case, so this lets no more of its code run.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if path is not None or not self._asked_for(name):
            return None
        import site

        for folder in [folder for folder in sys.path if folder.endswith("-packages") and folder not in self.folders]:
            self.folders.append(folder)
            for hook in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
                if hook.endswith(".pth-deferred"):
                    site.addpackage(folder, hook, set())
        return sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name)


_HOOKS = _AgentHooks([])


class _Renaming:
    """In the grader's view, each folder at the top is a mount. A rename between two works, as it does for the agent."""

    def __init__(self, rename: "Callable[..., None]") -> None:
        self.rename = rename

    def __call__(self, src: str, dst: str, **folders: object) -> None:
        try:
            self.rename(src, dst, **folders)
        except OSError as error:
            if error.errno != _EXDEV or folders or os.spawnv(os.P_WAIT, "/bin/mv", ["mv", "-fT", "--", src, dst]):
                raise


def install(folders: "list[str]") -> None:
    if not isinstance(os.rename, _Renaming):
        os.rename, os.replace = _Renaming(os.rename), _Renaming(os.replace)  # type: ignore[assignment]
    sys.meta_path.extend([AgentFolders(folders), _HOOKS])  # type: ignore[list-item]


class _WorkingFolder:
    """`python -c` and `python -m` put the working folder first, after this file has run. The next import undoes it."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> None:
        if getattr(sys, "argv", "?")[0] in ("-c", "-m", "-", "") and sys.path[0] in ("", os.getcwd()):
            install([os.path.abspath(sys.path.pop(0))])
            sys.meta_path[sys.meta_path.index(cls)] = AgentFolders([])  # type: ignore[call-overload]


class _Confinement:
    """Loads `confine.py`, if the verifier lent it, when pytest is imported."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> None:
        if name == "_pytest":
            sys.meta_path[sys.meta_path.index(cls)] = AgentFolders([])  # type: ignore[call-overload]
            with open(_CONFINE) as file:
                source = file.read()
            try:
                exec(compile(source, _CONFINE, "exec"), {"__name__": "confine"})
            except (ImportError, SyntaxError):  # this Python lacks ctypes, or is older than 3.7
                return


if __name__ == "sitecustomize":
    if os.path.exists(_CONFINE):
        sys.meta_path.insert(0, _Confinement)
        if getattr(sys, "argv", "?")[0].startswith("/tests/"):  # a script of the verifier's that tests by itself
            _Confinement.find_spec("_pytest")
    sys.meta_path.insert(0, _WorkingFolder)
    install([])
