"""What the policy sees of an episode so far."""

from collections.abc import Sequence

from drillyard.core.records import Message, Turn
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
            text = turn.reply.text if keep_reasoning else strip_reasoning(turn.reply.text).strip()
            prompt.append(Message.of("assistant", text))
            prompt += turn.step.observation if turn is turns[-1] or turn.step.brief is None else turn.step.brief
    return prompt


def with_system_prompt(opening: Sequence[Message], text: str | None) -> list[Message]:
    if text is None:
        return list(opening)
    return [Message.of("system", text), *(message for message in opening if message.role != "system")]
