"""The system and processor that drillyard is running on."""

import platform
import re
import sys

from drillyard.core.errors import DrillyardError

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
"""As container images name it."""
OLDEST_KERNEL = (5, 14)


def require_linux() -> None:
    if sys.platform != "linux":
        raise DrillyardError(
            "Sandboxes need Linux, and the terminal, AgentBench OS and VimGolf run in them. Use WSL 2 or a Linux "
            "virtual machine, or run `drillyard serve` on Linux and pass its URL as the tasks. "
            "What works here: `eval` and `train` on such a URL, the simulated phone, and `view`."
        )


def kernel_advice() -> str:
    """Empty if the kernel is new enough."""
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) >= OLDEST_KERNEL:
        return ""
    return (
        f"Sandboxes need Linux {'.'.join(map(str, OLDEST_KERNEL))} or later, and this is {platform.release()}. "
        "Run `drillyard serve` on a newer host, and pass its URL as the tasks."
    )
