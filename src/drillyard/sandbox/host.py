"""The system and processor that drillyard is running on."""

import platform
import sys

from drillyard.core.errors import DrillyardError

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
"""As container images name it."""


def require_linux() -> None:
    if sys.platform != "linux":
        raise DrillyardError(
            "Sandboxes need Linux, and the terminal, AgentBench OS and VimGolf run in them. Use WSL 2 or a Linux "
            "virtual machine, or run `drillyard serve` on Linux and pass its URL as the tasks. "
            "What works here: `eval` and `train` on such a URL, the simulated phone, and `view`."
        )
