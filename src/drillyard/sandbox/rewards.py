"""Runs Harbor's `test.sh` in the grader's view, where /logs/verifier is a folder that the agent cannot reach."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path

from drillyard.core.text import printable
from drillyard.sandbox.file import File
from drillyard.sandbox.grader import Outcome
from drillyard.sandbox.guard import Guard
from drillyard.sandbox.interface import Sandbox

SCRIPT = "test.sh"
_RUNNER = Path(__file__).with_name("rewards.bash").read_text()
_PYTEST_CONFIGS = ("pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")


async def run_script(
    sandbox: Sandbox, guard: Guard, *, timeout_s: float, env: Mapping[str, str], user: str | None = None
) -> Outcome | str:
    """The outcome, or else why there is no reward. Whose failure that is, the caller must find out."""
    files = dict(guard.files)
    if not any(name in files for name in _PYTEST_CONFIGS):
        files["pytest.ini"] = File(b"")  # or pytest would look further up, among the agent's files
    files[SCRIPT] = File(files[SCRIPT].data, 0o755)
    # A file that the verifier never names can only have come from a program of the agent's that it ran.
    names = [name for name in ("reward.json", "reward.txt") if any(name.encode() in f.data for f in files.values())]
    argv = ["/bin/bash", "-c", _RUNNER, "-", *(names or ("reward.json", "reward.txt"))]
    guard = dataclasses.replace(guard, files=files, reward_folder=True)
    done = await sandbox.exec(argv, timeout_s=timeout_s, user=user, env=env, guard=guard)
    printed = printable(done.stderr[-3000:].decode(errors="replace"))
    name, _, text = done.stdout.decode(errors="replace").partition("\n")
    if done.timed_out:
        return Outcome(False, f"test.sh did not finish in time.\n{printed}")
    if name == "forged":
        return Outcome(False, "A process left by the tests kept writing the reward file, so it does not count.")
    if done.code or not name:
        return f"test.sh wrote no reward file.\n{printed}"
    if (reward := read_reward(name, text)) is None:
        return f"{name} holds {printable(text.strip()[:80])!r}, not a reward from 0 to 1.\n{printed}"
    return Outcome(reward == 1, f"test.sh gave the reward {reward:g}.\n{printed}", partial=reward)


def read_reward(name: str, text: str) -> float | None:
    """reward.txt holds a number. reward.json holds names and numbers: `reward` counts, or else the only one."""
    text = text.removeprefix("\ufeff")
    try:
        if name.endswith(".json"):
            table = json.loads(text)
            [value] = [table["reward"]] if "reward" in table else table.values()
        else:
            value = float(text)
        return float(value) if 0 <= value <= 1 else None  # no comparison holds for NaN
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None
