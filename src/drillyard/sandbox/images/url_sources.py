"""A Dockerfile's ADD of a URL, as a stage of its own. The download runs in a sandbox, like any other step."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from drillyard.sandbox.image import Image
from drillyard.sandbox.images.recipe import Recipe, Run

_FOLDER = "/download"
_GIT = re.compile(r"(git://|ssh://|git@).*|.*\.git(#.*)?")


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://", "git://", "ssh://", "git@"))


def recipe_for(url: str, flags: Mapping[str, str], origin: str) -> tuple[Recipe, str]:
    """A stage that fetches `url`, and the glob that names the result in it."""
    script, path = _clone(url, flags) if _GIT.fullmatch(url) else _download(url, flags)
    step = Run(origin, ("/bin/sh", "-ec", f"mkdir {_FOLDER}; cd {_FOLDER}; {script}"), Image(()).env)
    return Recipe("drillyard/base", (step,), exact=True), path


def _download(url: str, flags: Mapping[str, str]) -> tuple[str, str]:
    name = shlex.quote("./" + (posixpath.basename(unquote(urlsplit(url).path)) or "download"))
    script = f"curl -fsSLRg -o {name} {shlex.quote(url)}; chmod 600 {name}"
    if "checksum" in flags:
        if not (digest := re.fullmatch(r"sha256:([0-9a-f]{64})", flags["checksum"])):
            raise ValueError("ADD --checksum takes sha256: and 64 hexadecimal digits")
        script += f"; echo '{digest[1]}  '{name} | sha256sum -c"
    return script, f"{_FOLDER}/*"


def _clone(url: str, flags: Mapping[str, str]) -> tuple[str, str]:
    address, _, fragment = url.partition("#")
    ref, _, folder = fragment.partition(":")
    script = f"git init -q; git remote add origin {shlex.quote(address)}"
    script += f"; git fetch -q -- origin {shlex.quote(ref or 'HEAD')}; git checkout -q FETCH_HEAD"
    script += "; git submodule -q update --init --recursive"
    if "checksum" in flags:
        script += f"; git rev-parse HEAD | grep -e {shlex.quote('^' + flags['checksum'])}"
    if flags.get("keep-git-dir", "false").lower() == "false":
        script += "; rm -rf .git"
    return script, f"{_FOLDER}/{folder}"
