"""Joins sandboxes by private networks: a bridge for each, in a network namespace that holds nothing else."""

import os
import socket
import struct
from typing import Any

from . import linux

_NEW_LINK, _NEW_ADDRESS = 16, 20
_REQUEST, _CREATE = 0x5, 0x600  # with an acknowledgement; only if it is new
_NAME, _MASTER, _LINK_INFO, _NAMESPACE = 3, 10, 18, 28
_KIND, _DATA, _PEER = 1, 2, 1
_ADDRESS, _LOCAL = 1, 2
_UP = 1


def connect(members: list[tuple[int, list[dict[str, Any]]]]) -> int:
    """Each member is a descriptor of a network namespace, with its ports. The networks last as long as the result."""
    linux.unshare(linux.NEWNET)
    switch = os.open("/proc/self/ns/net", os.O_RDONLY)
    bridges: dict[str, int] = {}
    for member, (namespace, ports) in enumerate(members):
        linux.setns(switch, linux.NEWNET)
        for number, port in enumerate(ports):
            if port["network"] not in bridges:
                name = f"bridge{len(bridges)}"
                _ask(_NEW_LINK, _CREATE, _link(name, _UP) + _field(_LINK_INFO, _field(_KIND, b"bridge")))
                bridges[port["network"]] = socket.if_nametoindex(name)
            peer = _link(f"eth{number}", 0) + _field(_NAMESPACE, struct.pack("I", namespace))
            pair = _field(_LINK_INFO, _field(_KIND, b"veth") + _field(_DATA, _field(_PEER, peer)))
            master = _field(_MASTER, struct.pack("I", bridges[port["network"]]))
            _ask(_NEW_LINK, _CREATE, _link(f"port{member}-{number}", _UP) + master + pair)
        linux.setns(namespace, linux.NEWNET)
        for number, port in enumerate(ports):
            index, address = socket.if_nametoindex(f"eth{number}"), socket.inet_aton(port["address"])
            header = struct.pack("BBBBI", socket.AF_INET, port["prefix_length"], 0, 0, index)
            _ask(_NEW_ADDRESS, _CREATE, header + _field(_LOCAL, address) + _field(_ADDRESS, address))
            _ask(_NEW_LINK, 0, _link(f"eth{number}", _UP))
    return switch


def _link(name: str, flags: int) -> bytes:
    return struct.pack("BxHiII", 0, 0, 0, flags, flags) + _field(_NAME, name.encode() + b"\0")


def _field(kind: int, data: bytes) -> bytes:
    return struct.pack("HH", 4 + len(data), kind) + data + bytes(-len(data) % 4)


def _ask(kind: int, flags: int, body: bytes) -> None:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(struct.pack("IHHII", 16 + len(body), kind, _REQUEST | flags, 1, 0) + body)
        if number := -struct.unpack_from("i", kernel.recv(4096), 16)[0]:
            raise OSError(number, f"{os.strerror(number)}; the kernel needs its bridge and veth modules")
