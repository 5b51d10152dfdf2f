"""Prepares what a verifier installs for itself, once, as a layer that only the grader's view gets.

The script has one trial run on the untouched image, with a network. `tools.bash` notes what its installers do, and
`inside/tools.py` drops all else that the run wrote. What else it downloaded is recorded, to be replayed offline.
"""

import asyncio
import json
import os
import re
import secrets
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from drillyard.core.errors import Ungradable
from drillyard.core.settings import SandboxSettings
from drillyard.core.shared import Shared
from drillyard.core.text import printable
from drillyard.sandbox import downloads, network, store
from drillyard.sandbox.backends.bubblewrap import builder
from drillyard.sandbox.backends.interface import Sandbox
from drillyard.sandbox.backends.launcher import run_on_store, store_job
from drillyard.sandbox.file import File
from drillyard.sandbox.grading import breakage
from drillyard.sandbox.guard import LENT, Guard, sources
from drillyard.sandbox.image import Image
from drillyard.sandbox.inside.tools import FOLDER

FORMAT = 1
_WRAPPERS = Path(__file__).with_name("tools.bash").read_bytes()
_LIMITS = SandboxSettings(disk_mb=16384, memory_mb=16384 + 4096, processes=4096)
_FETCHES = re.compile(
    r"(?m)^[^#\n]*?(\b(apt|apt-get|apk|dnf|yum|pip3?|conda|npm|yarn|pnpm|cargo|gem|go)\s+(-\S+\s+)*(install|add|ci|i|get)\b"
    r"|\b(uvx?|npx)\s|\b(curl|wget|git\s+clone)\s.*https?://(?!localhost|127\.0\.0\.1|0\.0\.0\.0)[\w-]+\.)"
)
_INSTALLER = re.compile(
    r"\b(?:curl|wget)\s[^|\n]*?(https?://[^\s|'\"]+)[^|\n]*\|\s*(?:env\s+)?(?:\w+=\S+\s+)*(?:ba)?sh\b"
)
_BACKGROUND = re.compile(r"(?m)^[ \t]*(?:\w+=\S*[ \t]+)*(\w+)[ \t].*[^&]&[ \t]*$")
_SYSTEM = ("usr", "bin", "sbin", "lib", "opt", "etc/apt", "etc/pip.conf", "var/lib/dpkg", "root/.local", "root/.config")
_UV_READS = ("pyproject.toml", "uv.toml", ".python-version", ".venv")
_SHELL = (".sh", ".bash")
_NOT_FOUND = "127"
_RETRY_S = 3600
_INLINE_BYTES = 1 << 20
_MANIFEST, _RESPONSES = ".manifest.json", ".responses"
_SET_UP = f"""
mkdir -p /logs/verifier {FOLDER}/venvs {FOLDER}/saved && cd {FOLDER} && : >commands && : >installed && : >busy
chmod 777 . venvs saved /logs/verifier && chmod 666 busy commands installed
"""
ENV = {"UV_CACHE_DIR": f"{FOLDER}/uv", "UV_PYTHON_INSTALL_DIR": f"{FOLDER}/python", "UV_NO_PROGRESS": "1"}


class CannotInstall(Ungradable):
    """A verifier lacks the program with which it would fetch its tools."""


class _TrialSlots(asyncio.Semaphore):
    def __init__(self) -> None:
        super().__init__(4)


@dataclass(frozen=True)
class Tools:
    layer: str
    failed: Sequence[str]
    """Installs that failed in the trial run, for another reason than the network."""
    keeps_venvs: bool
    """Whether the layer holds the script's virtual environments, filled."""

    @property
    def responses(self) -> Path | None:
        folder = store.store_dir() / self.layer / _RESPONSES
        return folder if folder.is_dir() else None


@dataclass(frozen=True)
class Trial:
    """How to run the script."""

    files: Mapping[str, File]
    argv: Sequence[str]
    env: Mapping[str, str]
    user: str | None


def installs(files: Mapping[str, File]) -> bool:
    return bool(_FETCHES.search(sources(files, _SHELL).replace("\\\n", " ")))


