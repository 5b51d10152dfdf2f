"""A private adb server: on a loopback port of its own, and blind to every device that it is not told about."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from drillyard.core.errors import FaultError
from drillyard.worlds.android.programs import run_program, running

PRIVATE = {"ADB_MDNS": "0", "ADB_EMU": "0", "ADB_USB": "0", "ADB_LOCAL_TRANSPORT_MAX_PORT": "0"}


async def adb_call(adb: str, port: int, *words: str) -> bytes:
    """Runs one adb command. With a numeric host, adb treats the server as remote, and never starts or replaces it."""
    return await run_program([adb, "-L", f"tcp:127.0.0.1:{port}", *words], env=PRIVATE)


@asynccontextmanager
async def adb_server(adb: str, port: int) -> AsyncIterator[None]:
    """Runs an adb server on this port. The caller sets the deadline for its start."""
    async with running([adb, "-L", f"tcp:localhost:{port}", "nodaemon", "server"], env=PRIVATE) as server:
        while True:
            try:
                await adb_call(adb, port, "devices")
                break
            except FaultError:
                if server.returncode is not None:
                    raise FaultError(f"The adb server for port {port} exited with {server.returncode}.") from None
                await asyncio.sleep(0.05)
        yield
