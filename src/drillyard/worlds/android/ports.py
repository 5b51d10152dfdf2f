"""Which ports belong to which shard. No two shards share one."""

import socket
from typing import NamedTuple

MAX_SHARDS = 64


class Ports(NamedTuple):
    console: int = 5556
    grpc: int = 8554
    http: int = 8082
    adb_server: int = 15037
    """Each shard has an adb server of its own, since android_world restarts the server after a failed call."""

    @property
    def adb(self) -> int:
        return self.console + 1

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.http}"

    @property
    def serial(self) -> str:
        return f"emulator-{self.console}"

    @property
    def adb_address(self) -> str:
        return f"{self.serial}@{self.adb_server}"

    def of_shard(self, index: int) -> "Ports":
        return Ports(self.console + 2 * index, self.grpc + index, self.http + index, self.adb_server + index)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
