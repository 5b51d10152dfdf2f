"""A model behind any OpenAI-compatible server."""

import os
import re
from collections.abc import Sequence
from typing import Any, Self

import httpx
import tenacity

from drillyard.core.chat import as_chat
from drillyard.core.errors import ContextOverflow, DrillyardError, FaultError, UsageError, cause_of
from drillyard.core.records import Message, Reply, Usage
from drillyard.core.text import printable

# How vLLM, SGLang, llama.cpp and hosted services word it.
_OVERFLOW = re.compile(r"context[ _](length|size|window)|maximum (context|model length)|prompt is too long", re.I)
_MAX_WAIT_S = 60


class _Transient(FaultError):
    def __init__(self, message: str, retry_after_s: float = 0) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class ChatApi:
    """Used with `async with`, which checks that the server answers. The key is read from OPENAI_API_KEY."""

    def __init__(
        self, model: str, base_url: str, *, temperature: float = 1.0, attempts: int = 4, backoff_s: float = 0.5
    ) -> None:
        if not re.match(r"https?://[^/\s]+(/\S*)?$", base_url):
            raise UsageError(f"{base_url!r} is not a URL. Pass one like --base-url http://127.0.0.1:8000/v1.")
        self._model, self._temperature, self._url = model, temperature, base_url.rstrip("/")
        self._attempts, self._backoff = (
            attempts,
            tenacity.wait_random_exponential(backoff_s, _MAX_WAIT_S, min=backoff_s),
        )
        self._offered: list[str] = []
        key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise UsageError("OPENAI_API_KEY holds characters that a key cannot have. Set it again.")
        self._client = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(1800, connect=10),
            limits=httpx.Limits(max_connections=None),
        )

    async def __aenter__(self) -> Self:
        try:
            response = await self._client.get(f"{self._url}/models", timeout=30)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            await self._client.aclose()
            raise DrillyardError(
                f"No server answers at {self._url} ({cause_of(error)}). Start it, or correct --base-url."
            ) from None
        try:
            self._offered = [str(model["id"]) for model in response.json()["data"]]
        except (ValueError, KeyError, TypeError):
            self._offered = []  # the list is optional, and used only to explain a refusal
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def reply(self, prompt: Sequence[Message], *, max_tokens: int, previous: Reply | None = None) -> Reply:
        body = {"model": self._model, "messages": [as_chat(message) for message in prompt]}
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(_Transient),
            stop=tenacity.stop_after_attempt(self._attempts),
            wait=self._wait_s,
            reraise=True,
        )
        return await retrying(self._post, {**body, "max_tokens": max_tokens, "temperature": self._temperature})

    def _wait_s(self, state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        return min(_MAX_WAIT_S, max(self._backoff(state), getattr(error, "retry_after_s", 0)))

    async def _post(self, body: dict[str, Any]) -> Reply:
        try:
            response = await self._client.post(f"{self._url}/chat/completions", json=body)
        except httpx.HTTPError as error:
            raise _Transient(f"The server at {self._url} stopped answering: {cause_of(error)}") from None
        if response.is_success:
            return _reply(response)
        status, said = response.status_code, printable(response.text[:400])
        if status in (400, 413, 422, 500) and _OVERFLOW.search(said):
            raise ContextOverflow(said)
        if status in (408, 409, 429) or status >= 500:
            after = response.headers.get("retry-after", "")
            raise _Transient(f"The server answered {status}: {said}", float(after) if after.isdecimal() else 0)
        if status in (401, 403):
            raise DrillyardError(f"The server refused the key ({status}). Set OPENAI_API_KEY.")
        if self._offered and self._model not in self._offered:
            offered = ", ".join(self._offered[:5])
            raise DrillyardError(f"The server offers {offered}, not {self._model}. Pass --model {self._offered[0]}.")
        if status in (404, 405) or response.is_redirect:
            raise DrillyardError(f"{response.url} answered {status}: {said}. --base-url usually ends in /v1.")
        raise FaultError(f"The server answered {status}: {said}")


def _reply(response: httpx.Response) -> Reply:
    try:
        answer = response.json()
        choice = answer["choices"][0]
        text = choice["message"].get("content") or ""
        if reasoning := choice["message"].get("reasoning_content") or choice["message"].get("reasoning"):
            text = f"<think>{reasoning}</think>{text}"
        counts = answer.get("usage") or {}
        usage = Usage(**{key: counts.get(key) or 0 for key in Usage.model_fields}) if counts else None
        text = text.encode(errors="replace").decode()  # JSON can carry half a surrogate pair
        return Reply(text=text, truncated=choice.get("finish_reason") == "length", usage=usage)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise _Transient(f"The server's answer is not a chat completion: {printable(response.text[:200])}") from None
