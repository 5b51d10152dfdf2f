"""The server's description of itself: `/openapi.json` with the status codes that it really gives, and `/docs`."""

import json
from functools import cache
from typing import Any

import jinja2
from fastapi import FastAPI
from fastapi.responses import HTMLResponse, RedirectResponse

_MEANINGS = {
    400: "The request is malformed.",
    401: "The token is missing or wrong.",
    403: "The server does not give this to this client.",
    404: "There is no such task, split or episode. An episode that ended or lay idle is gone.",
    408: "The request did not arrive whole in time.",
    409: "The episode is busy with an earlier request, or the server has another version of the task.",
    413: "The request is too large.",
    429: "The server is full. Try again after `Retry-After` seconds.",
    500: "A fault, which is no score. `retry` says whether a new episode may succeed.",
    503: "No episode can start now.",
}


def errors(*codes: int) -> dict[int | str, dict[str, Any]]:
    return {str(code): {"description": _MEANINGS[code]} for code in codes}


def add_reference(app: FastAPI, *, has_token: bool) -> None:
    generated = app.openapi

    @cache
    def described() -> dict[str, Any]:
        schema = generated()
        for operation in (operation for methods in schema["paths"].values() for operation in methods.values()):
            responses = operation["responses"] | errors(401 if has_token else 403)
            if responses.pop("422", None) and "requestBody" in operation:  # FastAPI's code for what we answer with 400
                responses |= errors(400, 408, 413)
            operation["responses"] = dict(sorted(responses.items()))
        for name in ("HTTPValidationError", "ValidationError"):
            schema["components"]["schemas"].pop(name, None)
        return schema

    app.openapi = described  # type: ignore[method-assign]

    @app.get("/", include_in_schema=False)
    def root() -> RedirectResponse:
        return RedirectResponse("docs")

    @app.get("/docs", include_in_schema=False)
    def docs() -> HTMLResponse:
        templates = jinja2.Environment(loader=jinja2.PackageLoader("drillyard.serve", "pages"), autoescape=True)
        return HTMLResponse(templates.get_template("reference.html").render(described(), dumps=json.dumps))
