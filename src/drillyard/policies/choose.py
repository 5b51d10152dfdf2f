"""From `--model` and `--base-url` to a policy."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec

from drillyard.core.errors import DrillyardError
from drillyard.core.protocols import AnyPolicy
from drillyard.core.settings import ModelSettings
from drillyard.policies.scripted import Oracle, Script

INSTALL_TRAINING = "Run `pip install 'torch>=2.13' 'transformers>=5.27,<6' peft`."
SCRIPTED = {"oracle": Oracle, "nop": Script}


def require_torch() -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise DrillyardError(f"A local model needs the training extra. {INSTALL_TRAINING}")


def is_local(settings: ModelSettings) -> bool:
    return not (settings.base_url or settings.model in SCRIPTED)


@asynccontextmanager
async def open_policy(settings: ModelSettings, *, must_answer: bool = True) -> AsyncIterator[AnyPolicy]:
    """Without `must_answer`, a server that is down now is left for the episodes to meet."""
    if settings.base_url:
        from drillyard.policies.chat_api import ChatApi

        async with ChatApi(settings, must_answer=must_answer) as served:
            yield served
    elif settings.model in SCRIPTED:
        yield SCRIPTED[settings.model]()
    else:
        require_torch()
        from drillyard.policies.local import LocalPolicy
        from drillyard.policies.model import Model

        sampling = settings.model_dump(include={"temperature", "top_p", "stop"})
        async with LocalPolicy(Model(settings), **sampling) as local:
            yield local
