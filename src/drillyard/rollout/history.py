"""What the policy sees of an episode so far."""

from collections.abc import Sequence

from drillyard.core.chat import offering, says_the_same, tools_of
from drillyard.core.records import Message, Text, Turn
from drillyard.core.text import strip_reasoning


def prompt_of(
    opening: Sequence[Message],
    opening_brief: Sequence[Message] | None,
    turns: Sequence[Turn],
    shown: int | None = None,
    keep_reasoning: bool = True,
) -> list[Message]:
    """The opening, then the last `shown` turns. An observation is shown in its brief form once it is not the newest."""
    prompt = list(opening_brief if turns and opening_brief is not None else opening)
    for index, turn in enumerate(turns):
        if turn.step.fresh:
            prompt = [*(message for message in opening if message.role == "system"), *turn.step.observation]
        elif shown is None or index >= len(turns) - shown:
            reply = turn.reply.message
            if not keep_reasoning:
                reply = reply.model_copy(update={"content": (Text(text=strip_reasoning(reply.text).strip()),)})
            prompt.append(reply)
            if turn.step.keeps is not None:
                del prompt[turn.step.keeps :]
            prompt += turn.step.observation if turn is turns[-1] or turn.step.brief is None else turn.step.brief
    return prompt


def shared_length(before: Sequence[Message], prompt: Sequence[Message]) -> int:
    """How many messages both begin with. A reply counts as the same without its reasoning, which agents often drop."""
    for at, (old, new) in enumerate(zip(before, prompt, strict=False)):
        if old is not new and old != new and not (old.role == "assistant" and says_the_same(old, new)):
            return at
    return min(len(before), len(prompt))


def with_system_prompt(opening: Sequence[Message], text: str | None) -> list[Message]:
    if text is None:
        return list(opening)
    others = (message.model_copy(update={"tools": ()}) for message in opening if message.role != "system")
    return offering(tools_of(opening), [Message.of("system", text), *others])
