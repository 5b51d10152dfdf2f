import os
import sys
from pathlib import Path

import pytest

from drillyard.worlds import registry

TOY = str(Path(__file__).with_name("toy"))
sys.path.append(TOY)  # where its package metadata is, too
registry.known_worlds.cache_clear()


@pytest.fixture
def with_toy():
    """The environment of a program that has the toy world installed."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), TOY)))}
