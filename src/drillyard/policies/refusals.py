"""What model servers mean by their refusals."""

import json
import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

_NEUTRAL = {"min_p": 0.0, "repetition_penalty": 1.0}
PLAIN_SAMPLING = {"top_k": -1, **_NEUTRAL, "generation_config": json.dumps({"do_sample": True, "top_k": 0, **_NEUTRAL})}
"""Switches off what servers would take from the model's files or their own defaults.

The last field is for `transformers serve`, which without it may not sample at all, whatever the temperature.
"""

_MAY_BE_REFUSED = ("max_tokens", "temperature", "top_p", "seed")
_UNSUPPORTED = re.compile(
    r"unsupported|(not|n't|no longer) (be )?(support|permitted|allowed)|unrecognized|unknown|unexpected|deprecated"
    r"|only (the default|be set)|cannot both|max_completion_tokens",
    re.IGNORECASE,
)
_FIELD = re.compile(r"parameter|field|argument|propert|extra|schema", re.IGNORECASE)
_OVERFLOW = re.compile(
    "|".join(
        (
            r"context[ _](length|size|window|limit)",  # OpenAI, vLLM, SGLang, llama.cpp
            r"max(imum)?[ _](context|(model|prompt|allowed|sequence)[ _]len)",  # vLLM, SGLang, xAI
            r"(prompt|input)( is)? too long",  # Anthropic, Bedrock
            r"input token count.{0,40} exceeds",  # Gemini
            r"`inputs` (tokens \+|must have less than)",  # Text Generation Inference
            r"reduce the length of the (messages|input|prompt)",
        )
    ),
    re.IGNORECASE,
)


def is_overflow(said: str) -> bool:
    """llama.cpp quotes a reply that it cannot parse, and a reply may hold any words."""
    return bool(_OVERFLOW.search(said.partition("Failed to parse input")[0]))


def refused_fields(said: str, sent: Collection[str]) -> set[str]:
    """The fields to do without in another try. If it blames one but names none, those that OpenAI's API lacks."""
    named = set(re.findall(r"\w+", said)).intersection(sent)
    standard = named.intersection(_MAY_BE_REFUSED) if _UNSUPPORTED.search(said) else set()
    if standard == {"temperature", "top_p"}:  # some models take either, but not both
        standard = {"top_p"}
    unnamed = set(sent).intersection(PLAIN_SAMPLING) if _UNSUPPORTED.search(said) or _FIELD.search(said) else set()
    return named.intersection(PLAIN_SAMPLING) or standard or unnamed


def without(body: Mapping[str, Any], refused: Collection[str]) -> dict[str, Any]:
    kept = {name: value for name, value in body.items() if name not in refused}
    return kept | ({"max_completion_tokens": body["max_tokens"]} if "max_tokens" in refused else {})


def retry_after_s(headers: Mapping[str, str]) -> float | None:
    """`Retry-After` is a number of seconds or a date. Some services give `retry-after-ms` too."""
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * unit_s
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None
