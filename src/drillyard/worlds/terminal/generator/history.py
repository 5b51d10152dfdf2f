"""A Git repository that a family's set-up builds. Its ids are known beforehand, so tests notice rewritten history."""

import hashlib
import shlex
from collections.abc import Mapping

from drillyard.worlds.terminal.generator.common import put
from drillyard.worlds.terminal.generator.family import mode_of

_FIRST_DATE, _BETWEEN_COMMITS_S = 1_730_000_000, 5000


class History:
    def __init__(self, files: Mapping[str, str]) -> None:
        """`files` are those that the folder already has. They become the first commit of main."""
        self.setup = (
            "git init -qb main --template= && git config user.name dev && git config user.email dev@localhost\n"
        )
        self.files, self.head, self._date = dict(files), "", _FIRST_DATE
        self._branch, self._left = "main", dict[str, tuple[str, dict[str, str]]]()
        self.root = self.commit("Start the project", {})

    def commit(self, message: str, changes: Mapping[str, str]) -> str:
        self.files, self._date = {**self.files, **changes}, self._date + _BETWEEN_COMMITS_S
        date = f"{self._date} +0000"
        self.setup += "".join(map(put, changes, changes.values()))
        self.setup += f"git add -A\nGIT_COMMITTER_DATE='{date}' git commit --date '{date}' -qm {shlex.quote(message)}\n"
        lines = [f"tree {tree_id(self.files)}", *([f"parent {self.head}"] if self.head else [])]
        lines += [f"{role} dev <dev@localhost> {date}" for role in ("author", "committer")]
        self.head = _id("commit", "\n".join([*lines, "", message, ""]).encode())
        return self.head

    def switch(self, branch: str) -> None:
        """Makes the branch, if it is new."""
        self.setup += f"git switch -q{'' if branch in self._left else 'c'} {branch}\n"
        self._left[self._branch] = self.head, self.files
        self._branch, (self.head, self.files) = branch, self._left.get(branch, (self.head, self.files))


def tree_id(files: Mapping[str, str]) -> str:
    entries = {}
    for name in {"".join(path.partition("/")[:2]) for path in files}:
        if name.endswith("/"):
            below = {path.removeprefix(name): text for path, text in files.items() if path.startswith(name)}
            entries[name] = f"40000 {name[:-1]}\0".encode() + bytes.fromhex(tree_id(below))
        else:
            entries[name] = f"100{mode_of(name)} {name}\0".encode() + bytes.fromhex(_id("blob", files[name].encode()))
    return _id("tree", b"".join(entries[name] for name in sorted(entries)))


def _id(kind: str, data: bytes) -> str:
    return hashlib.sha1(f"{kind} {len(data)}\0".encode() + data, usedforsecurity=False).hexdigest()
