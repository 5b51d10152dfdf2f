"""A model behind any OpenAI-compatible server."""

import json
import os
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, repeat
from typing import Any, Self

import openai
import tenacity

from drillyard.core.chat import as_chat, from_chat, numbered, options_of, reply_from, tools_of
from drillyard.core.control_text import escaped, unescaped
from drillyard.core.errors import ContextOverflow, DrillyardError, FaultError, RefusedPrompt, UsageError, cause_of
from drillyard.core.progress import log
from drillyard.core.protocols import Env, Policy
from drillyard.core.records import Message, Reply, ToolCall, Usage
from drillyard.core.settings import HEADER_VARIABLE, ModelSettings
from drillyard.core.text import printable
from drillyard.policies import refusals

_ATTEMPTS, _ATTEMPTS_WHEN_TOLD_TO_WAIT, _MAX_BACKOFF_S = 4, 8, 60
_URL = r"https?://([^/\s]*@)?([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?(/[!-~]*)?$"
_HOLDS_KEY = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)


class _Transient(FaultError):
    def __init__(self, message: str, retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class ChatApi:
    """Used with `async with`, which checks that the server answers. The key is read from OPENAI_API_KEY."""

    def __init__(self, settings: ModelSettings, *, backoff_s: float = 0.5, must_answer: bool = True) -> None:
        if not re.match(_URL, url := settings.base_url or ""):
            raise UsageError(f"{url!r} is not a URL. Pass one like --base-url http://127.0.0.1:8000/v1.")
        self._settings, self._url = settings, settings.model_dump(mode="json")["base_url"].rstrip("/")
        self._backoff = tenacity.wait_random_exponential(backoff_s, _MAX_BACKOFF_S, min=backoff_s)
        self._must_answer = must_answer
        self._offered: list[str] = []
        self._refused: set[str] = set()
        """The fields that this server is known not to take."""
        key = _header_value("OPENAI_API_KEY", os.environ.get("OPENAI_API_KEY", ""))
        headers = {name: _header_value(name, _filled(value)) for name, value in settings.headers.items()}
        keys = [key, *(value.rpartition(" ")[2] for name, value in headers.items() if _HOLDS_KEY.search(name))]
        self._secrets = [secret for secret in keys if secret]
        has_key = key or "authorization" in map(str.lower, headers)
        self._options: Any = {"headers": {**({} if has_key else {"Authorization": openai.Omit()}), **headers}}
        self._client = openai.AsyncOpenAI(
            base_url=url,
            api_key=key or "none",
            max_retries=0,  # ours also cover an answer that is no completion, and spare a context overflow
            timeout=openai.Timeout(3600, connect=10),
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
        )

    async def __aenter__(self) -> Self:
        try:
            options: Any = {**self._options, "timeout": 30}
            listing = await self._client.get("/models", cast_to=bytes, options=options)
            self._offered = [str(model["id"]) for model in json.loads(listing)["data"]]
        except openai.APIConnectionError as error:
            if not self._must_answer:
                return self
            await self._client.close()
            raise DrillyardError(
                f"No server answers at {self._url} ({_cause(error)}). Start it, or correct --base-url."
            ) from None
        except (openai.APIStatusError, ValueError, KeyError, TypeError):
            pass  # the list is optional, and used only to explain a refusal
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    @contextmanager
    def episode(self, env: Env, seed: int) -> Iterator[Policy]:
        yield _Seeded(self, random.Random(seed))

    async def reply(
        self, prompt: Sequence[Message], *, max_tokens: int, previous: Reply | None = None, seed: int | None = None
    ) -> Reply:
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(_Transient),
            stop=lambda state: state.attempt_number >= (_ATTEMPTS_WHEN_TOLD_TO_WAIT if _told_s(state) else _ATTEMPTS),
            wait=lambda state: max(self._backoff(state), _told_s(state)),
            reraise=True,
        )
        # Each try has a seed of its own, since llama.cpp fails on a sample that is not UTF-8, and would draw it again.
        seeds: Iterator[int | None] = repeat(None) if seed is None else count(seed)

        async def ask() -> Reply:
            return await self._ask(prompt, self._body(prompt, max_tokens, next(seeds)))

        return await retrying(ask)

    def _body(self, prompt: Sequence[Message], max_tokens: int, seed: int | None) -> dict[str, Any]:
        settings, options = self._settings, options_of(prompt)
        if_given = {
            "tools": tools_of(prompt),
            "stop": [*settings.stop, *options.get("stop", ())],
            "reasoning_effort": settings.reasoning_effort,
            "chat_template_kwargs": settings.chat_template_kwargs,
        }
        return {
            "model": settings.model,
            "messages": [_as_sent(message) for message in prompt],
            "max_tokens": max_tokens,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            **({} if seed is None else {"seed": seed}),
            **refusals.PLAIN_SAMPLING,
            **options,
            **{name: value for name, value in if_given.items() if value},
        }

    async def _ask(self, prompt: Sequence[Message], body: Mapping[str, Any]) -> Reply:
        """Leaves out the optional fields that the server refuses, and remembers them once that has helped."""
        refused = set(self._refused)
        while True:
            sent = {**refusals.without(body, refused), **self._settings.extra_body}
            try:
                answer = await self._client.post("/chat/completions", cast_to=bytes, body=sent, options=self._options)
                break
            except openai.APIConnectionError as error:
                raise _Transient(f"The server at {self._url} stopped answering: {_cause(error)}") from None
            except openai.APIStatusError as error:
                status, said = error.status_code, self._without_secrets(error.response.text, 6)[:20_000]
                problem = self._problem(status, said, error.response.headers)
                if not isinstance(problem, RefusedPrompt):
                    raise problem from None
                optional = sent.keys() & body.keys() - self._settings.extra_body.keys()
                if not (more := refusals.refused_fields(said, optional)):
                    raise problem from None
                refused |= more
        if changed := sorted((refused - self._refused) & {"temperature", "top_p", "seed"}):
            log.warning("The server refuses %s for this model, and so uses its own.", " and ".join(changed))
        self._refused |= refused
        return self._reply(self._without_secrets(answer.decode(errors="replace"), 16), prompt)

    def _problem(self, status: int, text: str, headers: Mapping[str, str]) -> DrillyardError:
        said = printable(text[:400])
        if status in (400, 413, 422, 500) and refusals.is_overflow(text):
            return ContextOverflow(said)
        if status in (408, 409, 429) or status >= 500:
            return _Transient(f"The server answered {status}: {said}", refusals.retry_after_s(headers))
        if status in (401, 403):
            return DrillyardError(f"The server refused the key ({status}). Set OPENAI_API_KEY.")
        model, offered = self._settings.model, self._offered
        if offered and model not in offered and (status == 404 or model in text):
            return DrillyardError(
                f"The server offers {', '.join(offered[:5])}, not {model}. Pass --model {offered[0]}."
            )
        if status in (404, 405) or status < 400:
            return DrillyardError(f"{self._url} answered {status}: {said}. --base-url usually ends in /v1.")
        return RefusedPrompt(f"The server answered {status}: {said}")

    def _reply(self, text: str, prompt: Sequence[Message]) -> Reply:
        try:
            answer = json.loads(unescaped(text))
            choice, counts = answer["choices"][0], answer.get("usage") or {}
            message = from_chat({**choice["message"], "role": "assistant"})
            usage = Usage(**{key: counts.get(key) or 0 for key in Usage.model_fields}) if counts else None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if refusals.is_overflow(text):  # a router has sent its status before its provider refuses
                raise ContextOverflow(printable(text[:400])) from None
            raise _Transient(f"The server's answer is not a chat completion: {printable(text[:200])}") from None
        if (reason := choice.get("finish_reason")) in ("abort", "error", "insufficient_system_resource"):
            raise _Transient(f"The server gave the reply up, with the finish_reason {reason!r}.")
        truncated = reason in ("length", "model_length")
        message = message.model_copy(update={"tool_calls": numbered(message.tool_calls, prompt)})
        unsure = truncated and "</think>" not in message.text and not message.tool_calls
        return reply_from(message, truncated=truncated, usage=usage, may_be_reasoning=unsure)

    def _without_secrets(self, text: str, min_length: int) -> str:
        """Servers and proxies quote keys. A short key is a placeholder such as `EMPTY`, which a reply may well hold."""
        for secret in self._secrets:
            text = text.replace(secret, "***") if len(secret) >= min_length else text
        return text


