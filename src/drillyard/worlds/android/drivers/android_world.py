"""AndroidWorld's tasks on its emulators, over HTTP: through our bridge, or through the server in its Docker image."""

import asyncio
import base64
import io
import json
import re
from contextlib import AsyncExitStack
from functools import cache
from ssl import SSLContext
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, Field, ValidationError

from drillyard.core.errors import FaultError, TaskError, UsageError, suggest
from drillyard.worlds.android.actions import Action, Invalid
from drillyard.worlds.android.device import Assignment, DeviceScore
from drillyard.worlds.android.drivers.inputs import inputs_of
from drillyard.worlds.android.options import AndroidOptions
from drillyard.worlds.android.screen import Screen, element_of
from drillyard.worlds.android.spec import AndroidWorldSpec

M = TypeVar("M", bound=BaseModel)
_MAX_BODY_BYTES = 256 << 20
_PLAIN_NAME = r"[A-Za-z][\w.]*( [A-Za-z][\w.]*)*"
_UNQUOTED = {"input_text": "*[{~\t", "answer": '"$`\\'}


class _Started(BaseModel):
    goal: str
    max_steps: int = Field(default=1, ge=1)


class _Scored(BaseModel):
    score: float = Field(ge=0, le=1)


class _Observed(BaseModel):
    width: int = Field(gt=0)
    height: int = Field(gt=0)
    elements: list[dict[str, Any]]
    png: str | None = None


class _Listed(BaseModel):
    task_list: list[str]


@cache
def _tls() -> SSLContext:
    """One context serves all clients, since loading the certificates takes longer than a call does."""
    return httpx.create_ssl_context()


def _checked(model: type[M], body: bytes) -> M:
    try:
        return model.model_validate_json(body)
    except ValidationError:
        raise FaultError(f"Its answer makes no sense: {body[:200]!r}. Check options.android.server.") from None


def _score_of(body: bytes) -> DeviceScore:
    score = _checked(_Scored, body).score
    return DeviceScore(score, f"android_world scored {score:g}.")


class _HttpDriver:
    def __init__(self, spec: AndroidWorldSpec, address: str, options: AndroidOptions) -> None:
        if not re.fullmatch(r"https?://(\w[\w.-]*|\[[0-9a-f:]+\])(:\d{1,5})?(/[\w./-]*)?", address):
            raise UsageError(f"The android_world shard {address!r} is not a URL such as http://127.0.0.1:8082.")
        self._spec, self._address, self._options = spec, address, options

    async def _open(self, resources: AsyncExitStack) -> None:
        """Opens the HTTP client. It has no timeouts, since the lease sets the deadlines."""
        client = httpx.AsyncClient(base_url=self._address, timeout=None, trust_env=False, verify=_tls())
        self._client = await resources.enter_async_context(client)

    async def _request(self, method: str, path: str, **options: Any) -> tuple[int, bytes]:
        body = bytearray()
        try:
            async with self._client.stream(method, path, **options) as response:
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > _MAX_BODY_BYTES:
                        raise FaultError(f"Its answer is longer than {_MAX_BODY_BYTES >> 20} MiB.")
        except httpx.HTTPError as error:
            raise FaultError(f"{str(error).rstrip('.') or type(error).__name__}.") from None
        return response.status_code, bytes(body)

    async def _call(self, method: str, path: str, **options: Any) -> bytes:
        status, body = await self._request(method, path, **options)
        if status != httpx.codes.OK:
            raise self._error_of(status, body.decode(errors="replace")[:500])
        return body

    def _error_of(self, status: int, said: str) -> Exception:
        return FaultError(f"HTTP {status}: {said}")


