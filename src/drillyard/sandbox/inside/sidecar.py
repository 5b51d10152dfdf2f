"""Gives a program the grader's view of a Docker or Podman container, from a second container that shares its pids.

The second container's root is the untouched image. Only the built-in image's Python runs there before privileges are
dropped. Standard input starts with the request's length and the request.
"""

import json
import os
import socket
import sys
import warnings  # noqa: F401 - os.execvpe imports it, at a moment when nothing may be imported

from . import enter, grader_view, linux, sockets


def _read(size: int) -> bytes:
    data = b""
    while len(data) < size and (more := os.read(0, size - len(data))):
        data += more
    return data


def listen() -> None:
    """Arguments: the path of a socket to answer on, and the port."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.connect(sys.argv[1])
        sockets.send_listener(channel, int(sys.argv[2]))


def main() -> None:
    request = json.loads(_read(int(_read(16))))
    writes = linux.clone_tree(request["writes"]) if request["writes"] else None
    image = linux.clone_tree("/")
    with enter.no_imports():
        for name, flag in (("uts", linux.NEWUTS), ("mnt", linux.NEWNS)):
            linux.setns(os.open(f"/proc/1/ns/{name}", os.O_RDONLY), flag)
        try:
            grader_view.build(image, writes, request["guard"])
        except grader_view.Wrecked as error:
            os.write(1, b"0\n")
            raise SystemExit(f"The sandbox cannot be graded: {error}.") from None
        os.write(1, b"0\n")  # from here on, a failure is the sandbox's doing
        try:
            enter.run(request["argv"], enter.drop_privileges(request))
        except (OSError, LookupError) as error:
            os.write(2, f"{error}\n".encode(errors="replace"))
            os._exit(127)
