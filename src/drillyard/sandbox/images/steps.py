"""Carries out a recipe's steps over the layers beneath them, and saves what they wrote as one more layer."""

import asyncio
import dataclasses
import hashlib
import json
import math
import os
import re
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from drillyard.core.clock import Timeout
from drillyard.core.errors import FaultError, TaskError
from drillyard.core.settings import SandboxSettings
from drillyard.core.shared import Shared
from drillyard.core.text import printable
from drillyard.sandbox import downloads, store
from drillyard.sandbox.backends import messages
from drillyard.sandbox.backends.bubblewrap import Bubblewrap, builder, writes_to_disk
from drillyard.sandbox.backends.interface import Exec
from drillyard.sandbox.backends.launcher import store_job
from drillyard.sandbox.backends.pipes import feeding
from drillyard.sandbox.file import Copy, OnDisk
from drillyard.sandbox.image import Image
from drillyard.sandbox.images.recipe import CopyFrom, Run, Step

PACKAGE_LISTS = Run("apt-get update", ("sh", "-c", "apt-get update --error-on=any"), Image(()).env)
_LIMITS = SandboxSettings(network=True, disk_mb=16384, memory_mb=16384 + 4096, processes=4096)
_IN_MEMORY_BYTES = 64 << 20
_APT_CACHE = r"/var/cache/apt/((src)?pkgcache\.bin|archives/[^/]*\.deb)"  # Docker's own images do not keep it either
_KILL_ALL = ("/bin/sh", "-c", "kill -9 -1")  # as in Docker, no process outlives its step
_INTO_SHELL = r"[^|;&\n]*\|\s*(sudo\s+(-\S+\s+)*)?(\w+=\S*\s+)*((ba|z)?sh|python3?)\b(?![^;&\n]*\|\|)"
# What programs that ignore the proxy print: Java, ssh and git's own protocol.
_NO_SUCH_HOST = re.compile(
    r"(?:UnknownHostException:|Unknown host|Could not resolve host(?:name)?:?|unable to look up) ([\w-]+(?:\.[\w-]+)+)"
    r"|([\w-]+(?:\.[\w-]+)+): (?:Temporary failure in name resolution|Name or service not known)"
)
_HUB_REFUSES = re.compile(r"HfHubHTTPError|LocalEntryNotFoundError")  # the proxy cannot see a refusal inside TLS


class _BuildSlots(asyncio.Semaphore):
    def __init__(self) -> None:
        super().__init__(max(4, len(os.sched_getaffinity(0))))


