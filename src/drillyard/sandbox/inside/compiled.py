"""Spares a grader the rewriting of a test file's asserts, which takes about a tenth of a short episode's time.

The first grader of a file hands the code back, and drillyard lends it to later ones. All of this happens before any
code of the task's or the agent's has run, so neither can choose what a later grader runs.
"""

import ast
import marshal
from contextlib import suppress

import pytest
from _pytest.assertion import rewrite  # the base image's own pytest, whose version is fixed

from . import enter


def prepare(path: str, source: bytes, lent: int, config: pytest.Config) -> None:
    """Have pytest import `path` from the code in the file `lent`, which is filled if it is empty, and closed."""
    with open(lent, "r+b") as file, enter.no_imports(), suppress(Exception):  # pytest will meet and report the error
        if data := file.read():
            code = marshal.loads(data)
        elif any(b"coding" in line for line in source.splitlines()[:2]):
            return  # Python would remember that it could not import the codec
        else:
            tree = ast.parse(source, path)
            rewrite.rewrite_asserts(tree, source, path, config)
            code = compile(tree, path, "exec", dont_inherit=True)
            file.write(marshal.dumps(code))
        read = rewrite._read_pyc
        rewrite._read_pyc = lambda name, *rest: code if str(name) == path else read(name, *rest)
