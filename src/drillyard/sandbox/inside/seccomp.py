"""A filter that closes the parts of the kernel which tasks do not need and escapes have most often used."""

import errno
import os
import struct
import sys

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
# Numbers on x86-64 and on ARM.
_DENIED = {
    "acct": (163, 89),
    "add_key": (248, 217),
    "bpf": (321, 280),
    "delete_module": (176, 106),
    "finit_module": (313, 273),
    "init_module": (175, 105),
    "kexec_file_load": (320, 294),
    "kexec_load": (246, 104),
    "keyctl": (250, 219),
    "mount": (165, 40),
    "open_by_handle_at": (304, 265),
    "perf_event_open": (298, 241),
    "pivot_root": (155, 41),
    "quotactl": (179, 60),
    "reboot": (169, 142),
    "request_key": (249, 218),
    "setns": (308, 268),
    "swapoff": (168, 225),
    "swapon": (167, 224),
    "syslog": (103, 116),
    "umount2": (166, 39),
    "userfaultfd": (323, 282),
}
_DENIED_EVERYWHERE = (*range(425, 434), 442, 443, 467)  # io_uring, and the newer calls for mounts and quotas
_CLONE, _UNSHARE, _SOCKET, _CLONE3 = (56, 220), (272, 97), (41, 198), 435
_NEW_NAMESPACES = 0x7E020000
_FAMILIES = (1, 2, 10, 16)  # Unix, IPv4, IPv6 and netlink. Some others, such as vsock, ignore network namespaces.
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _FAIL = 0x7FFF0000, 0x50000


def _program(column: int, architecture: int) -> bytes:
    """Each row is an operation, how many rows to skip if it holds and if it does not, and its operand."""
    allow, refuse, unknown = ((_RETURN, 0, 0, value) for value in (_ALLOW, _FAIL | errno.EPERM, _FAIL | errno.ENOSYS))
    first_argument = (_LOAD, 0, 0, 16)
    rows = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), unknown, (_LOAD, 0, 0, 0)]
    rows += [(_IF_AT_LEAST, 0, 1, 0x40000000), unknown]  # x32
    rows += [(_IF_EQUAL, 0, 1, _CLONE3), unknown]  # a filter cannot read its flags; libc falls back to clone
    rows += [(_IF_EQUAL, 1, 0, _CLONE[column]), (_IF_EQUAL, 0, 4, _UNSHARE[column]), first_argument]
    rows += [(_IF_ANY_BIT, 0, 1, _NEW_NAMESPACES), refuse, allow]
    rows += [(_IF_EQUAL, 0, len(_FAMILIES) + 3, _SOCKET[column]), first_argument]
    rows += [(_IF_EQUAL, len(_FAMILIES) - index, 0, family) for index, family in enumerate(_FAMILIES)]
    rows += [(_RETURN, 0, 0, _FAIL | errno.EAFNOSUPPORT), allow]
    denied = [*(numbers[column] for numbers in _DENIED.values()), *_DENIED_EVERYWHERE]
    rows += [(_IF_EQUAL, len(denied) - index, 0, number) for index, number in enumerate(denied)]
    return b"".join(struct.pack("HBBI", *row) for row in (*rows, allow, refuse))


_MACHINE = os.uname().machine if sys.platform == "linux" else ""
FILTER = _program(*_ARCHITECTURES[_MACHINE]) if _MACHINE in _ARCHITECTURES else b""
"""Empty on a processor whose call numbers we do not know."""
