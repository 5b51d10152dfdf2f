"""Any phone or emulator, through the `adb` program. Whatever the agent wrote reaches the device's shell quoted."""

import asyncio
import re
import shlex
import struct
from contextlib import AsyncExitStack

from drillyard.core.errors import FaultError, TaskError, UsageError
from drillyard.worlds.android.actions import Action, Invalid
from drillyard.worlds.android.device import Assignment, DeviceScore, share_met
from drillyard.worlds.android.drivers.adb_server import adb_call, adb_server
from drillyard.worlds.android.drivers.inputs import inputs_of
from drillyard.worlds.android.drivers.uiautomator import elements_of
from drillyard.worlds.android.options import AndroidOptions
from drillyard.worlds.android.ports import free_port
from drillyard.worlds.android.screen import Screen
from drillyard.worlds.android.sdk import find_program
from drillyard.worlds.android.spec import AdbSpec

_DUMP = "/data/local/tmp/drillyard.xml"
_DUMP_ATTEMPTS = 3
_STATUS = "drillyard-status:"


class AdbDriver:
    name = "adb"

    def __init__(self, spec: AdbSpec, address: str, options: AndroidOptions) -> None:
        """HOST:PORT is reached through a private adb server, and SERIAL@PORT through the one on that port."""
        found = re.fullmatch(r"(\w[\w.:-]*)@(\d{1,5})|(\w[\w.-]*:\d{1,5})", address)
        if not found:
            raise UsageError(
                f"The adb shard {address!r} is neither HOST:PORT nor SERIAL@PORT. "
                "For a device that `adb devices` lists, add @5037 to its serial."
            )
        self._spec, self._options, self._serial, self._port = spec, options, found[1] or found[3], int(found[2] or 0)
        self._program = find_program(options.adb) or options.adb
        self._answer: str | None = None

    async def connect(self, resources: AsyncExitStack) -> None:
        if not self._port:
            self._port = free_port()
            await resources.enter_async_context(adb_server(self._program, self._port))
            said = (await adb_call(self._program, self._port, "connect", self._serial)).decode(errors="replace")
            if "connected to" not in said:
                raise FaultError(said.strip())
        if await self._shell("getprop sys.boot_completed") != "1":
            raise FaultError("It has not finished booting.")

    async def start(self) -> Assignment:
        for command in self._spec.setup:
            status, output = await self._run(command)
            if status:
                raise TaskError(f"The set-up command {command!r} exited with {status}: {output[-300:]}")
        await self._shell("input keyevent KEYCODE_HOME")
        await asyncio.sleep(self._options.settle_s)
        self._before = {command: await self._probe(command) for command in self._spec.unchanged}
        return Assignment(self._spec.goal, self._spec.max_steps)

    async def observe(self, *, pixels: bool) -> Screen:
        """The screenshot also tells the size, which changes when the device turns."""
        png = await self._adb("exec-out", "screencap -p")
        if not (png.startswith(b"\x89PNG") and png.endswith(b"IEND\xaeB`\x82")):
            raise FaultError(f"screencap gave no whole PNG: {png[:80]!r}")
        self._size = width, height = struct.unpack(">II", png[16:24])
        for _ in range(_DUMP_ATTEMPTS):  # it gives up on a screen that is still moving
            dump = (await self._run(f"rm -f {_DUMP} && uiautomator dump {_DUMP} && cat {_DUMP}"))[1]
            if "</hierarchy>" in dump:
                break
        else:
            if self._options.observation == "screenshot":
                return Screen(width, height, png=png)
        return Screen(width, height, elements_of(dump, width, height), png=png if pixels else None)

    async def act(self, action: Action) -> None:
        if action.action_type == "answer":
            self._answer = action.text
            return
        if action.action_type == "open_app":
            await self._open(action.app_name or "")
        else:
            await self._shell(" && ".join(map(shlex.join, inputs_of(action, self._size, self._options.settle_s))))
        await asyncio.sleep(self._options.settle_s)

    async def score(self) -> DeviceScore:
        for command, before in self._before.items():
            if (after := await self._probe(command)) != before:
                return DeviceScore(0.0, f"Side effect: `{command}` went from {before[:200]!r} to {after[:200]!r}.")
        wanted = []
        for check in self._spec.checks:
            printed = await self._probe(check.command)
            wanted.append(
                (printed == check.prints, f"`{check.command}` prints {printed[:200]!r}, not {check.prints!r}.")
            )
        return share_met(wanted, self._answer, self._spec.answer)

    async def finish(self) -> None:
        for command in self._spec.teardown:
            await self._shell(command)

    async def _open(self, app: str) -> None:
        """Only the name of an installed package is ever sent."""
        installed = [line.removeprefix("package:") for line in (await self._shell("pm list packages")).split()]
        known = {package.rpartition(".")[2]: package for package in sorted(installed, key=len, reverse=True)}
        known |= {package: package for package in installed} | dict(self._spec.apps)
        package = {name.casefold(): package for name, package in known.items()}.get(app.strip().casefold())
        launch = ["monkey", "-p", package or "", "-c", "android.intent.category.LAUNCHER", "1"]
        if not package or (await self._run(shlex.join(launch)))[0]:
            raise Invalid("There is no such app. Open it from the home screen, or give its package name.")

    async def _adb(self, *words: str) -> bytes:
        return await adb_call(self._program, self._port, "-s", self._serial, *words)

    async def _run(self, command: str) -> tuple[int, str]:
        """adb exits with 0 when a device dies mid-command, so output counts only if the status line follows it."""
        printed = await self._adb("exec-out", f"({command}\n) 2>&1; echo {_STATUS}$?")
        output, found, status = printed.decode(errors="replace").rpartition(_STATUS)
        if not (found and status.strip().isdecimal()):
            raise FaultError("The connection broke in the middle of a command.")
        return int(status), output.replace("\r\n", "\n").strip()

    async def _shell(self, command: str) -> str:
        status, output = await self._run(command)
        if status:
            raise FaultError(f"`{command[:60]}` exited with {status}: {output[-300:]}")
        return output

    async def _probe(self, command: str) -> str:
        """Runs a check. An exit code of 126 or more means that it did not finish. `grep` gives 2 for a missing file."""
        status, output = await self._run(command)
        if status >= 126:
            raise FaultError(f"The check `{command}` exited with {status}: {output[-300:]}")
        return output
