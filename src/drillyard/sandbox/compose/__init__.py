"""Reads a Compose file, builds its services and runs them."""

from drillyard.sandbox.compose.compose_file import EMPTY, Service, parse
from drillyard.sandbox.compose.plan import Plan, build, defaults_in
from drillyard.sandbox.compose.running import up

__all__ = ["EMPTY", "Plan", "Service", "build", "defaults_in", "parse", "up"]
