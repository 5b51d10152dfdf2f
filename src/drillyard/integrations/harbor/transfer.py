"""Copies files in and out of a sandbox. Only files and folders come out, and only to their place."""

import asyncio
import io
import tarfile
import tempfile
from pathlib import Path
from typing import IO

from drillyard.core.errors import FaultError
from drillyard.sandbox.backends.interface import Sandbox

MAX_BYTES = 1 << 30
MAX_FILES = 100_000
_DEADLINE_S = 600


async def upload_folder(sandbox: Sandbox, source: Path, target: str) -> None:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for child in sorted(source.iterdir()):
            archive.add(child, child.name)
    argv = ["/bin/sh", "-c", 'mkdir -p -- "$1" && tar -xomf - -C "$1"', "-", target]
    if (done := await sandbox.exec(argv, stdin=buffer.getvalue(), timeout_s=_DEADLINE_S)).code:
        raise FaultError(f"Could not copy {source} to {target} in the sandbox: {done.output.strip()[-300:]}")


async def download_file(sandbox: Sandbox, source: str, target: Path) -> None:
    buffer = io.BytesIO()
    await _fetch(sandbox, '[ -f "$1" ] && cat -- "$1"', source, buffer)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(buffer.getbuffer())


async def download_folder(sandbox: Sandbox, source: str, target: Path) -> None:
    with tempfile.TemporaryFile() as file:
        # tar's 1 means that a file changed meanwhile, as a log does.
        await _fetch(sandbox, 'cd -- "$1" && { tar -cf - . || [ $? = 1 ]; }', source, file)
        file.seek(0)
        target.mkdir(parents=True, exist_ok=True)
        with tarfile.open(fileobj=file, mode="r:") as archive:
            size = 0
            for count, entry in enumerate(archive):
                if (size := size + entry.size) > MAX_BYTES or count > MAX_FILES:
                    raise _too_large(source)
                if entry.isfile() or entry.isdir():
                    archive.extract(entry, target, filter="data")


async def _fetch(sandbox: Sandbox, script: str, source: str, file: IO[bytes]) -> None:
    """Reads a script's output through `spawn`, since `exec` cuts long output."""
    process = await sandbox.spawn(["/bin/sh", "-c", f"exec 2>/dev/null </dev/null; {script}", "-", source])
    try:
        async with asyncio.timeout(_DEADLINE_S):
            while data := await process.read():
                file.write(data)
                if file.tell() > MAX_BYTES:
                    raise _too_large(source)
            code = await process.wait()
    except BaseException:
        process.kill()
        raise
    if code:
        raise FileNotFoundError(f"{source} cannot be read in the sandbox.")


def _too_large(source: str) -> FaultError:
    return FaultError(f"{source} holds more than {MAX_BYTES >> 20} MiB or {MAX_FILES} files, and was not copied out.")
