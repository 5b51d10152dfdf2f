"""Code that goes into generated tasks' tests as text. It uses the standard library alone, and no other module here."""

from functools import cache
from importlib.resources import files


@cache
def source_of(name: str) -> str:
    return files(__package__).joinpath(f"{name}.py").read_text()
