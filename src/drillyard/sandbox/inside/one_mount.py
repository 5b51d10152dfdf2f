"""Turns the grader's view inside out, so that files can be renamed and linked between the agent's top folders.

The agent's root becomes the view's, and the view's own folders are mounted on it. A process that the agent left
running could move those mount points, so a verdict from here is never a reward.
"""

import os

from . import files, linux


def join(agent: int, grafted: set[str], tools: str) -> bool:
    """Call it within the finished view. False if the agent's files are in the way.

    Of a folder in `grafted`, only the folders that hold some of the verifier's `tools` are mounted.
    """
    paths = sorted(set(os.listdir("/")) - grafted)
    paths += [f"{top}/{name}" for top in grafted for name in os.listdir(f"{tools}/{top}")]
    os.fchdir(agent)  # from here on, a relative path is the agent's and an absolute one the view's
    try:
        for path in paths:
            if files.is_folder(f"/{path}"):
                os.makedirs(path, 0o755, exist_ok=True)
                if not os.path.samestat(os.lstat(path), os.lstat(f"/{path}")):
                    linux.bind(f"/{path}", path)
            elif os.path.islink(f"/{path}") and "/" not in path and os.readlink(path) != os.readlink(f"/{path}"):
                return False
    except OSError:
        return False
    linux.detach("/")
    os.chroot(".")
    return True