def lent(files: Mapping[str, File], *flags: str) -> dict[str, File]:
    """What `tools.bash` reads, by name in the lent folder."""
    scripts = sources(files, _SHELL).replace("\\\n", " ")
    lists = {"installers": _INSTALLER.findall(scripts), "background": _BACKGROUND.findall(scripts)}
    made = {name: File(" ".join(words).encode()) for name, words in lists.items()}
    return {"tools.bash": File(_WRAPPERS), **made, **dict.fromkeys(flags, File(b""))}


async def with_stored_files(guard: Guard, image: Image, settings: SandboxSettings) -> Guard:
    """Moves large files to a layer, so that they are not copied for each grading."""
    large = {name: file for name, file in guard.files.items() if file.size > _INLINE_BYTES >> 4}
    if sum(file.size for file in large.values()) <= _INLINE_BYTES:
        return guard

    async def fill(target: str) -> None:
        async with builder(settings.backend)(Image(image.layers), _LIMITS) as sandbox:
            await sandbox.write_files({f"/.tests/{name}": file for name, file in large.items()})
            await sandbox.save_layer(target, [r"/(?!\.tests(/|$))(?s:.*)"])

    layer = store.layer_name("tests", {name: (file.mode, file.sha256) for name, file in large.items()})
    await store.ensure_layer(layer, fill)
    store.note_use(layer)
    small = {name: file for name, file in guard.files.items() if name not in large}
    return replace(guard, files=small, layers=(*guard.layers, layer))


