"""Fills the templates in `pages/`. Escaping is on for all of them, and no template turns it off."""

import base64
import json
from functools import partial
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from drillyard.core.text import split_reasoning
from drillyard.evaluate.failures import KINDS, failure_kinds
from drillyard.view import charts, figures
from drillyard.view.controls import marked, visible
from drillyard.view.run import Run

# Even if escaping failed somewhere, nothing but our own script could run, and nothing could be fetched from elsewhere.
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'self'; connect-src 'self'"


def _url(path: str, values: dict[str, Any]) -> str:
    return f"{path}?{urlencode(values)}"


def _list_url(run: Run, filters: dict[str, Any]) -> str:
    return _url(f"/run/{run.number}/{'episodes' if run.has_episodes else 'verdicts'}", filters)


def _tap(info: dict[str, Any]) -> list[float] | None:
    """Where the turn touched the screen that it was shown, in per cent of its width and height."""
    match info.get("tap"):
        case [int() | float() as x, int() | float() as y] if 0 <= x <= 1 and 0 <= y <= 1:
            return [round(100 * x, 1), round(100 * y, 1)]
    return None


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("drillyard.view", "pages"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
)
_TEMPLATES.filters |= {
    "text": marked,
    "percent": "{:.1%}".format,
    "points": lambda share: f"{100 * share:+.1f}",
    "count": "{:,}".format,
    "base64": lambda data: base64.b64encode(data).decode(),
    "json": partial(json.dumps, ensure_ascii=False),
}
_TEMPLATES.globals |= {"charts": charts, "figures": figures, "url": _url, "list_url": _list_url, "tap": _tap}
_TEMPLATES.globals |= {
    "split_reasoning": split_reasoning,
    "failure_kinds": failure_kinds,
    "KINDS": KINDS,
    "POLICY": POLICY,
}


def page(name: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{name}.html").render(values).encode(errors="replace").decode()