@dataclass(frozen=True)
class Layer:
    below: tuple[str, ...]
    steps: Sequence[Step]
    stages: Mapping[str, Image]
    """The built stages that the steps take files from."""
    settings: SandboxSettings
    timeout_s: float
    shared: Shared

    @property
    def name(self) -> str:
        return store.layer_name(self.below, [self._content(step) for step in self.steps])

    def _content(self, step: Step) -> object:
        if isinstance(step, Copy):
            return {path: (file.mode, file.sha256) for path, file in step.files.items()}, step.owner, step.name
        if isinstance(step, CopyFrom):
            return self._request(step) | {"origin": None}
        script = " ".join([*step.argv, *step.env.values()])
        served = {url: path for url, path in self.settings.downloads.items() if urlsplit(url).netloc in script}
        more = [*map(self._request, step.mounts), *((url, _digest(path)) for url, path in sorted(served.items()))]
        return step.argv, dict(step.env), step.cwd, step.user, *more

    def _request(self, part: Any) -> dict[str, Any]:
        """A `CopyFrom` or a `Mount`, with its stage's layers in place of the stage's name."""
        fields = dataclasses.asdict(part)
        return fields | {"stage": self.stages[part.stage].layers if part.stage else None}

    async def fill(self, target: str) -> None:
        if not any(isinstance(step, Run) for step in self.steps):
            copies = [messages.copy(step) if isinstance(step, Copy) else self._request(step) for step in self.steps]
            contents = messages.contents(step for step in self.steps if isinstance(step, Copy))
            size = sum(file.size for step in self.steps if isinstance(step, Copy) for file in step.files.values())
            on_disk = writes_to_disk(is_large=size > _IN_MEMORY_BYTES)
            job = {"layers": self.below, "disk_mb": _LIMITS.disk_mb, "copies": copies, "target": target}
            async with _blaming_the_recipe(), feeding(contents) as stdin:
                await store_job("add", stdin=stdin, stdout=None, on_disk=on_disk, **job)
            return
        # A build's clock starts when it gets a slot, so that a crowd of builds does not time each other out.
        slots, start = self.shared.get(_BuildSlots), builder(self.settings.backend)
        async with slots, start(Image(self.below), _LIMITS) as sandbox, downloads.serving(self.settings) as lent:
            await sandbox.write_files(lent.files)
            await self._run_steps(sandbox, lent)
            await sandbox.save_layer(target, [] if self.steps == [PACKAGE_LISTS] else [_APT_CACHE])

    async def _run_steps(self, sandbox: Bubblewrap, lent: downloads.Lent) -> None:
        left_s = self.timeout_s
        for step in self.steps:
            async with Timeout(math.inf, sandbox.core_wait_s) as watch:
                await self._run_step(step, sandbox, lent, left_s)
            left_s -= watch.spent_s

    async def _run_step(self, step: Step, sandbox: Bubblewrap, lent: downloads.Lent, left_s: float) -> None:
        if isinstance(step, CopyFrom):
            async with _blaming_the_recipe():
                await sandbox.store_job("copy_from", step=self._request(step))
            return
        known = len(lent.failed)
        if isinstance(step, Copy):
            done = await sandbox.copy(step, timeout_s=left_s)
        else:
            async with self._mounted(sandbox, step):
                env = {**lent.env, **step.env}
                done = await sandbox.exec(step.argv, timeout_s=left_s, user=step.user, cwd=step.cwd, env=env)
                await sandbox.exec(_KILL_ALL, timeout_s=60)
            # `curl URL | sh` succeeds without its download, and would leave an image that lacks what it installs.
            script = " ".join(step.argv).replace("\\\n", " ")
            hosts = {url: re.escape(urlsplit(url).netloc) for url in lent.failed[known:]}
            if piped := [url for url, host in hosts.items() if re.search(host + _INTO_SHELL, script)]:
                raise downloads.unreachable(_in_full(piped, script), f"The image's {step.origin}")
        if done.code:
            raise self._failure(step, done, lent.failed[known:])

    def _failure(self, step: Run | Copy, done: Exec, failed: Sequence[str]) -> Exception:
        cause = f"ran past {self.timeout_s:g} s" if done.timed_out else f"failed with exit code {done.code}"
        printed = printable((done.stdout[-1000:] + done.stderr[-1000:]).decode(errors="replace"))
        if step == PACKAGE_LISTS:  # our own step, which says nothing about the task
            return FaultError(f"`apt-get update` {cause}. Check the network and apt's sources.\n{printed}")
        failure = f"The image does not build. {step.origin} {cause}:\n{printed}"
        failed = failed or ["".join(groups) for groups in _NO_SUCH_HOST.findall(printed)]
        failed = failed or (["https://huggingface.co"] if _HUB_REFUSES.search(printed) else [])
        if failed and isinstance(step, Run):
            error = downloads.unreachable(_in_full(failed, " ".join([*step.argv, printed])), "The build")
            return type(error)(f"{error} {failure}")
        return TaskError(failure + _advice())

    @asynccontextmanager
    async def _mounted(self, sandbox: Bubblewrap, step: Run) -> AsyncIterator[None]:
        attached = []
        for mount in sorted(step.mounts, key=lambda mount: mount.target):
            name = hashlib.sha256(mount.cache.encode()).hexdigest() if mount.cache else secrets.token_hex(8)
            request = self._request(mount) | {"name": name, "origin": step.origin}
            async with _blaming_the_recipe():
                attached.append(json.loads(await sandbox.store_job("mount", mount=request, disk_mb=_LIMITS.disk_mb)))
        yield  # a build that fails takes its mounts with it
        if attached:
            await sandbox.store_job("unmount", attached=attached[::-1])


def _in_full(urls: Sequence[str], script: str) -> list[str]:
    """The proxy sees only the host of an https URL, and the step or its output may spell out the rest."""
    rest = r"""[^\s"'|;&)]*(?<![.,:])"""
    return [match[0] if (match := re.search(re.escape(url) + rest, script)) else url for url in urls]


def _digest(path: str) -> str:
    try:
        return OnDisk.of(path).sha256
    except OSError:  # the proxy says what is wrong with it
        return ""


@asynccontextmanager
async def _blaming_the_recipe() -> AsyncIterator[None]:
    """For a job on the store, which names the step's origin if the step is at fault."""
    try:
        yield
    except FaultError as error:
        if reason := re.search(r"(?:Dockerfile|container\.def)\b.*", str(error)):
            raise TaskError(f"The image does not build. {reason[0]}{_advice()}") from None
        raise


def _advice() -> str:
    reason = Bubblewrap.lacks().get("several users")
    return f"\n{reason}" if reason else ""
