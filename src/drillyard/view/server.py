"""Serves the pages on loopback, while a thread keeps each run's index up with its files."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse, HTMLResponse, PlainTextResponse
from starlette.exceptions import HTTPException

from drillyard.core.errors import DrillyardError
from drillyard.view import figures
from drillyard.view.index import FILTERS, LABELS
from drillyard.view.pairs import pair_of
from drillyard.view.rendering import page
from drillyard.view.run import Run
from drillyard.view.study import Study

_PAGE = 100
_MAX_OFFSET = 1 << 62
_DISCOVER_S = 3


def make_app(study: Study) -> FastAPI:
    app = FastAPI(openapi_url=None)
    # Or else a web site could reach the run through a name of its own that it points at this machine.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])

    def show(name: str, status: int = 200, **values: Any) -> HTMLResponse:
        # Without this a browser's Back button would show a page as it was, and the form as it was left.
        headers = {"Cache-Control": "no-store"}
        return HTMLResponse(
            page(name, **{"study": study, "live": True, "version": study.version} | values), status, headers
        )

    def catch_up() -> None:
        for run in list(study.runs):
            if run.index.progress == 1 or run.index.is_stale:  # the others are being read as it is
                run.advance()

    def run_at(number: int) -> Run:
        if not 0 <= number < len(study.runs):
            raise HTTPException(404, "There is no such run.")
        study.runs[number].advance()
        return study.runs[number]

    def filters_in(request: Request, *known: str) -> dict[str, str]:
        return {name: value for name, value in request.query_params.items() if value and name in (*known, "after")}

    def paged(rows: list[Any], filters: dict[str, str]) -> dict[str, Any]:
        more = {**filters, "after": rows[_PAGE - 1]["offset"]} if len(rows) > _PAGE else None
        return {"rows": rows[:_PAGE], "filters": filters, "more": more}

    @app.exception_handler(DrillyardError)
    def unreadable(_: Request, error: DrillyardError) -> HTMLResponse:
        return show("problem", 500, message=str(error))

    @app.exception_handler(HTTPException)
    @app.exception_handler(RequestValidationError)
    def missing(_: Request, error: Exception) -> HTMLResponse:
        status, detail = getattr(error, "status_code", 404), getattr(error, "detail", "Not Found")
        return show("problem", status, message="There is no such page." if detail == "Not Found" else detail)

    @app.get("/")
    def overview() -> HTMLResponse:
        catch_up()
        return show("folder" if study.is_folder else "overview", runs=study.shown)

    @app.get("/version")
    def poll() -> PlainTextResponse:
        return PlainTextResponse(study.version)

    @app.get("/live.js")
    def script() -> FileResponse:
        return FileResponse(Path(__file__).with_name("pages") / "live.js")

    @app.get("/run/{number}")
    def one_run(number: int) -> HTMLResponse:
        return show("overview", runs=[run_at(number)])

    @app.get("/run/{number}/episodes")
    def episodes(number: int, request: Request) -> HTMLResponse:
        run, filters = run_at(number), filters_in(request, *FILTERS, "failure", "q")
        found, groups = run.search(filters.get("q", "")).find(filters, _PAGE + 1), []
        if filters.get("phase") == "train" and "step" in filters:
            columns = "grp, task, count(reward) graded, total(result = 'passed') passed, avg(reward) reward"
            groups = run.index.query(columns, {"phase": "train", "step": filters["step"]}, "group by grp")
        choices = {name: _values(run, name, "tasks") for name in LABELS}
        choices |= {name: _values(run, name, "episodes") for name in ("stop", "cause")}
        unfinished = {} if found.is_whole else {"version": "searching"}  # so that the page asks again
        values = {"run": run, "found": found, "groups": groups, "choices": choices}
        return show("episodes", 200, **values, **paged(found.rows, filters), **unfinished)

    @app.get("/run/{number}/episode/{offset}")
    def episode(number: int, offset: int) -> HTMLResponse:
        run = run_at(number)
        if not (0 <= offset < _MAX_OFFSET and (found := run.index.episode(offset))):
            raise HTTPException(404, "There is no such episode. A later attempt may have replaced it.")
        return show("episode", run=run, found=found)

    @app.get("/run/{number}/verdicts")
    def verdicts(number: int, request: Request) -> HTMLResponse:
        run, filters = run_at(number), filters_in(request, "status", "stage", "cause", "task", "rejected")
        rows = run.index.query("*", filters, f"order by offset limit {_PAGE + 1}", "verdicts")
        [[count]] = run.index.query("count(*)", {k: v for k, v in filters.items() if k != "after"}, table="verdicts")
        choices = {name: _values(run, name, "verdicts") for name in ("status", "stage", "cause")}
        return show("verdicts", run=run, count=count, choices=choices, **paged(rows, filters))

    @app.get("/run/{number}/verdict/{offset}")
    def verdict(number: int, offset: int) -> HTMLResponse:
        run = run_at(number)
        if not (0 <= offset < _MAX_OFFSET and (found := run.index.verdict(offset))):
            raise HTTPException(404, "There is no such verdict. The folder may have been checked again.")
        return show("verdict", run=run, task=found[0], verdict=found[1])

    @app.get("/compare")
    def comparison(a: str = "", b: str = "", task: str = "", left: int | None = None, right: int | None = None) -> Any:
        catch_up()
        if not (keys := list(study.choices())):
            raise HTTPException(404, "No run here has an evaluation to compare.")
        a, b = a or keys[0], b or keys[min(1, len(keys) - 1)]
        try:
            if task:
                return show("pair", a=a, b=b, task=task, pair=pair_of(study, (a, b), task, (left, right)))
            return show("compare", a=a, b=b, comparison=study.comparison(a, b), pairs={})
        except DrillyardError as error:
            return show("compare", 404, a=a, b=b, comparison=None, message=str(error))

    return app


def _values(run: Run, column: str, table: str) -> list[Any]:
    def read() -> list[Any]:
        return [row[0] for row in run.index.query(f"distinct [{column}]", {}, "order by 1 limit 200", table) if row[0]]

    return run.memo.get((table, column), run.data_version, read)


def _follow(study: Study) -> None:
    looked, was_busy = time.monotonic(), True
    while True:
        with suppress(DrillyardError, OSError):  # a folder is being replaced; the pages say what is wrong
            if time.monotonic() - looked > _DISCOVER_S:
                study.discover()
                looked = time.monotonic()
            busy = study.advance()
            if was_busy and not busy:  # work out the first page before it is asked for
                for run in study.shown:
                    if not run.folder.is_being_written:
                        figures.status(run), figures.headline(run), figures.tables(run)
                if not any(run.folder.is_being_written for run in study.runs):
                    study.highlights()
            was_busy = busy
        time.sleep(0.002 if was_busy else 0.3)  # even when busy, so that a page gets its turn at the index


def serve(study: Study, port: int, announce: Callable[[str], None]) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise DrillyardError(f"Cannot listen on port {port}: {error}. Pass another --port, or 0 for any.") from None

    with listener, suppress(KeyboardInterrupt):
        study.advance()
        threading.Thread(target=_follow, args=(study,), daemon=True).start()
        announce(f"http://127.0.0.1:{listener.getsockname()[1]}/")
        uvicorn.Server(uvicorn.Config(make_app(study), log_level="warning")).run([listener])
