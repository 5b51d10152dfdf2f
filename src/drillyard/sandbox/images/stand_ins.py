"""What `--base-image builtin` puts in place of the common base images, where no registry can be reached.

Each is a Dockerfile over a minimal Debian, with conda-forge's build of the base's Python. Their scripts are in
`stand_in_files/`.
"""

import dataclasses
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from drillyard.sandbox import store
from drillyard.sandbox.file import File
from drillyard.sandbox.image import DEFAULT_PATH, Image
from drillyard.sandbox.images import base_image

_SUITES = {"11": "bullseye", "12": "bookworm", "13": "trixie"}
_UBUNTU_PYTHONS = {"22.04": "3.10", "jammy": "3.10", "24.04": "3.12", "noble": "3.12", "latest": "3.12"}
_OLDEST_PYTHON, _NEWEST_PYTHON = 8, 14
_PYTHON_TAG = re.compile(
    rf"(?:latest|3(?:\.(?P<minor>\d+)(?P<patch>\.\d+)?)?)?-?(?P<slim>slim)?-?(?P<suite>{'|'.join(_SUITES.values())})?"
)
_TERMINAL_BENCH = "ghcr.io/laude-institute/t-bench/"
_TERMINAL_BENCH_BASES = {"python-3-13": "python:3.13-slim-bookworm", "ubuntu-24-04": "ubuntu:24.04"}
_SCRIPT = "RUN --mount=source={0},target=/dev/shm/script sh /dev/shm/script"
_SLIM = "ca-certificates netbase tzdata"
# The tools and headers of `buildpack-deps` that recipes lean on. Its image libraries and rarer tools are left out.
_FULL = (
    f"{_SLIM} autoconf automake bzip2 curl default-libmysqlclient-dev dpkg-dev file g++ gcc git gnupg libbz2-dev "
    "libc6-dev libcurl4-openssl-dev libffi-dev libglib2.0-dev libgmp-dev libjpeg-dev liblzma-dev libncurses-dev "
    "libpng-dev libpq-dev libreadline-dev libsqlite3-dev libssl-dev libtool libxml2-dev libxslt1-dev libyaml-dev make "
    "openssh-client patch pkg-config procps python3 unzip wget xz-utils zlib1g-dev"
)


@dataclass(frozen=True)
class StandIn:
    suite: str
    """The Debian release beneath it, which its Dockerfile calls `debian`."""
    dockerfile: str
    config: Image = field(default_factory=lambda: Image((), command=("bash",)))

    @property
    def context(self) -> dict[str, File]:
        """The scripts that its Dockerfile uses, so that a change to another does not make it stale."""
        ubuntu = "ubuntu.sh" in self.dockerfile
        return {name: file for name, file in _scripts().items() if ubuntu or f"={name}" in self.dockerfile}

    @property
    def layer(self) -> str:
        scripts = {name: file.sha256 for name, file in self.context.items()}
        return store.layer_name(base_image.minimal_layer(self.suite), self.dockerfile, scripts)


@cache
def _scripts() -> dict[str, File]:
    return {path.name: File(path.read_bytes()) for path in Path(__file__).with_name("stand_in_files").iterdir()}


def find(name: str) -> StandIn | None:
    """The stand-in for an image's name, if there is one."""
    name, _, digest = re.sub(r"^((index\.)?docker\.io/)?(library/)?", "", name).partition("@")
    repository, _, tag = name.partition(":")
    tag = tag or "latest"
    if repository == "python":
        return _python(tag, pinned=bool(digest))
    if repository == "ubuntu" and (version := _UBUNTU_PYTHONS.get(tag.partition("-")[0])):
        return _ubuntu(version)
    if repository == "debian":
        release = re.sub(r"^(latest|stable)$", "13", re.split(r"[.-]", tag)[0])
        suite = _SUITES.get(release, release)
        return StandIn(suite, _debian(suite)) if suite in _SUITES.values() else None
    if base := _TERMINAL_BENCH_BASES.get(repository.removeprefix(_TERMINAL_BENCH) if "/" in repository else ""):
        below = find(base)
        assert below
        more = _install("tmux asciinema") + "WORKDIR /app\n"
        return StandIn(below.suite, below.dockerfile + more, dataclasses.replace(below.config, workdir="/app"))
    if repository == "ghcr.io/astral-sh/uv" and re.fullmatch(r"latest|\d+(\.\d+){1,2}", tag):
        return _uv("uv" if tag == "latest" else f"uv=={tag}.*")
    return None


def _install(packages: str) -> str:
    return f"RUN apt-get update && apt-get install -y {packages} && rm -rf /var/lib/apt/lists/*\n"


def _debian(suite: str) -> str:
    return "FROM debian\n" + ("" if suite == "bullseye" else f"{_SCRIPT.format('deb822.sh')} debian\n")


def _fetch_python(version: str, prefix: str) -> str:
    return (
        f"FROM {base_image.NAME} AS python\nRUN pip install --no-cache-dir py-rattler==0.30.0\n"
        f"{_SCRIPT.format('fetch-python.sh')} {version} {prefix} && rm -rf /root/.cache /usr/lib/conda-forge\n"
    )


def _python(tag: str, *, pinned: bool) -> StandIn | None:
    if not (parts := _PYTHON_TAG.fullmatch(tag)):
        return None
    if not _OLDEST_PYTHON <= (minor := int(parts["minor"] or _NEWEST_PYTHON)) <= _NEWEST_PYTHON:
        return None
    # The tags that still move have moved on to Debian 13.
    suite = parts["suite"] or ("bookworm" if pinned or parts["patch"] or minor == 8 else "trixie")
    dockerfile = (
        _fetch_python(f"3.{minor}", "/usr/local")
        + _debian(suite)
        + _install(f"--no-install-recommends {_SLIM if parts['slim'] else _FULL}")
        + f"COPY --from=python /out /\n{_SCRIPT.format('python.sh')} 3.{minor}\n"
    )
    env = {**Image(()).env, "PATH": f"/usr/local/bin:{DEFAULT_PATH}"}
    return StandIn(suite, dockerfile, Image((), env, command=("python3",)))


def _ubuntu(version: str) -> StandIn:
    """Debian 12 serves for both releases. Debian 13's GCC refuses old C that Ubuntu's accepts."""
    steps = f"COPY --from=python /out /\nRUN --mount=target=/dev/shm/scripts sh /dev/shm/scripts/ubuntu.sh {version}\n"
    return StandIn(
        "bookworm", f"{_fetch_python(version, '/usr')}FROM debian\n{steps}", Image((), command=("/bin/bash",))
    )


def _uv(requirement: str) -> StandIn:
    """The image that recipes copy /uv and /uvx from."""
    dockerfile = f"FROM {base_image.NAME} AS uv\nRUN pip install --no-cache-dir --target /out '{requirement}'\n"
    dockerfile += "FROM scratch\nCOPY --from=uv /out/bin/uv /out/bin/uvx /\n"
    return StandIn("bookworm", dockerfile, Image((), entrypoint=("/uv",)))
