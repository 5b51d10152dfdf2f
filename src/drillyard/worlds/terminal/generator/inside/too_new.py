"""Finds code that Python 3.9 could not import, without that Python. It does not know every newer function."""

import ast
import sys
from pathlib import Path

_NEWER_MODULES = {"tomllib", "wsgiref.types", "importlib.resources.abc"}


def too_new(source: bytes) -> list[str]:
    """Looks past the syntax only at the top level, since code under `try` or `if` may have a fallback."""
    try:
        body = ast.parse(source, feature_version=(3, 9)).body
    except SyntaxError as error:
        return [error.msg]
    imported: set[str] = set()
    annotations: list[ast.expr | None] = []
    for node in body:
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported |= {f"{node.module}", *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.FunctionDef):
            annotations += [node.returns, *(one.annotation for one in ast.walk(node.args) if isinstance(one, ast.arg))]
        elif isinstance(node, ast.AnnAssign):
            annotations.append(node.annotation)
    evaluated = [] if "__future__.annotations" in imported else filter(None, annotations)
    unions = [ast.unparse(one) for one in evaluated if any(isinstance(part, ast.BitOr) for part in ast.walk(one))]
    return sorted(imported & _NEWER_MODULES) + unions


if __name__ == "__main__":
    for path in Path(sys.argv[1]).rglob("*.py"):
        for finding in too_new(path.read_bytes()):
            print(f"{path.name}: {finding}")