class BridgeDriver(_HttpDriver):
    name = "android_world"

    async def connect(self, resources: AsyncExitStack) -> None:
        await self._open(resources)
        await self._call("POST", "/health", json={})

    async def start(self) -> Assignment:
        task = {"task_type": self._spec.task_type, "seed": self._spec.seed}
        started = _checked(_Started, await self._call("POST", "/start", json=task))
        return Assignment(started.goal, started.max_steps)

    async def observe(self, *, pixels: bool) -> Screen:
        seen = _checked(_Observed, await self._call("POST", "/observe", json={"pixels": pixels}))
        self._size = seen.width, seen.height
        elements = [element for node in seen.elements if (element := element_of(node, *self._size))]
        return Screen(*self._size, elements, png=base64.b64decode(seen.png) if seen.png else None)

    async def act(self, action: Action) -> None:
        if action.action_type == "answer":
            await self._call("POST", "/answer", json={"text": action.text})
        elif action.action_type == "open_app":
            await self._call("POST", "/open", json={"app_name": action.app_name})
        else:
            await self._call("POST", "/input", json={"calls": inputs_of(action, self._size, self._options.settle_s)})

    async def score(self) -> DeviceScore:
        return _score_of(await self._call("POST", "/score", json={}))

    async def finish(self) -> None:
        await self._call("POST", "/finish", json={})

    def _error_of(self, status: int, said: str) -> Exception:
        kind = {httpx.codes.UNPROCESSABLE_ENTITY.value: Invalid, httpx.codes.GONE.value: TaskError}.get(status)
        return kind(said) if kind else super()._error_of(status, said)


class StockDriver(_HttpDriver):
    """The stock server has screenshots and points, but no UI tree. All its errors are 500s, and so are faults."""

    name = "android_world-stock"
    _begun = False

    async def connect(self, resources: AsyncExitStack) -> None:
        """Connects through /reset, since the server's /health never touches the emulator."""
        await self._open(resources)
        await self._call("POST", "/reset", params={"go_home": True})

    async def start(self) -> Assignment:
        spec = self._spec
        await self._call("GET", "/suite/reinitialize", params={"n_task_combinations": 1, "seed": spec.seed})
        known = _checked(_Listed, await self._call("GET", "/suite/task_list", params={"max_index": -1})).task_list
        if spec.task_type not in known:
            raise TaskError(f"android_world has no task {spec.task_type!r}. {suggest(spec.task_type, known)}")
        self._begun = True
        await self._task("POST", "initialize")
        await self._call("POST", "/reset", params={"go_home": True})
        return Assignment(_checked(_Started, await self._task("GET", "goal")).goal, spec.max_steps)

    async def observe(self, *, pixels: bool) -> Screen:
        body = await self._call("GET", "/screenshot", params={"wait_to_stabilize": True})
        return await asyncio.to_thread(_screen_of, body)

    async def act(self, action: Action) -> None:
        """The server does not quote all text for the device's shell, so what a shell would act on is refused."""
        fields = action.model_dump(exclude_none=True)
        if action.action_type == "open_app" and not re.fullmatch(_PLAIN_NAME, fields["app_name"], re.ASCII):
            raise Invalid("An app's name is made of plain words.")
        if odd := set(fields.get("text", "")) & set(_UNQUOTED.get(action.action_type, "")):
            raise Invalid(f"This device cannot take the character {min(odd)!r} there.")
        await self._call("POST", "/execute_action", json=fields)

    async def score(self) -> DeviceScore:
        return _score_of(await self._task("GET", "score"))

    async def finish(self) -> None:
        if self._begun:
            await self._task("POST", "tear_down")

    async def _task(self, method: str, verb: str) -> bytes:
        return await self._call(method, f"/task/{verb}", params={"task_type": self._spec.task_type, "task_idx": 0})


def _screen_of(body: bytes) -> Screen:
    """Reads JSON rows of [r, g, b]. Parsing a row at a time avoids millions of small lists."""
    from PIL import Image

    packed = body.translate(None, b" \n")
    try:
        rows = packed[packed.index(b"[[[") : packed.rindex(b"]]]")].split(b"]],[[")
        data = b"".join(bytes(json.loads(b"[" + row.translate(None, b"[]") + b"]")) for row in rows)
        image = Image.frombytes("RGB", (rows[0].count(b"],[") + 1, len(rows)), data)
    except (ValueError, TypeError):
        raise FaultError(f"Its screenshot is not rows of RGB pixels: {body[:80]!r}") from None
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return Screen(image.width, image.height, png=buffer.getvalue())
