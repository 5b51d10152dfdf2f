"""How to reach a task server, and how to read its refusals."""

import ssl
from functools import cache
from typing import Any

import httpx

from drillyard.core.errors import DrillyardError
from drillyard.core.text import printable
from drillyard.rollout.runners.server.wire import TOKEN_VARIABLE, token_of

NAME = "remote"
"""The `env` of a task that lies on a server, and the name of its table of options. It is no world."""


def client_options(timeout_s: float) -> dict[str, Any]:
    """Proxies are not used, since one that times out or repeats a request would corrupt an episode."""
    headers = {"Authorization": f"Bearer {token}"} if (token := token_of()) else {}
    return {"headers": headers, "timeout": httpx.Timeout(timeout_s, connect=10), "verify": _tls(), "trust_env": False}


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()  # takes longer than an episode


def refusal(response: httpx.Response) -> tuple[str, bool]:
    """Why the server refused, and whether trying again may help. A wrong token stops the whole job."""
    if response.status_code == 401:
        raise DrillyardError(f"{response.url} wants a token, or another one. Set {TOKEN_VARIABLE} to the server's.")
    try:
        body = response.json()
        return printable(str(body["detail"])[:2000]), body.get("retry") is not False
    except (ValueError, LookupError, TypeError):
        return printable(response.text[:200]), True
