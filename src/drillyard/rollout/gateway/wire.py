"""Chat completion requests as an agent sends them, and replies as it expects them."""

import json
import time
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, Field, PositiveInt, ValidationError, field_validator

from drillyard.core.chat import Prompt, as_chat, from_chat, offering
from drillyard.core.records import Reply
from drillyard.rollout.gateway.http import Response


class ChatRequest(BaseModel):
    """The model and its sampling are the run's, so `model`, `temperature` and the like are not read."""

    messages: list[dict[str, Any]] = Field(min_length=1, max_length=20_000)
    tools: Annotated[list[dict[str, Any]], Field(max_length=1024)] | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    n: Annotated[int, Field(ge=1, le=1)] | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    stop: Annotated[list[Annotated[str, Field(max_length=1000)]], Field(max_length=16)] | None = None
    tool_choice: Any = None
    parallel_tool_calls: bool | None = None
    response_format: dict[str, Any] | None = None

    @field_validator("stop", mode="before")
    @classmethod
    def _one_stop_is_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("tools")
    @classmethod
    def _only_functions(cls, tools: list[dict[str, Any]] | None) -> list[dict[str, Any]] | None:
        """A provider's own tools, such as a web search, would reach beyond the sandbox."""
        if any(tool.get("type") != "function" or not isinstance(tool.get("function"), dict) for tool in tools or ()):
            raise ValueError("Each tool must be a function.")
        return tools


def read_request(body: bytes, last: tuple[ChatRequest, Prompt] | None = None) -> tuple[ChatRequest, Prompt]:
    """Raises ValueError, with a message for the agent. Messages that the `last` request had are not read again."""
    try:
        # An agent that printed bytes which are no text may send half a surrogate pair, which pydantic would refuse.
        whole = json.dumps(json.loads(body), ensure_ascii=False).encode(errors="replace") if b"\\ud" in body else body
        request = ChatRequest.model_validate_json(whole)
        known = dict(enumerate(zip(last[0].messages, last[1], strict=True))) if last else {}
        read = [  # the first is read anew, since it carries the tools
            known[at][1] if at and at in known and known[at][0] == chat else from_chat(chat)
            for at, chat in enumerate(request.messages)
        ]
        messages = offering(request.tools or (), read)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, problem['loc'])) or 'The body'}: {problem['msg']}") from None
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"A message is malformed: {error!r:.200}") from None
    passed_on = {"stop", "tool_choice", "parallel_tool_calls", "response_format"}
    return request, Prompt(messages, request.model_dump(include=passed_on, exclude_none=True))


def completion(request: ChatRequest, reply: Reply, model: str, number: int) -> Response:
    """A stream is sent once the reply is whole, since a fault may yet void it."""
    message = as_chat(reply.message)
    if reply.reasoning_key:
        message["content"] = message["content"].lstrip("\n")
    if reply.tool_calls and not message["content"]:
        message["content"] = None
    reason = "length" if reply.truncated else "tool_calls" if reply.tool_calls else "stop"
    read, written = reply.prompt_tokens or 0, reply.completion_tokens or 0
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    head = {"id": f"chatcmpl-{number}", "object": "chat.completion", "created": int(time.time()), "model": model}
    if not request.stream:
        return as_json(
            200, {**head, "choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}
        )
    chunks: list[Any] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in _deltas(message)
    ]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
    chunks += [{"choices": [], "usage": usage}] if (request.stream_options or {}).get("include_usage") else []
    events = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
    return Response(200, "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]).encode(), "text/event-stream")


def _deltas(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield {"role": "assistant", "content": ""}
    yield from ({key: message[key]} for key in ("reasoning_content", "reasoning", "content") if message.get(key))
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [{"index": index, **call}]}


def error(status: int, message: str, code: str | None = None) -> Response:
    return as_json(
        status, {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": code}}
    )


def as_json(status: int, value: object) -> Response:
    return Response(status, json.dumps(value).encode())
