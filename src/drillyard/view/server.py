"""Serves the pages on loopback, while a thread keeps each run's index up with its files."""

import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse, HTMLResponse, PlainTextResponse

from drillyard.core.errors import DrillyardError
from drillyard.view.index import FILTERS, LABELS
from drillyard.view.rendering import page
from drillyard.view.run import Run

_PAGE = 100


def make_app(runs: Sequence[Run]) -> FastAPI:
    app = FastAPI(openapi_url=None)
    # Or else a web site could reach the run through a name of its own that it points at this machine.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])

    def version() -> str:
        return " ".join(run.version for run in runs)

    def show(name: str, **values: Any) -> HTMLResponse:
        return HTMLResponse(page(name, runs=runs, live=True, version=version(), **values))

    def run_at(number: int) -> Run:
        if not 0 <= number < len(runs):
            raise HTTPException(404, "There is no such run.")
        return runs[number]

    @app.exception_handler(DrillyardError)
    def unreadable(_: Request, error: DrillyardError) -> PlainTextResponse:
        return PlainTextResponse(str(error), 500)

    @app.get("/")
    def overview() -> HTMLResponse:
        return show("overview")

    @app.get("/version")
    def poll() -> PlainTextResponse:
        return PlainTextResponse(version())

    @app.get("/live.js")
    def script() -> FileResponse:
        return FileResponse(Path(__file__).with_name("pages") / "live.js")

    @app.get("/run/{number}/episodes")
    def episodes(number: int, request: Request) -> HTMLResponse:
        run, known = run_at(number), (*FILTERS, "failure", "after", "q")
        filters = {name: value for name, value in request.query_params.items() if value and name in known}
        rows = run.index.search(filters, _PAGE + 1)
        groups = []
        if filters.get("phase") == "train" and "step" in filters:
            columns = "grp, task, count(reward) graded, total(result = 'passed') passed, avg(reward) reward"
            groups = run.index.query(columns, {"phase": "train", "step": filters["step"]}, "group by grp")
        choices = {
            name: [row[0] for row in run.index.query(f"distinct {name}", {}, "order by 1 limit 200")] for name in LABELS
        }
        more = {**filters, "after": rows[_PAGE - 1]["offset"]} if len(rows) > _PAGE else None
        return show("episodes", run=run, filters=filters, rows=rows[:_PAGE], groups=groups, choices=choices, more=more)

    @app.get("/run/{number}/episode/{offset}")
    def episode(number: int, offset: int) -> HTMLResponse:
        if not (0 <= offset < 1 << 62 and (found := run_at(number).index.episode(offset))):
            raise HTTPException(404, "There is no such episode. A later attempt may have replaced it.")
        return show("episode", run=runs[number], found=found)

    return app


def serve(runs: Sequence[Run], port: int, announce: Callable[[str], None]) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise DrillyardError(f"Cannot listen on port {port}: {error}. Pass another --port, or 0 for any.") from None

    def follow() -> None:
        while True:
            busy = sum(run.index.advance() for run in runs)
            time.sleep(0.002 if busy else 0.3)  # even when busy, so that a page gets its turn at the index

    with listener, suppress(KeyboardInterrupt):
        for run in runs:
            run.index.advance()
        threading.Thread(target=follow, daemon=True).start()
        announce(f"http://127.0.0.1:{listener.getsockname()[1]}/")
        uvicorn.Server(uvicorn.Config(make_app(runs), log_level="warning")).run([listener])
