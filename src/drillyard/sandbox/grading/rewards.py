"""Reads a verdict by its harness's own rules: Harbor's reward files, and Terminal-Bench's reading of pytest."""

import json
import math
import re
import statistics
from collections.abc import Mapping
from contextlib import suppress

from drillyard.core.text import printable

_SUMMARY = re.compile(r"=\s*short test summary info\s*=", re.IGNORECASE)
_RESULT = re.compile(r"(?m)^[ \t]*:*(PASSED|FAILED|SKIPPED|XFAIL|XPASS|ERROR):*[ \t]+(\S.*)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def read_rewards(name: str, text: str) -> dict[str, float]:
    """reward.txt holds a number, and reward.json names and numbers. Raises ValueError where Harbor would fail."""
    text = text.removeprefix("\ufeff")
    quoted = repr(printable(text.strip()[:80]))
    if not text.strip():
        raise ValueError(f"{name} is empty.")
    is_json = name.endswith(".json")
    try:
        table = json.loads(text) if is_json else {"reward": float(text)}
    except (ValueError, RecursionError):
        raise ValueError(f"{name} holds {quoted}, which is not {'JSON' if is_json else 'a number'}.") from None
    if not isinstance(table, dict):
        raise ValueError(
            f'{name} holds {quoted}, but Harbor takes only an object there, such as {{"reward": 1}}. '
            "Write a single number to reward.txt."
        )
    for key, value in table.items():
        if not _is_number(value):
            raise ValueError(
                f"{name} gives {printable(key[:80])!r} the value {printable(repr(value)[:80])}, not a finite number."
                + (" Harbor reads it before reward.txt. Write details to another file." if is_json else "")
            )
    return {key: float(value) for key, value in table.items()}


def _is_number(value: object) -> bool:
    with suppress(OverflowError):
        return isinstance(value, int | float) and math.isfinite(value)
    return False


def main_reward(rewards: Mapping[str, float]) -> float:
    """The one named `reward`, or else the mean. Harbor itself reports each name apart."""
    return rewards["reward"] if "reward" in rewards else float(statistics.mean(rewards.values() or [0]))


def read_summary(printed: str) -> dict[str, bool]:
    """Each test in pytest's short summary. As in Terminal-Bench, a skip passes, and a name's last result counts."""
    _, *summary = _SUMMARY.split(_COLOUR.sub("", printed), maxsplit=1)
    tests = {}
    for status, rest in _RESULT.findall("".join(summary)):
        path = rest.rsplit(" - ", 1)[0] if status == "FAILED" else rest
        if name := path.strip().split("::", 1)[-1]:
            tests[name] = status in ("PASSED", "SKIPPED", "XFAIL")
    return tests


def read_ctrf(text: str) -> dict[str, bool]:
    """Each test in a Common Test Report, which many of Harbor's tasks write beside their reward."""
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        return {str(test["name"]): test["status"] == "passed" for test in json.loads(text)["results"]["tests"]}
    return {}