async def prepare_tools(
    trial: Trial, image: Image, settings: SandboxSettings, timeout_s: float, shared: Shared
) -> Tools:
    """Raises Unreachable if a download fails. Nothing is kept then."""
    served = {url: downloads.identity(path) for url, path in settings.downloads.items()}
    scripts = sources(trial.files, _SHELL)
    setup: list[object] = [FORMAT, _WRAPPERS.decode(), trial.argv, {**image.env, **trial.env}, trial.user]
    setup += image.workdir, network.index(), {url: file for url, file in served.items() if url in scripts}
    # Installs that read no file of the task's depend only on the layers that hold programs.
    paths = (*_SYSTEM, *(f"./{image.workdir}/{name}" for name in _UV_READS))
    system = [layer for layer in image.layers if any(os.path.lexists(store.store_dir() / layer / at) for at in paths)]
    common = store.layer_name("tools", setup, system, re.sub(r"(?m)^\s*#.*\n|^\s*\n", "", scripts))
    own = store.layer_name("tools", setup, image.layers, {name: file.sha256 for name, file in trial.files.items()})
    # An install may have failed for a passing reason, so such a result is not trusted for long.
    names = {"own": own, "common": common, "failed": store.layer_name(own, time.time() // _RETRY_S)}

    def found() -> str | None:
        return next(filter(store.has_layer, names.values()), None)

    if not (layer := found()):
        async with store.locked(common):
            if not (layer := found()):
                partial = f"partial/{Path(common).name}.{secrets.token_hex(4)}"
                latest = store.store_dir() / "locks" / f"{Path(store.layer_name(scripts)).name}.latest"
                sibling = next(filter(store.has_layer, latest.read_text().split() if latest.exists() else ()), None)
                try:
                    async with shared.get(_TrialSlots):
                        layer = names[await _fill(trial, image, settings, timeout_s, partial, sibling)]
                    (store.store_dir() / partial).rename(store.store_dir() / layer)
                    latest.write_text(layer)
                finally:
                    await run_on_store(["rm", "-rf", partial, partial + _RESPONSES])
    store.note_use(layer)
    return Tools(layer, **json.loads((store.store_dir() / layer / _MANIFEST).read_text()))


async def _fill(
    trial: Trial, image: Image, settings: SandboxSettings, timeout_s: float, target: str, sibling: str | None
) -> str:
    """Returns `common`, `own` if the result depends on the task's own files, or `failed`."""
    responses = store.store_dir() / (target + _RESPONSES)
    async with builder(settings.backend)(image, _LIMITS) as sandbox:
        printed, unreached = await _run(sandbox, trial, settings, timeout_s, responses)
        said = await sandbox.exec(["sh", "-c", f'echo "$HOME"; cat {FOLDER}/commands'], timeout_s=60, user=trial.user)
        home, *lines = said.stdout.decode(errors="replace").splitlines()
        commands = [line[:-1].split(" ", 2) for line in lines if line.count(" ") > 1]
        failed = _failures(commands, printed)
        needed = [url for url in unreached if breakage.is_named(url, sources(trial.files, _SHELL))]
        absent = [command for code, _, command in commands if code == _NOT_FOUND]
        if absent and not unreached and _INSTALLER.search(f"{absent[0]} | sh"):  # no --download would help
            raise CannotInstall(
                f"The verifier cannot run `{absent[0]}`, since the image lacks that program and the verifier could "
                f"not install it. If its user is not root, set verifier.user.\n{printable(printed[-1000:])}"
            )
        needed += [url for command in failed for url in _INSTALLER.findall(f"{command} | sh")]
        if needed or (unreached and (failed or any(code != "0" for code, kind, _ in commands if kind == "local"))):
            raise downloads.unreachable(needed or unreached, "The verifier")
        await sandbox.save_layer(target)
    is_local = any(kind == "local" for _, kind, _ in commands)
    keeps_venvs = not is_local and not failed
    await store_job("keep_tools", target=target, home=home, venvs=keeps_venvs, sibling=sibling)
    layer = store.store_dir() / target
    if recorded := responses.is_dir():
        responses.rename(layer / _RESPONSES)
    (layer / _MANIFEST).write_text(json.dumps({"failed": failed, "keeps_venvs": keeps_venvs}))
    # Without pytest at its end, the script may have stopped early on this task's files.
    is_own = is_local or recorded or not breakage.pytest_ran(printed) or (layer / FOLDER[1:] / "project").exists()
    return "failed" if failed else "own" if is_own else "common"


def _failures(commands: Sequence[Sequence[str]], printed: str) -> list[str]:
    """Of the lines that `tools.bash` noted, the installs that failed and that no later attempt made good."""
    failed = []
    for index, (code, kind, command) in enumerate(commands):
        if command.startswith(("uvx", "uv run", "uv tool run")) and not breakage.uv_failed(printed):
            continue  # the exit code is that of the program which it ran
        made_good = any(later[0] == "0" and later[2].split()[-1] == command.split()[-1] for later in commands[index:])
        if code != "0" and kind != "local" and not made_good:
            failed.append(command)
    return failed


async def _run(
    sandbox: Sandbox, trial: Trial, settings: SandboxSettings, timeout_s: float, responses: Path
) -> tuple[str, list[str]]:
    """What the script printed, and the URLs that it could not reach."""
    async with AsyncExitStack() as stack:
        plain, recording = [
            await stack.enter_async_context(
                downloads.serving(settings, await sandbox.listen(), folder=folder, record=to)
            )
            for folder, to in ((f"{LENT}/plain", None), (LENT, responses))
        ]
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in plain.env.items())
        ours = lent(trial.files, "trial") | {"unrecorded": File(exports.encode())}
        files = {f"/tests/{name}": file for name, file in trial.files.items()}
        await sandbox.write_files(
            {**files, **plain.files, **recording.files} | {f"{LENT}/{n}": f for n, f in ours.items()}
        )
        await sandbox.exec(["sh", "-c", _SET_UP], timeout_s=60)
        # The tests are imported, which compiles their libraries, but not run: they have no services to talk to.
        env = {**recording.env, **ENV, **trial.env, "PYTEST_ADDOPTS": "--collect-only", "PYTHONDONTWRITEBYTECODE": ""}
        done = await sandbox.exec(trial.argv, timeout_s=timeout_s, user=trial.user, env=env)
        await sandbox.exec(["sh", "-c", "kill -9 -1"], timeout_s=60)
        printed, unreached = done.stderr.decode(errors="replace"), [*plain.failed, *recording.failed]
    # Between installs, it may only have been waiting for the agent's work or for a service.
    if done.timed_out and not (await sandbox.exec(["test", "-s", f"{FOLDER}/busy"], timeout_s=60)).code:
        if unreached:
            raise downloads.unreachable(unreached, "The verifier")
        raise Ungradable(
            f"The verifier ran past {timeout_s:g} s while it installed its tools on the untouched image. "
            f"Raise the task's build timeout.\n{printable(printed[-1000:])}"
        )
    return printed, unreached
