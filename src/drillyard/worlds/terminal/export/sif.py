"""Packs a task's image as container.sif. It is built in our sandbox, so Apptainer runs none of the task's scripts."""

import asyncio
import hashlib
import io
import json
import shutil
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

from drillyard.core.errors import DrillyardError, FaultError
from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings
from drillyard.core.shared import Shared
from drillyard.sandbox.backends import programs
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.file import File
from drillyard.sandbox.host import ARCHITECTURE
from drillyard.sandbox.image import Image
from drillyard.worlds.terminal import endless
from drillyard.worlds.terminal.files import write_files
from drillyard.worlds.terminal.setup import set_up
from drillyard.worlds.terminal.spec import Spec

_TIMEOUT_S = 3600
# Exit status 1 only says that a file changed while it was read.
_PACK = (
    f"mkdir -p {endless.HOME}; tar -cC / --numeric-owner --anchored --exclude='./proc/*' --exclude='./sys/*' "
    "--exclude='./dev/*' . 2>/dev/null; [ $? -le 1 ]"
)


def require_apptainer() -> None:
    if not shutil.which("apptainer"):
        raise DrillyardError("--build-sif needs apptainer on the PATH. Install it, for example from conda-forge.")


async def write_with_sif(task: Task, files: Mapping[str, File], folder: Path, settings: EnvSettings) -> None:
    """Write a task's folder with container.sif in it. A folder that has these files and a SIF already is left alone."""
    if (folder / "container.sif").exists() and all(
        (folder / name).is_file() and (folder / name).read_bytes() == file.data for name, file in files.items()
    ):
        return
    async with Shared() as shared:
        image = (await set_up(Spec.from_task(task), settings.sandbox, shared)).machine.image
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as name:
        scratch = Path(name).absolute()
        try:
            await _save(image, settings, scratch)
        except TimeoutError:
            raise FaultError(f"The image's files were not read in {_TIMEOUT_S} s.") from None
        await _convert(scratch)
        write_files(folder, files)
        (scratch / "container.sif").rename(folder / "container.sif")


async def _save(image: Image, settings: EnvSettings, scratch: Path) -> None:
    """Saves the image as image.tar, in the format of `docker save`."""
    digest = hashlib.sha256()
    async with open_sandbox(image, settings.sandbox) as sandbox, asyncio.timeout(_TIMEOUT_S):
        process = await sandbox.spawn(["sh", "-c", _PACK])
        with (scratch / "layer.tar").open("wb") as layer:
            while data := await process.read():
                layer.write(data)
                digest.update(data)
        if await process.wait():
            raise FaultError("The image's files could not be read with tar.")
    config = {
        "architecture": ARCHITECTURE,
        "os": "linux",
        "config": {"Env": [f"{name}={value}" for name, value in image.env.items()], "WorkingDir": image.workdir},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest.hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": ["task:latest"], "Layers": ["layer.tar"]}]
    with tarfile.open(scratch / "image.tar", "w") as archive:
        await asyncio.to_thread(archive.add, scratch / "layer.tar", "layer.tar")
        for name, value in (("config.json", config), ("manifest.json", manifest)):
            entry, data = tarfile.TarInfo(name), json.dumps(value).encode()
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    (scratch / "layer.tar").unlink()


async def _convert(scratch: Path) -> None:
    argv = [
        "env",
        "-C",
        str(scratch),
        f"APPTAINER_TMPDIR={scratch}",
        "apptainer",
        "--quiet",
        "build",
        "--disable-cache",
    ]
    argv += ["--mksquashfs-args", "-comp gzip -Xcompression-level 1", "container.sif", "docker-archive:image.tar"]
    if (done := await programs.run(argv, timeout_s=_TIMEOUT_S)).code:
        raise FaultError(f"apptainer failed: {done.output.strip()[-500:]}")
