"""What the pages say about a run of `generate`."""

from typing import Any

from drillyard.view.run import Run


def generation_of(run: Run) -> dict[str, Any]:
    return {}
