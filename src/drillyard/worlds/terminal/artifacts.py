"""Carries a task's artifacts to its separate verifier, by Harbor's rules."""

import fnmatch
import itertools
import os
import posixpath
import stat
from collections.abc import Mapping
from contextlib import AsyncExitStack

from drillyard.sandbox.backends.interface import COPY_S, Sandbox
from drillyard.sandbox.file import File
from drillyard.worlds.terminal.config import Artifact

_CLEAR = """for top; do
    case $top in
        */) mkdir -p "$top" || rm -f "${top%/}"; find "$top" -mindepth 1 -delete; chmod a+rwx "$top" ;;
        *) rm -rf "$top"; mkdir -p "${top%/*}/"; chmod a+rwx "${top%/*}/" ;;
    esac
done"""


async def collect(artifact: Artifact, top: str, source: Sandbox, stack: AsyncExitStack) -> dict[str, File]:
    """The files at and under `top`, which last as long as `stack`. Raises NoArchive if `tar` does not work there."""
    found = await stack.enter_async_context(source.read_files([top]))
    if top in found and stat.S_ISLNK(found[top].mode):  # followed only to a folder
        found = await stack.enter_async_context(source.read_files([f"{top}/."]))
    if top in found and stat.S_ISDIR(found[top].mode):
        found[top] = File(b"", stat.S_IFDIR | 0o777)
    return {
        path: file
        for path, file in found.items()
        if not _is_excluded(artifact, top, path) and not _leads_out(top, path, file)
    }


async def deliver(collected: Mapping[str, Mapping[str, File]], verifier: Sandbox) -> None:
    """`collected` is by each artifact's path. It replaces what the verifier's image has there, in an open folder."""
    present = {top: files[top] for top, files in collected.items() if top in files and top != "/"}
    tops = [f"{top}/" if stat.S_ISDIR(file.mode) else top for top, file in present.items()]
    await verifier.exec(["/bin/sh", "-c", _CLEAR, "sh", *tops], timeout_s=COPY_S)
    await verifier.write_files({path: file for files in collected.values() for path, file in files.items()})


def _is_excluded(artifact: Artifact, top: str, path: str) -> bool:
    """As with `tar --exclude`, a pattern may match any run of names below the artifact's folder."""
    names = [".", *path.removeprefix(top).split("/")[1:]]
    runs = ["/".join(names[start:end]) for end in range(2, len(names) + 1) for start in range(end)]
    return any(fnmatch.fnmatchcase(run, pattern.rstrip("/")) for pattern in artifact.exclude for run in runs)


def _leads_out(top: str, path: str, file: File) -> bool:
    """Whether the file is a link out of the artifact. Such a link could hand in the verifier's own answer."""
    if not stat.S_ISLNK(file.mode):
        return False
    target = os.fsdecode(file.data)
    descent = itertools.dropwhile({"..", "."}.__contains__, target.split("/"))  # a later `..` may follow another link
    reached = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
    return target.startswith("/") or ".." in descent or not f"{reached}/".startswith(f"{top}/")
