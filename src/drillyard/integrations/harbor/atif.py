"""An episode in Harbor's trajectory format, ATIF."""

from collections.abc import Sequence
from typing import Any

from drillyard.core.records import Episode, Turn
from drillyard.worlds.terminal import protocol

VERSION = "ATIF-v1.8"


def trajectory(episode: Episode, agent: dict[str, Any], session_id: str | None) -> dict[str, Any]:
    """A step's message is the whole reply, so the model's prompts can be rebuilt from the steps."""
    steps: list[dict[str, Any]] = [{"source": message.role, "message": message.text} for message in episode.opening]
    steps += [_step(turn, f"call_{number}") for number, turn in enumerate(episode.turns, 1)]
    read, written = token_counts(episode.turns)
    return {
        "schema_version": VERSION,
        "session_id": session_id,
        "agent": agent,
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "final_metrics": {"total_prompt_tokens": read, "total_completion_tokens": written, "total_steps": len(steps)},
        "extra": {"stop": episode.stop},
    }


def token_counts(turns: Sequence[Turn]) -> tuple[int | None, int | None]:
    """The prompt tokens and the completion tokens, or None where the model did not report them."""
    known = [metrics for turn in turns if (metrics := _metrics(turn))]
    if not known:
        return None, None
    return sum(m["prompt_tokens"] for m in known), sum(m["completion_tokens"] for m in known)


def _step(turn: Turn, call_id: str) -> dict[str, Any]:
    step: dict[str, Any] = {"source": "agent", "message": turn.reply.text, "metrics": _metrics(turn)}
    command = protocol.parse(turn.reply.text).command
    if calls := turn.reply.tool_calls:
        step["tool_calls"] = [
            {"tool_call_id": call.id, "function_name": call.name, "arguments": call.values or {}} for call in calls
        ]
    elif command is not None:
        step["tool_calls"] = [{"tool_call_id": call_id, "function_name": "bash", "arguments": {"command": command}}]
    if turn.step.observation:
        source = None if command is None else call_id
        step["observation"] = {
            "results": [{"source_call_id": m.tool_call_id or source, "content": m.text} for m in turn.step.observation]
        }
    return step


def _metrics(turn: Turn) -> dict[str, Any] | None:
    if tokens := turn.reply.tokens:
        return {
            "prompt_tokens": len(tokens.prompt_ids),
            "completion_tokens": len(tokens.sampled_ids),
            "prompt_token_ids": list(tokens.prompt_ids),
            "completion_token_ids": list(tokens.sampled_ids),
            "logprobs": list(tokens.logprobs),
        }
    return turn.reply.usage.model_dump() if turn.reply.usage else None
