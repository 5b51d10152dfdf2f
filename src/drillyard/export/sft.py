"""Passing episodes as conversations for supervised training, in the shape that TRL's `SFTTrainer` reads."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drillyard.core.chat import as_chat, from_chat, images_in, offering, tools_of
from drillyard.core.control_text import escaped, unescaped
from drillyard.core.errors import DrillyardError
from drillyard.core.files import read_jsonl
from drillyard.core.progress import log
from drillyard.core.records import Episode, Frozen, Message
from drillyard.rollout.history import prompt_of, shared_length
from drillyard.rollout.run_folder import RunFolder, refuse_seeds
from drillyard.rollout.task_sets import own_digest

FORMAT = 1
FILE = "train.jsonl"


class SftReport(Frozen):
    exported: int
    """Episodes. One whose history was rewritten has several rows."""
    rows: int
    skipped: Mapping[str, int]
    """The passing episodes that were left out, counted by reason."""
    file: str


@dataclass(frozen=True)
class Conversation:
    messages: Sequence[Message]
    digest: str
    """Of its task, if the row says."""


def export_sft(run: Path, out_dir: Path) -> SftReport:
    source, skipped, exported, rows = RunFolder(run), Counter[str](), 0, 0
    partial = out_dir / f".{FILE}.partial"
    # A training run that was regraded is an evaluation by its kind, and still has its held-out episodes.
    has_held_out = source.header["kind"] != "eval" or any(line.slot["phase"] == "train" for line in source.outcomes())
    if source.header["settings"].get("model") == "oracle":
        log.warning(
            "A reference solution may run files that no agent is given, and its row then teaches nothing right. "
            "`train --warm-start` without --warm-start-from leaves such solutions out."
        )
    try:
        out_dir.mkdir(parents=True, exist_ok=True)
        if (out_dir / FILE).exists() and not _is_ours(out_dir / FILE):
            raise DrillyardError(f"{out_dir / FILE} is not an export of drillyard's. Choose another --out-dir.")
        with partial.open("w", encoding="utf-8") as file:
            for slot, episode in source.current_episodes():
                if not episode.passed:
                    continue
                found = list(conversations(episode))
                if slot.phase == "eval" and has_held_out:
                    skipped["held out from training"] += 1
                elif not found or any(map(images_in, found)):
                    skipped["shows images" if found else "has no reply"] += 1
                else:
                    digest = own_digest(episode.task)
                    file.writelines(json.dumps(_row(messages, slot.task, digest)) + "\n" for messages in found)
                    exported, rows = exported + 1, rows + len(found)
        if not rows:
            reasons = "".join(f" {count} left out: {reason}." for reason, count in skipped.items())
            raise DrillyardError(f"{run} has no passing episode to export.{reasons} Choose another run.")
        partial.replace(out_dir / FILE)
    except OSError as error:
        raise DrillyardError(f"Cannot write to {out_dir}: {error.strerror}. Choose another --out-dir.") from None
    finally:
        if partial.exists():
            partial.unlink()
    return SftReport(exported=exported, rows=rows, skipped=skipped, file=str(out_dir / FILE))


def conversations(episode: Episode) -> Iterator[list[Message]]:
    """Each ends with a reply. A new one begins wherever a prompt does not continue the one before it."""
    so_far: list[Message] = []
    for index, turn in enumerate(episode.turns):
        prompt = prompt_of(episode.opening, None, episode.turns[:index])
        if shared_length(so_far, prompt) < len(so_far):
            yield so_far
        so_far = [*prompt, turn.reply.message]
    if so_far:
        yield so_far


def _row(messages: Sequence[Message], task: str, digest: str) -> dict[str, Any]:
    """Templates take a call's arguments as an object. Reasoning stays in the content, which all of them read."""
    chat = [escaped(as_chat(message.model_copy(update={"reasoning_key": None}))) for message in messages]
    for message, written in zip(messages, chat, strict=True):
        if message.tool_calls:
            written["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.values or {}}}
                for call in message.tool_calls
            ]
    tools = {"tools": tools_of(messages)} if tools_of(messages) else {}
    return {"format": FORMAT, "task": task, "digest": digest, "messages": chat, **tools}


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(11) == b'{"format": '


def read_conversations(path: Path) -> list[Conversation]:
    """From an export's folder, or from any JSON Lines file whose rows have `messages`."""
    refuse_seeds(path)
    path, found = path / FILE if path.is_dir() else path, []
    for number, row in read_jsonl(path):
        try:
            if isinstance(version := row.get("format"), int) and version > FORMAT:
                raise DrillyardError(f"{path} is in a format that this drillyard does not know. Upgrade drillyard.")
            messages = [from_chat(chat) for chat in json.loads(unescaped(json.dumps(row["messages"])))]
            if not any(message.role == "assistant" for message in messages[1:]):
                raise ValueError
            tools = json.loads(row["tools"]) if isinstance(row.get("tools"), str) else row.get("tools") or ()
            if not all(isinstance(tool["function"], dict) for tool in tools):
                raise ValueError
            found.append(Conversation(offering(tools, messages), str(row.get("digest", ""))))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise DrillyardError(
                f"{path}, line {number}: a row needs `messages`, each with a `role` and `content`, among them a prompt "
                "and a reply. Its `tools`, if any, must be functions. Correct that line."
            ) from None
    if not found:
        raise DrillyardError(f"{path} has no rows. Make them with `drillyard export RUN --format sft`.")
    return found
