"""Results go to standard output, progress to standard error. Text from tasks and agents is shown as text."""

import asyncio
import logging
import os
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

from drillyard.core.progress import log
from drillyard.core.text import printable

if TYPE_CHECKING:
    from pydantic import BaseModel

R = TypeVar("R", bound="BaseModel")
_QUIET_S = 30


def complain(message: str) -> None:
    print(f"drillyard: {printable(message)}", file=sys.stderr)


def finish(args: Namespace, job: R | Coroutine[Any, Any, R], show: Callable[[R], None]) -> int:
    """Print a report, given itself or the job that makes it. Return 1 if its `error` is set."""
    report = asyncio.run(job) if isinstance(job, Coroutine) else job
    if args.json:
        print(report.model_dump_json())
    else:
        show(report)
    if error := getattr(report, "error", None):
        complain(error)
    return 1 if error else 0


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[" ".join(printable(str(cell)).split()) for cell in row] for row in (header, *rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def show_notes(notes: Mapping[str, Sequence[str]]) -> None:
    for note, (first, *others) in notes.items():
        print(printable(f"note: {first}{f' and {len(others)} more' if others else ''}: {note}"))


def show_seeds(report: Any) -> None:
    table(("seed", "pass@1"), ((seed, _percent(rate)) for seed, rate in report.pass_rates.items()))
    print(f"mean {_percent(report.mean)}, standard deviation {_percent(report.deviation)}")


def _percent(rate: float | None) -> str:
    return "unknown" if rate is None else f"{rate:.1%}"


class _ProgressLines(logging.Handler):
    """For a log file or a pipe: a line of progress now and then."""

    _last = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "progress"):
            self._last = self._last or time.monotonic()
            if time.monotonic() - self._last < _QUIET_S:
                return
        self._last = time.monotonic()
        print(printable(record.getMessage()), file=sys.stderr, flush=True)


class _ProgressBars(logging.Handler):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

        super().__init__()
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
        self.bars = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._shown: dict[str, TaskID] = {}

    def emit(self, record: logging.LogRecord) -> None:
        message = printable(record.getMessage())
        if not hasattr(record, "progress"):
            return self.bars.console.print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)
        label, done, total = record.progress
        if label not in self._shown:
            self.bars.start()
            self._shown[label] = self.bars.add_task(label, total=total)
        self.bars.update(self._shown[label], completed=done, description=message)
        if done >= total:
            self.bars.remove_task(self._shown.pop(label))
        return None if self._shown else self.bars.stop()


class _MainThreadStdout:
    """Standard output for the main thread alone, until it is closed."""

    def __init__(self, stdout: TextIO) -> None:
        self._stdout = stdout

    def __getattr__(self, name: str) -> Any:
        ours = threading.current_thread() is threading.main_thread() and not self._stdout.closed
        return getattr(self._stdout if ours else sys.stderr, name)


@contextmanager
def reserving_stdout() -> Iterator[None]:
    """What other threads, native code and exit handlers print goes to standard error. Ray's would break --json."""
    if not (sys.stdout and sys.stderr):
        yield
        return
    encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"  # JSON is UTF-8 in any locale
    with open(os.dup(1), "w", buffering=1, encoding=encoding, errors="replace") as results:
        os.dup2(2, 1)
        sys.stdout = _MainThreadStdout(results)
        yield


@contextmanager
def showing_progress() -> Iterator[None]:
    handler = _ProgressBars() if sys.stderr.isatty() else _ProgressLines()
    with ExitStack() as stack:
        if isinstance(handler, _ProgressBars):
            stack.callback(handler.bars.stop)
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        stack.callback(log.removeHandler, handler)
        yield
