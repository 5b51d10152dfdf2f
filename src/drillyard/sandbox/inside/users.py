"""Looks users up in the /etc of this process's root. The files are parsed here, as NSS would load libraries."""

from typing import NamedTuple


class User(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str


ROOT = User("root", 0, 0, (), "/root")


def find(user: str) -> User:
    """`user` is a name, a uid, or either with `:group`."""
    name, _, group = user.partition(":")
    row = next((row for row in _table("/etc/passwd", 7) if name in (row[0], row[2])), None)
    if row is None and not name.isdigit():
        raise LookupError(f"no user named {name} in /etc/passwd")
    row = row or [name, "", name, "0", "", "/", ""]
    groups = _table("/etc/group", 4)
    gid = next((entry[2] for entry in groups if entry[0] == group), group or row[3])
    if not gid.isdigit():
        raise LookupError(f"no group named {gid} in /etc/group")
    others = tuple(int(entry[2]) for entry in groups if row[0] in entry[3].split(",") and not group)
    return User(row[0], int(row[2]), int(gid), others, row[5])


def _table(path: str, width: int) -> list[list[str]]:
    try:
        with open(path, "rb") as file:
            rows = [line.split(":") for line in file.read(1 << 20).decode(errors="replace").split("\n")]
    except FileNotFoundError:
        return []
    return [row for row in rows if len(row) == width]
