"""Reading files as people save them, and writing files so that a kill loses nothing."""

import codecs
import json
import os
import re
import shutil
import tempfile
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from drillyard.core.errors import DrillyardError

MAX_FILE_BYTES = 256 << 20
_DEEP_KEY = re.compile(
    r"""(?m)(?:^[ \t\[]*+|[{,][ \t]*+)(?:(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){64}"""
)


def decode(data: bytes) -> str:
    """Text without a byte order mark and with LF line ends. Raises UnicodeDecodeError unless UTF-8 or marked UTF-16."""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, *, max_bytes: int = MAX_FILE_BYTES) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise DrillyardError(f"{path} is larger than the limit of {max_bytes >> 20} MiB. Split or shorten it.")
        return decode(path.read_bytes())
    except OSError as error:
        raise DrillyardError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise DrillyardError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None


def parse_json(text: str, path: Path, *, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise DrillyardError(f"{path}, line {line}: not valid JSON ({error.msg}). Correct that line.") from None
    except (RecursionError, ValueError):
        raise DrillyardError(f"{path}, line {first_line}: JSON nested too deeply, or a number too long.") from None


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError."""
    if _DEEP_KEY.search(text):  # tomllib needs time and memory by the square of a key's depth
        raise ValueError("it has a key of more than 64 parts")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def read_jsonl(path: Path) -> Iterator[tuple[int, Any]]:
    """Each value of a JSON Lines file that a user wrote, with its line number."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            yield number, parse_json(line, path, first_line=number)


def write_atomic(path: Path, data: str | bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with _naming(path):
            partial.write_bytes(data.encode() if isinstance(data, str) else data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """The error of a write, as to a full disk, does not say by itself which file it was."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields a folder to fill. It appears at `path` whole or not at all, and replaces what was there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    holder = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        (holder / "new").mkdir()
        yield holder / "new"
        if path.exists():
            path.rename(holder / "old")
        (holder / "new").rename(path)
    finally:
        shutil.rmtree(holder)


class Journal:
    """An append-only JSON Lines file of ours. A last line that a kill tore does not count, and is written over."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._mended = False

    def __iter__(self) -> Iterator[Any]:
        for number, line in self.lines():
            yield parse_json(line.decode("utf-8-sig", "replace"), self.path, first_line=number)

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """Unparsed, with their numbers."""
        if self.path.exists():
            with self.path.open("rb") as file:
                yield from ((n, line) for n, line in enumerate(file, 1) if line.endswith(b"\n") and not line.isspace())

    def cut_at(self, is_unwanted: Callable[[Any], bool]) -> None:
        """Drop the first line that is unwanted and all that follow it."""
        if first := next((n for (n, _), value in zip(self.lines(), self, strict=True) if is_unwanted(value)), None):
            with self.path.open("r+b") as file:
                file.truncate(sum(map(len, islice(file, first - 1))))

    def append(self, value: Any) -> None:
        was_mended, self._mended = self._mended, False  # a write that fails tears its line too
        with _naming(self.path), self.path.open("a+b") as file:
            if not was_mended:
                end = file.seek(0, os.SEEK_END)
                while end:
                    start = file.seek(max(0, end - 65536))
                    newline = file.read(end - start).rfind(b"\n")
                    end = start + newline + 1
                    if newline >= 0:
                        break
                file.truncate(end)
            file.write(json.dumps(value, separators=(",", ":")).encode() + b"\n")
        self._mended = True
