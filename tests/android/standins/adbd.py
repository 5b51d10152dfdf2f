"""A device on loopback that speaks adb's wire protocol. As a program it takes the emulator's flags.

Command lines are parsed by a real bash, so quoting is tested for real. That shell has no PATH:
every program that it looks for is answered by the handset.
"""

import os
import shutil
import socket
import socketserver
import struct
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from handset import Handset

PRELUDE = """
command_not_found_handle() {{ printf '%s\\0' "$#" "$@" >&{asks}; read -r -u {answers} status; {cat} reply; return $status; }}
PATH=/nonexistent
"""


def shell(handset, command):
    (asks, asks_end), (answers_end, answers) = os.pipe(), os.pipe()
    script = PRELUDE.format(asks=asks_end, answers=answers_end, cat=shutil.which("cat")) + command
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "pass_fds": (asks_end, answers_end)}
        with subprocess.Popen([shutil.which("bash"), "--norc", "-c", script], cwd=folder, env={}, **pipes):
            os.close(asks_end), os.close(answers_end)
            with open(asks, "rb") as calls, open(answers, "wb", buffering=0) as replies:

                def word():
                    return b"".join(iter(lambda: calls.read(1).strip(b"\0"), b"")).decode()

                while count := word():
                    status, printed = handset.run([word() for _ in range(int(count))])
                    Path(folder, "reply").write_bytes(printed)
                    replies.write(b"%d\n" % status)
        output.seek(0)
        return output.read()


class Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        unsent = {}
        with suppress(ConnectionError):
            while len(header := self.rfile.read(24)) == 24:
                kind, theirs, _, length, _, _ = struct.unpack("<4sIIIII", header)
                payload = self.rfile.read(length)
                if kind == b"CNXN":
                    self.send(b"CNXN", 0x01000000, 1 << 18, b"device::ro.product.name=standin;")
                elif kind == b"OPEN":
                    command = payload.rstrip(b"\0").decode().partition(":")[2]
                    self.send(b"OKAY", theirs, theirs)
                    if self.server.dies_at and self.server.dies_at in command:
                        self.connection.shutdown(socket.SHUT_RDWR)
                        return
                    unsent[theirs] = shell(self.server.handset, command)
                if kind in (b"OPEN", b"OKAY") and theirs in unsent:
                    if rest := unsent.pop(theirs):
                        unsent[theirs] = rest[1 << 18 :]
                    self.send(b"WRTE" if rest else b"CLSE", theirs, theirs, rest[: 1 << 18])

    def send(self, kind, first, second, payload=b""):
        magic = int.from_bytes(kind, "little") ^ 0xFFFFFFFF
        self.wfile.write(struct.pack("<4sIIIII", kind, first, second, len(payload), sum(payload), magic) + payload)


@contextmanager
def device(port=0, handset=None):
    """Set `.dies_at` to some text, and the connection breaks at the first command that holds it."""

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True

    with Server(("127.0.0.1", port), Connection) as server:
        server.handset, server.dies_at = handset or Handset(), None
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


if __name__ == "__main__":
    with device(int(sys.argv[sys.argv.index("-port") + 1]) + 1):
        print("emulator", os.getpid(), *sys.argv[1:], flush=True)
        threading.Event().wait()
