"""Working set-ups of real programs, broken in one to three places. The agent is told a symptom, and no cause."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from random import Random

from drillyard.core.records import Task
from drillyard.core.text import render, seed_of
from drillyard.worlds.terminal.generator.blueprint import Blueprint
from drillyard.worlds.terminal.generator.common import nouns
from drillyard.worlds.terminal.generator.family import WORKDIR
from drillyard.worlds.terminal.generator.inside import source_of
from drillyard.worlds.terminal.generator.software import cron, git, make, nginx, package, sqlite
from drillyard.worlds.terminal.generator.software.checks import defining_new_words, not_open_to_all, still_there
from drillyard.worlds.terminal.generator.software.setups import Fault, Setup

_SETUPS = {module.__name__.rpartition(".")[2]: module.setup for module in (cron, git, make, nginx, package, sqlite)}
LADDERS = [[f"broken-{name}-{count}" for count in (1, 2, 3)] for name in _SETUPS]
FAMILIES = {family: "medium" if family.endswith("1") else "hard" for ladder in LADDERS for family in ladder}
_MARK, _SEEN = "-- next --", "/tmp/.behaviour"


def _guarded(setup: Setup) -> Setup:
    """Adds the checks that every set-up has, before its own and after them."""
    fixed = ["README.md", *setup.fixed]
    lasting = {path: setup.files[path] for path in (*fixed, *setup.data) if path not in setup.varied}
    return replace(
        setup, fixed=fixed, checks=[not_open_to_all("."), *setup.checks, still_there(lasting), not_open_to_all(".")]
    )


def _modes(setup: Setup, faults: Sequence[Fault]) -> dict[str, int]:
    """Of all that was given, but for what has a fault in its permissions."""
    modes = {path: 0o755 if text.startswith("#!") else 0o644 for path, text in setup.files.items()} | dict(setup.built)
    modes |= {str(folder): 0o755 for path in modes for folder in PurePosixPath(path).parents}
    return {path: mode for path, mode in modes.items() if all(path != fault.permissions_of for fault in faults)}


def make_task(family: str, seed: int, only: str | None = None) -> Task:
    """`only` names the one fault to make, in place of those that the seed picks."""
    _, name, count = family.split("-")
    rng = Random(seed_of(family, seed))
    folder = f"{WORKDIR}/{nouns(rng, 1)[0]}"
    setup = _guarded(_SETUPS[name](rng, folder))
    faults = [fault for fault in setup.faults if fault.name == only] or rng.sample(setup.faults, int(count))
    working = [setup.build, *(text for path, text in setup.files.items() if path != "README.md")]
    scenario = f"{defining_new_words(working)}\n"
    scenario += f"\necho; echo '{_MARK}'\n".join(check.command for check in setup.checks)
    values = {"setup": setup, "folder": folder, "mark": _MARK, "seen": _SEEN}

    def script(*commands: str) -> str:
        return "\n".join([f"cd {folder}", *commands])

    mends = [fault.mends for fault in reversed(faults)]
    wrong = {f"all-but-{one.name}": script(*(mend for mend in mends if mend != one.mends)) for one in faults}
    checks = [(check.behaviour, check.prints) for check in setup.checks]
    tests = render(__package__, "tests.py", scenario=scenario, checks=checks, modes=_modes(setup, faults), **values)
    return Blueprint(
        instruction=render(__package__, "instruction", symptom=faults[0].symptom, **values),
        files={f"{folder.removeprefix(f'{WORKDIR}/')}/{path}": text.encode() for path, text in setup.files.items()},
        steps=[f"cd {folder}; ls -A; cat README.md", script(*mends)],
        tests=f"{source_of('apart')}\n\n{tests}\n",
        metadata={
            "family": family,
            "category": "software",
            "difficulty": FAMILIES[family],
            "seed": seed,
            "composition": " ".join(f"{name}:{fault.name}" for fault in faults),
        },
        wrong={**(wrong if faults[1:] else {}), "shortcut": script(*mends, setup.shortcut)},
        right={"with-a-backup": script(f"cp -a . {folder}.bak", *mends, "echo mended > NOTES.txt")},
        packages=setup.packages,
        setup=script(setup.build, *(fault.breaks for fault in faults), "find . -exec touch -h -d 2025-01-01 {} +"),
        before_tests=f"{{\n{script(scenario)}\n}} > {_SEEN} 2> /dev/null < /dev/null" if setup.needs_root else "",
    ).to_task(f"{family}-{seed:012x}")
