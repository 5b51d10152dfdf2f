"""What this host's file systems can hold. An overlay marks a replaced folder with an extended attribute."""

import os
import re
from functools import cache
from pathlib import Path

from drillyard.sandbox.inside import linux

LOCAL = ("ext3", "ext4", "xfs", "btrfs", "f2fs", "bcachefs")
"""Those that are known to hold both layers and a sandbox's writes."""


def kind_of(path: Path) -> str:
    mounts = re.findall(r"(?m)^(?:\S+ ){4}(\S+) .* - (\S+) ", os.fsdecode(Path("/proc/self/mountinfo").read_bytes()))
    above = [(point, kind) for point, kind in mounts if path.resolve().is_relative_to(point.replace("\\040", " "))]
    return str(max(reversed(above), key=lambda mount: len(mount[0]), default=("", "an unknown file system"))[1])


def advice(cache: Path) -> str:
    """Empty if the cache lies where it should."""
    if (kind := kind_of(cache)) in LOCAL:
        return ""
    return (
        f"The image cache, {cache}, is on {kind}. Set DRILLYARD_CACHE to a folder on a local ext4, XFS or Btrfs disk, "
        "such as the node's scratch space."
    )


@cache
def memory_holds_writes() -> bool:
    """Whether a tmpfs takes a user's extended attributes, as it does from Linux 6.6."""
    with open(linux.memory_file(b"")) as file:
        try:
            os.setxattr(file.fileno(), "user.probe", b"y")
        except OSError:
            return False
    return True
