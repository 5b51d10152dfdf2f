"""Writes a program out: as shell, as Python, as its near misses, and as the tests of its task."""

import hashlib
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from random import Random

from drillyard.core.text import render
from drillyard.worlds.terminal.generator.grammar.growing import MODULES, Miss, Program
from drillyard.worlds.terminal.generator.grammar.steps import Code
from drillyard.worlds.terminal.generator.inside import source_of

_IMPORTABLE = sorted({*MODULES, "base64", "hashlib", "os", "pathlib", "subprocess", "sys"})


def pipeline(codes: Sequence[Code]) -> str:
    return " |\n  ".join(code.shell for code in codes)


def imports_of(python: str) -> str:
    lines = [f"import {name}\n" for name in _IMPORTABLE if re.search(rf"(?<![\w./\"']){name}\.[a-zA-Z]", python)]
    if names := [name for name in ("Counter", "defaultdict") if f"{name}(" in python]:
        lines.append(f"from collections import {', '.join(names)}\n")
    return "".join(lines)


def in_python(folder: str, load: str, codes: Sequence[Code], last: str) -> str:
    """A script. `folder` is an expression for the input's folder."""
    parts = [f"os.chdir({folder})\n{load}", *(code.python for code in codes), last]
    if any("reference(" in part for part in parts):
        parts.insert(0, "\ndef reference(path):\n    return pathlib.Path(path).read_text()\n")
    body = "\n\n".join(parts)
    return f"#!/usr/bin/python3\n{imports_of(body)}\n{body}\n"


def one_miss_a_step(rng: Random, program: Program) -> dict[str, Miss]:
    """The near misses that are tried in the sandbox, by name. All of them have been worked out in Python."""
    chosen = {miss.index: miss for miss in rng.sample(program.misses, len(program.misses))}
    return {
        f"{index + 1:02}-{program.steps[index].name}-{'altered' if miss.code else 'dropped'}": miss
        for index, miss in sorted(chosen.items())
    }


def tests_of(checks: Mapping[str, str], kept: Mapping[str, bytes], probe: str = "", modes: bool = True) -> str:
    """`checks` are the bodies of tests, by name. `kept` are the files that must stay as they are, by path."""
    digests = {path: hashlib.sha256(data).hexdigest()[:16] for path, data in kept.items()}
    folders = {str(folder): 0o755 for path in kept for folder in PurePosixPath(path).parents[:-2]}
    values = {"digests": digests, "modes": folders | dict.fromkeys(kept, 0o644) if modes else {}}
    body = render(__package__, "tests.py", checks=checks, probe=textwrap.indent(probe, "    "), **values)
    shared = [source_of("results"), *([source_of("apart")] if "apart(" in body else [])]
    return "\n\n".join([*shared, imports_of(body), body]) + "\n"
