from importlib.metadata import EntryPoint

import pytest

from drillyard.worlds import registry


@pytest.fixture(autouse=True)
def door_world(monkeypatch):
    monkeypatch.setitem(registry.known_worlds(), "door", EntryPoint("door", "serve.serving:WORLD", registry.GROUP))
    monkeypatch.delenv("DRILLYARD_TOKEN", raising=False)
