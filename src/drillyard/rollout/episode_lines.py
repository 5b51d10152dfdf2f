"""An episode as it lies in `episodes.jsonl`. A turn's tokens hold only what they add to those of the turn before."""

from collections.abc import Mapping
from typing import Any

from drillyard.core.records import Episode, Image, Task, Tokens
from drillyard.core.shared_ids import SharedIds, shared_length

_LEFT_OUT: Any = {"task": True, "turns": {"__all__": {"reply": {"tokens"}}}}


def stored(episode: Episode) -> dict[str, Any]:
    """Without its task."""
    values = episode.model_dump(mode="json", exclude=_LEFT_OUT)
    earlier: Tokens | None = None
    for turn, own in zip(episode.turns, values["turns"], strict=True):
        if not (tokens := turn.reply.tokens):
            own["reply"]["tokens"] = None
            continue
        ids, images = tokens.after(earlier).held_prompt, shared_length(earlier.images, tokens.images) if earlier else 0
        shared, new = (ids.shared, ids.own) if isinstance(ids, SharedIds) else (0, ids)
        added = tokens.model_copy(update={"prompt_ids": new, "images": tokens.images[images:]})
        counts = {"shared_ids": shared, "shared_images": images}
        own["reply"]["tokens"] = added.model_dump(mode="json") | {key: n for key, n in counts.items() if n}
        earlier = tokens
    return values


def episode_of(line: Mapping[str, Any], task: Task) -> Episode:
    """It reads both formats, since a turn of the first is one that shares nothing."""
    turns, earlier = [], None
    for turn in line["episode"].get("turns", ()):
        if values := turn["reply"].get("tokens"):
            shared, images = values.get("shared_ids", 0), values.get("shared_images", 0)
            tokens = Tokens.model_validate(
                {key: value for key, value in values.items() if not key.startswith("shared_")}
            )
            if earlier:
                kept: tuple[Image, ...] = earlier.images[:images]
                ids = SharedIds(earlier, shared, tokens.prompt_ids) if shared else tokens.prompt_ids
                tokens = tokens.model_copy(update={"prompt_ids": ids, "images": kept + tokens.images})
            turn, earlier = {**turn, "reply": {**turn["reply"], "tokens": tokens}}, tokens
        turns.append(turn)
    return Episode.model_validate({**line["episode"], "turns": turns, "task": task})
