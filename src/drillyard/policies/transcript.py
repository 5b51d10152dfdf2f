"""One episode as tokens. A prompt that continues an earlier turn begins with exactly the ids of that turn."""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from drillyard.core.chat import images_in, numbered, offering, says_the_same, tools_of
from drillyard.core.errors import ContextOverflow, DrillyardError
from drillyard.core.records import Image, Message, Reply, Tokens, ToolCall, Usage
from drillyard.core.text import split_reasoning
from drillyard.policies.chat_tokens import ChatTokens
from drillyard.policies.parsing import left_open, with_think_tags

_MARK = "\u2063"
_REMEMBERED_TURNS = 32  # an agent that goes back further begins a new sample


@dataclass(frozen=True)
class Asked:
    messages: Sequence[Message]
    text: str
    """As the template renders the messages. `ids` differ from its tokens where they keep what was sampled."""
    ids: tuple[int, ...]
    images: tuple[Image, ...]
    room: int
    """The most tokens that the reply may have."""


@dataclass(frozen=True)
class _Turn:
    asked: Asked
    reply: Message
    sampled_ids: tuple[int, ...]
    ended: bool


class Transcript:
    """Call `ask` for each prompt, and then `read` with what was sampled, or `write` with a reply that is given.

    With `one_sequence`, tokens are only ever appended, even where the template or the world rewrites history.
    """

    def __init__(self, chat: ChatTokens, context_tokens: int, *, one_sequence: bool = False) -> None:
        self._chat, self._context_tokens, self._one_sequence = chat, context_tokens, one_sequence
        self._turns: deque[_Turn] = deque(maxlen=_REMEMBERED_TURNS)

    def ask(self, messages: Sequence[Message], max_tokens: int) -> Asked:
        """Raises ContextOverflow if the prompt leaves no room to reply."""
        if (images := tuple(images_in(messages))) and not self._chat.vision:
            raise DrillyardError("The task shows images, which this model cannot read. Pass a vision-language model.")
        text = self._chat.render(messages)
        earlier = islice(reversed(self._turns), 1 if self._one_sequence else None)
        ids = next(filter(None, (self._continuing(turn, messages, text) for turn in earlier)), None)
        if not ids and self._one_sequence and self._turns:
            ids = self._appended(self._turns[-1], messages)
        ids = ids or self._chat.encode_rendered(text)
        room = self._context_tokens - len(ids)
        if room < min(max_tokens, max(32, self._context_tokens // 16)):
            raise ContextOverflow(f"The prompt has {len(ids)} tokens, and the context {self._context_tokens}.")
        return Asked(messages, text, ids, images, min(max_tokens, room))

    def read(self, asked: Asked, tokens: Tokens, stop: Sequence[str] = ()) -> Reply:
        """The reply that these tokens are. It ends with the token that completes one of the `stop` strings."""
        chat, sampled = self._chat, tokens.sampled_ids
        ended = sampled[-1] in chat.end_ids or (len(sampled) < asked.room and chat.is_special(sampled[-1]))
        text = chat.decode(sampled[:-1] if ended else sampled)
        if stops := [(text.index(word), word) for word in stop if word and word in text]:
            at, word = min(stops)
            count = bisect_left(range(len(sampled)), True, key=lambda n: word in chat.decode(sampled[:n]))
            tokens = tokens.model_copy(update={"sampled_ids": sampled[:count], "logprobs": tokens.logprobs[:count]})
            text, ended = text[:at], False
        text, truncated = with_think_tags(left_open(asked.text) + text), not (ended or stops)
        reasoning, answer = split_reasoning(text)
        calls: list[ToolCall] = []
        if tools := tools_of(asked.messages):
            outside, calls = chat.calls.read(answer, tools, cut=truncated)
            text = text.removesuffix(answer) + outside
        reply = Reply(
            text=text,
            tool_calls=numbered(calls, asked.messages),
            reasoning_key=None if reasoning is None else "reasoning_content",
            truncated=truncated,
            tokens=tokens,
            usage=Usage(prompt_tokens=len(asked.ids), completion_tokens=len(tokens.sampled_ids)),
        )
        self._turns.append(_Turn(asked, reply.message, tokens.sampled_ids, ended))
        return reply

    def write(self, asked: Asked, reply: Reply) -> Reply:
        """The reply, with the tokens by which the model would have said it."""
        ids = self._chat.reply_ids(reply.message, asked.text, tools_of(asked.messages))
        self._turns.append(_Turn(asked, reply.message, ids, True))
        tokens = Tokens(prompt_ids=asked.ids, sampled_ids=ids, logprobs=(), images=asked.images)
        return reply.model_copy(update={"tokens": tokens, "usage": None})

    def _continuing(self, turn: _Turn, messages: Sequence[Message], text: str) -> tuple[int, ...] | None:
        """The prompt's ids, if it holds this turn's prompt and reply, and the template has dropped neither.

        The template may space a tool call differently from the model. The sampled tokens then stand for it.
        """
        chat, start, place = self._chat, len(turn.asked.text), len(turn.asked.messages)
        if not (text.startswith(turn.asked.text) and messages[place:] and says_the_same(messages[place], turn.reply)):
            return None
        if text.startswith(verbatim := chat.decode(turn.sampled_ids), start):
            rest = text[start + len(verbatim) :]
        else:
            end, reasoning = chat.end_of_turn(text, start), split_reasoning(turn.reply.text)[0]
            if not end or (turn.ended and end[0] != chat.piece(turn.sampled_ids[-1])):
                return None
            written = text[start : end.start()]
            if reasoning is not None and not (reasoning.strip() and chat.holds(written, reasoning.strip())):
                return None
            if not all(chat.holds(written, call.name) for call in turn.reply.tool_calls[-1:]) or (
                len(turn.reply.tool_calls) > 1 and len(chat.calls.read(written, ())[1]) < len(turn.reply.tool_calls)
            ):
                return None  # the template gives each call a message of its own
            rest = text[end.end() if turn.ended else end.start() :]
        return turn.asked.ids + turn.sampled_ids + chat.encode_rendered(rest, follows=True)

    def _appended(self, turn: _Turn, messages: Sequence[Message]) -> tuple[int, ...]:
        """The turn's ids, and then what follows the last reply. After a fresh start that is all but the rules."""
        last = max((at for at, message in enumerate(messages) if message.role in ("assistant", "system")), default=-1)
        calls = messages[last].tool_calls
        reply = Message.of("assistant", "" if calls else _MARK).model_copy(update={"tool_calls": calls})
        frame = offering(tools_of(messages), [Message.of("user", _MARK), reply, *messages[last + 1 :]])
        text = self._chat.render(frame)
        start = text.index(_MARK) + 1
        if not calls:
            rest = text[text.index(_MARK, start) + 1 :]
        else:
            end = self._chat.end_of_turn(text, text.index(calls[0].name, start))
            rest = text[end.start() if end else start :]
        rest = rest.removeprefix(self._chat.piece(turn.sampled_ids[-1]) if turn.ended else "")
        return turn.asked.ids + turn.sampled_ids + self._chat.encode_rendered(rest, follows=True)
