"""Harbor loads `Agent` and `Environment` from here. Neither is imported until then, since both need Harbor."""

import os
from importlib import import_module
from typing import Any

# Harbor reports its use, and LiteLLM fetches prices, unless told not to.
os.environ.setdefault("HARBOR_TELEMETRY", "off")
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")


def __getattr__(name: str) -> Any:
    if name not in ("Agent", "Environment"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{name.lower()}"), name)
