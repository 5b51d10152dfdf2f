"""Finds, in what a verifier printed, the signs that it failed for want of a tool, a host or a feature of ours."""

import re
from urllib.parse import urlsplit

from drillyard.sandbox.guard import asked_names

_PYTEST_RAN = re.compile(r"= test session starts =|\b\d+ (passed|failed|errors?)\b.* in \d|while loading conftest")
_NO_COMMAND = re.compile(
    r"(?m)^[^\s:]+: (?:line )?\d+: (?:exec: )?([\w.+-]+): (?:command )?not found"
    r"|^\S*env: .([\w.+-]+).: No such file|Failed to spawn: `([\w.+-]+)`"
)
_NO_MODULE = re.compile(r"No module named '?(pytest|_pytest|pluggy|pip|venv|ensurepip)\b")
_LACKS = re.compile(
    r"not found|No module named|No such file|cannot open shared object|Failed to spawn|No solution found"
)
_LACKED = re.compile(r"No module named '(\w+)|No such file or directory: '([\w-]+)'|: ([\w-]+): (?:command )?not found")
_UV_ERROR = re.compile(r"(?m)^\W*(error: |No solution found|Failed to (download|build|fetch))")
_OFFLINE_UV = re.compile(r"network was disabled|Network connectivity is disabled|uv is set to offline mode")
_NO_HOST = re.compile(
    r"Temporary failure in name resolution|Name or service not known|Could not resolve host|Network is unreachable"
    r"|EAI_AGAIN"
)
_HOST = re.compile(r"(?:host ?= ?'|resolve '|resolve host: |https?://)([\w-]+(?:\.[\w-]+)*\.[a-z]{2,})")
_LOCAL = re.compile(r"[^.]*|(.*\.)?(local|localhost|test|internal|invalid|example(\.\w+)?)|(10|172|192\.168)\.[\d.]+")
_CROSSING = re.compile(r"(?i)cross-device link|os error 18\b|AtomicMoveNotSupportedException")
_USUAL_TOOLS = re.compile(r"py\.?test|uvx?|python[\d.]*|pip3?|curl|wget|jq|bc|node|np[mx]|bats|git|sudo|sqlite3")
_MAKES_PROGRAM = re.compile(r"(?i:\b(install|compil|build))|\bPATH\b|/s?bin\b")


def pytest_ran(printed: str) -> bool:
    return bool(_PYTEST_RAN.search(printed))


def missing_tools(printed: str, instruction: str | None) -> set[str]:
    """Commands that were not found, less those that the agent may have been meant to supply."""
    if pytest_ran(printed):
        return set()
    names = {"".join(groups) for groups in _NO_COMMAND.findall(printed)} | set(_NO_MODULE.findall(printed))
    if instruction is None:
        return set(filter(_USUAL_TOOLS.fullmatch, names))
    asked, words = asked_names(instruction), set(re.findall(r"\w[\w+-]*(?:\.\w+)*", instruction.lower()))

    def is_the_agents(name: str) -> bool:
        if _USUAL_TOOLS.fullmatch(name):
            return bool({name, name.rstrip("0123456789."), {"node": "nodejs"}.get(name)} & asked)
        return name.lower() in words or bool(_MAKES_PROGRAM.search(instruction))  # a package's name is no guide

    return {name for name in names if not is_the_agents(name)}


def uv_failed(printed: str) -> bool:
    return bool(_UV_ERROR.search(printed)) and not pytest_ran(printed)


def uv_lacked_network(printed: str) -> bool:
    return bool(_OFFLINE_UV.search(printed)) and not pytest_ran(printed)


def crossed_mounts(printed: str) -> bool:
    """Whether it speaks of a rename or a link between two mounts. That proves nothing, as an agent can print it."""
    return bool(_CROSSING.search(printed))


def unreached_hosts(printed: str, texts: str) -> list[str]:
    """Hosts on the internet that the verifier's own files name, and that it failed to reach."""
    lines = [line for line in printed.splitlines() if _NO_HOST.search(line)]
    lines += re.findall(r"(?m)^host = '.*", printed) if lines else []  # urllib's error names none, but pytest shows it
    return [host for host in dict.fromkeys(_HOST.findall("\n".join(lines))) if is_named(f"//{host}", texts)]


def is_named(url: str, texts: str) -> bool:
    """Whether a URL's host is one on the internet that the verifier's own files name."""
    host = urlsplit(url).hostname or ""
    return f"://{host}" in texts and not _LOCAL.fullmatch(host)


def pip_is_the_task(printed: str, instruction: str) -> bool:
    """Whether the verifier met a broken pip, in a task that speaks of pip and so is to mend it."""
    return bool(re.search(r"No module named '?pip\b", printed) and re.search(r"(?i)\bpip3?\b", instruction))


def suffered_from(command: str, printed: str) -> bool:
    """Whether the verifier failed for want of what an install that does not work on the image was to bring."""
    if not pytest_ran(printed):
        return bool(_LACKS.search(printed))
    return any("".join(groups).lower() in command.lower() for groups in _LACKED.findall(printed))