@dataclass(frozen=True)
class _Seeded:
    api: ChatApi
    seeds: random.Random

    async def reply(self, prompt: Sequence[Message], *, max_tokens: int, previous: Reply | None) -> Reply:
        return await self.api.reply(prompt, max_tokens=max_tokens, seed=self.seeds.getrandbits(30))


def _as_sent(message: Message) -> dict[str, Any]:
    """Servers parse the calls of a history, and refuse all of it for a torn one. Its result quotes what was written."""
    chat = as_chat(message)
    for call, sent in zip(message.tool_calls, chat.get("tool_calls", ()), strict=True):
        sent["function"] = {"name": call.name or "unnamed", "arguments": _as_strict_json(call)}
    return escaped(chat)


def _as_strict_json(call: ToolCall) -> str:
    """We read a raw line break within a string, and servers do not."""
    if not (values := call.values):
        return "{}"
    try:
        json.loads(call.arguments)
    except ValueError:
        return json.dumps(values, ensure_ascii=False)
    return call.arguments


def _told_s(state: tenacity.RetryCallState) -> float:
    return getattr(state.outcome and state.outcome.exception(), "retry_after_s", None) or 0


def _cause(error: openai.APIConnectionError) -> str:
    return cause_of(error.__cause__ or error)


def _filled(value: str) -> str:
    try:
        return HEADER_VARIABLE.sub(lambda variable: os.environ[variable[1]], value)
    except KeyError as missing:
        raise UsageError(f"The setting 'headers' names the variable {missing}, which is not set. Set it.") from None


def _header_value(name: str, value: str) -> str:
    if not (value.isascii() and value.strip().isprintable()):
        raise UsageError(f"{name} holds characters that a key or a header cannot have. Set it again.")
    return value.strip()
