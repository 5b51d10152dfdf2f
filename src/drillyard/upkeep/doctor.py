"""Tries each thing that drillyard needs, for real where that is quick."""

import shutil
from importlib import metadata
from typing import Literal

from drillyard.core.errors import DrillyardError
from drillyard.core.records import Frozen
from drillyard.core.settings import SandboxSettings
from drillyard.core.shared import Shared
from drillyard.policies.choose import INSTALL_TRAINING
from drillyard.sandbox import builtin, store
from drillyard.sandbox.backends.choose import backend, open_sandbox
from drillyard.sandbox.backends.interface import Need
from drillyard.sandbox.backends.launcher import run_on_store
from drillyard.sandbox.backends.shell import Shell, ShellLost
from drillyard.sandbox.file import File
from drillyard.sandbox.grading.grader import run_tests
from drillyard.sandbox.guard import Guard
from drillyard.sandbox.images import base_image
from drillyard.worlds.android.sdk import diagnose_android


class Finding(Frozen):
    status: Literal["ok", "note", "fail"]
    """The status `note` means that something optional is missing."""
    detail: str


class Diagnosis(Frozen):
    checks: dict[str, Finding]
    error: str | None = None


_PROVIDED: dict[Need, str] = {
    "several users": "A sandbox can have several users.",
    "sudo": "Set-uid programs such as sudo work.",
    "memory limit": "A cgroup bounds each sandbox as a whole.",
    "disk limit": "What a sandbox writes is capped.",
    "disk storage": "A large sandbox writes to disk, not to memory.",
    "cpu limit": "A cgroup can cap a sandbox's CPU time.",
    "several services": "A task can have several services, on a private network.",
    "own network": "A sandbox that has the network keeps its own ports.",
    "seccomp": "Every process in a sandbox runs under a filter.",
}
_IMAGE_TOOLS = {"skopeo": "skopeo for OCI images", "unsquashfs": "squashfs-tools for SIF files"}


async def diagnose(*, build: bool = False, sandbox: str = "bubblewrap") -> Diagnosis:
    lacks = backend(sandbox).lacks()
    checks = {"sandbox": await _sandbox(build, SandboxSettings(backend=sandbox))}
    for need, detail in _PROVIDED.items():
        found = Finding(status="note", detail=lacks[need]) if need in lacks else Finding(status="ok", detail=detail)
        checks[need.removeprefix("several ")] = found
    checks |= {"base images": _image_tools(), "training": _training()}
    checks |= {name: Finding(status=status, detail=detail) for name, (status, detail) in diagnose_android().items()}
    failed = [f"{name}: {found.detail}" for name, found in checks.items() if found.status == "fail"]
    return Diagnosis(checks=checks, error=failed[0] if failed else None)


async def _sandbox(build: bool, settings: SandboxSettings) -> Finding:
    try:
        await run_on_store(["true"])
        if not (build or store.has_layer(builtin.LAYER)):
            return Finding(
                status="note", detail="Namespaces work. The base image is built on first use, or by --build."
            )
        async with open_sandbox(await base_image.base_image(), settings) as sandbox, Shell(sandbox) as shell:
            await shell.run("rm -r /var/log && mkdir /var/log && echo hello > /var/log/probe", timeout_s=30)
            probe = File(b"def test_probe(): assert open('/var/log/probe').read() == 'hello\\n'")
            outcome = await run_tests(sandbox, "test_probe.py", Guard({"test_probe.py": probe}), Shared(), timeout_s=30)
    except (DrillyardError, ShellLost) as error:
        return Finding(status="fail", detail=str(error))
    if not outcome.passed:
        return Finding(status="fail", detail=f"A probe task failed; Linux 6.6 or later is needed. {outcome.evidence}")
    return Finding(status="ok", detail=f"Ran and graded a probe task. Images are in {store.store_dir()}.")


def _image_tools() -> Finding:
    if missing := [use for program, use in _IMAGE_TOOLS.items() if not shutil.which(program)]:
        return Finding(status="note", detail=f"Folders and tar files work. Install {' and '.join(missing)}.")
    return Finding(status="ok", detail="Registries, OCI archives, SIF files, folders and tar files work.")


def _training() -> Finding:
    try:
        versions = [f"{name} {metadata.version(name)}" for name in ("torch", "transformers", "peft")]
    except metadata.PackageNotFoundError as error:
        return Finding(status="note", detail=f"{error.name} is missing. {INSTALL_TRAINING}")
    return Finding(status="ok", detail=", ".join(versions))
