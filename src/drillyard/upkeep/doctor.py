"""Tries each thing that drillyard needs. The status `ok` is given only to what it has seen."""

import asyncio
import shutil
from importlib import metadata
from typing import Literal

from drillyard.core.errors import DrillyardError, UsageError
from drillyard.core.records import Frozen
from drillyard.core.settings import SandboxSettings
from drillyard.core.shared import Shared
from drillyard.policies.choose import INSTALL_TRAINING
from drillyard.sandbox import builtin, host, store
from drillyard.sandbox.backends import self_test
from drillyard.sandbox.backends.choose import backend, open_sandbox, ready
from drillyard.sandbox.backends.interface import Need
from drillyard.sandbox.backends.shell import Shell, ShellLost
from drillyard.sandbox.file import File
from drillyard.sandbox.grading.grader import run_tests
from drillyard.sandbox.guard import Guard
from drillyard.sandbox.images import base_image
from drillyard.upkeep.trials import TRIALS
from drillyard.worlds.android.sdk import diagnose_android


class Finding(Frozen):
    status: Literal["ok", "note", "fail"]
    """The status `note` means that something optional is missing."""
    detail: str


class Diagnosis(Frozen):
    checks: dict[str, Finding]
    error: str | None = None


_IMAGE_TOOLS = {"skopeo": "skopeo for OCI images", "unsquashfs": "squashfs-tools for SIF files"}


async def diagnose(*, build: bool = False, sandbox: str = "bubblewrap") -> Diagnosis:
    host.require_linux()
    settings = SandboxSettings(backend=sandbox)
    checks = {"sandbox": await _sandbox(build, settings)}
    if checks["sandbox"].status == "ok":
        found = await asyncio.gather(*(_try(need, settings) for need in TRIALS))
    else:
        found = [Finding(status="note", detail="Not tried, since no sandbox ran.")] * len(TRIALS)
    checks |= {need.removeprefix("several "): one for need, one in zip(TRIALS, found, strict=True)}
    checks |= {"base images": _image_tools(), "training": _training()}
    checks |= {name: Finding(status=status, detail=detail) for name, (status, detail) in diagnose_android().items()}
    failed = [f"{name}: {found.detail}" for name, found in checks.items() if found.status == "fail"]
    return Diagnosis(checks=checks, error=failed[0] if failed else None)


async def _sandbox(build: bool, settings: SandboxSettings) -> Finding:
    try:
        await ready(settings)
        if not (build or store.has_layer(builtin.LAYER)):
            return Finding(
                status="note", detail="A layer can be mounted. The base image is built on first use, or by --build."
            )
        await self_test.run(backend(settings.backend), image := await base_image.base_image(settings))
        async with open_sandbox(image, settings) as sandbox, Shell(sandbox) as shell:
            await shell.run("rm -r /var/log && mkdir /var/log && echo hello > /var/log/probe", timeout_s=30)
            probe = File(b"def test_probe(): assert open('/var/log/probe').read() == 'hello\\n'")
            outcome = await run_tests(sandbox, "test_probe.py", Guard({"test_probe.py": probe}), Shared(), timeout_s=30)
    except UsageError:
        raise
    except (DrillyardError, ShellLost) as error:
        return Finding(status="fail", detail=str(error))
    if not outcome.passed:
        return Finding(status="fail", detail=f"A probe task failed. {outcome.evidence} {host.kernel_advice()}")
    return Finding(status="ok", detail=f"Ran and graded a probe task. Images are in {store.store_dir()}.")


async def _try(need: Need, settings: SandboxSettings) -> Finding:
    if reason := backend(settings.backend).lacks().get(need):
        return Finding(status="note", detail=reason)
    try:
        if await TRIALS[need].run(await base_image.base_image(settings), settings.backend):
            return Finding(status="ok", detail=TRIALS[need].shows)
        cause = ""
    except DrillyardError as error:
        cause = f" {error}"
    return Finding(status="note", detail=f"This was tried, and does not hold here: {TRIALS[need].shows}{cause}")


def _image_tools() -> Finding:
    if missing := [use for program, use in _IMAGE_TOOLS.items() if not shutil.which(program)]:
        return Finding(status="note", detail=f"Folders and tar files work. Install {' and '.join(missing)}.")
    return Finding(status="ok", detail="skopeo and unsquashfs are installed, for OCI images and SIF files.")


def _training() -> Finding:
    try:
        versions = [f"{name} {metadata.version(name)}" for name in ("torch", "transformers", "peft")]
    except metadata.PackageNotFoundError as error:
        return Finding(status="note", detail=f"{error.name} is missing. {INSTALL_TRAINING}")
    return Finding(status="ok", detail=", ".join(versions))
