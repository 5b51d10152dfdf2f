"""Running programs on this machine: adb, the emulator, the bridge. None outlives the block that started it."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import IO, Any

from drillyard.core.errors import FaultError, UsageError

MAX_OUTPUT_BYTES = 64 << 20


@asynccontextmanager
async def running(
    argv: Sequence[str], *, env: Mapping[str, str] = {}, output: int | IO[Any] = DEVNULL, grace_s: float = 0
) -> AsyncIterator[Process]:
    """On leaving, the program has `grace_s` to end by itself, and then it and its children are killed."""
    try:
        process = await asyncio.create_subprocess_exec(
            *argv, stdin=DEVNULL, stdout=output, stderr=output, env={**os.environ, **env}, start_new_session=True
        )
    except OSError as error:
        raise UsageError(f"Cannot run {argv[0]}: {error.strerror}. Install it or give its path.") from None
    try:
        yield process
    finally:
        try:
            if grace_s and process.returncode is None:
                with suppress(ProcessLookupError, TimeoutError):
                    process.terminate()
                    await asyncio.wait_for(process.wait(), grace_s)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    process.kill()
                else:
                    os.killpg(process.pid, signal.SIGKILL)
            await process.communicate()


async def run_program(argv: Sequence[str], *, env: Mapping[str, str] = {}) -> bytes:
    """What it printed. Raises FaultError if it fails. The caller sets the deadline."""
    async with running(argv, env=env, output=PIPE) as process:
        readers = [asyncio.create_task(_read(stream)) for stream in (process.stdout, process.stderr)]
        try:
            printed, complaint = await asyncio.gather(*readers)
        finally:
            for reader in readers:
                reader.cancel()
            await asyncio.wait(readers)
        if await process.wait():
            said = (complaint or printed).decode(errors="replace").strip()[-300:]
            raise FaultError(f"{os.path.basename(argv[0])} exited with {process.returncode}: {said}")
        return printed


async def _read(stream: asyncio.StreamReader | None) -> bytes:
    data = bytearray()
    while stream and (chunk := await stream.read(1 << 16)):
        data += chunk
        if len(data) > MAX_OUTPUT_BYTES:
            raise FaultError(f"A program printed more than {MAX_OUTPUT_BYTES >> 20} MiB.")
    return bytes(data)
