"""Tries each thing that drillyard needs, for real where that is quick."""

import shutil
from importlib import metadata
from typing import Literal

from drillyard.core.errors import DrillyardError
from drillyard.core.records import Frozen
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox import base_image, store
from drillyard.sandbox.backends import open_sandbox
from drillyard.sandbox.grader import run_tests
from drillyard.sandbox.ids import id_map
from drillyard.sandbox.interface import File, Guard
from drillyard.sandbox.launcher import run_on_store
from drillyard.sandbox.shell import Shell, ShellLost


class Finding(Frozen):
    status: Literal["ok", "note", "fail"]
    """`note`: something optional is missing."""
    detail: str


class Diagnosis(Frozen):
    checks: dict[str, Finding]
    error: str | None = None


async def diagnose(*, build: bool = False) -> Diagnosis:
    checks = {"sandbox": await _sandbox(build), "users": _users(), "training": _training()}
    failed = [f"{name}: {found.detail}" for name, found in checks.items() if found.status == "fail"]
    return Diagnosis(checks=checks, error=failed[0] if failed else None)


async def _sandbox(build: bool) -> Finding:
    try:
        await run_on_store(["true"])
        if not (build or store.has_layer(base_image.LAYER)) and shutil.which("mmdebstrap"):
            return Finding(
                status="note", detail="Namespaces work. The base image is built on first use, or by --build."
            )
        async with open_sandbox(await base_image.base_image(), SandboxSettings()) as sandbox, Shell(sandbox) as shell:
            await shell.run("rm -r /var/log && mkdir /var/log && echo hello > /var/log/probe", timeout_s=30)
            probe = File(b"def test_probe(): assert open('/var/log/probe').read() == 'hello\\n'")
            outcome = await run_tests(sandbox, "test_probe.py", Guard({"test_probe.py": probe}), timeout_s=30)
    except (DrillyardError, ShellLost) as error:
        return Finding(status="fail", detail=str(error))
    if not outcome.passed:
        return Finding(status="fail", detail=f"A probe task failed; Linux 6.6 or later is needed. {outcome.evidence}")
    return Finding(status="ok", detail=f"Ran and graded a probe task. Images are in {store.store_dir()}.")


def _users() -> Finding:
    if id_map().several_users:
        return Finding(status="ok", detail="A sandbox can have several users.")
    return Finding(
        status="note",
        detail="No subordinate ids, so a sandbox has only root. Install uidmap and run "
        "`sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 $USER`.",
    )


def _training() -> Finding:
    try:
        versions = [f"{name} {metadata.version(name)}" for name in ("torch", "transformers", "peft")]
    except metadata.PackageNotFoundError as error:
        return Finding(status="note", detail=f"{error.name} is missing. Run `pip install 'drillyard[train]'`.")
    return Finding(status="ok", detail=", ".join(versions))
