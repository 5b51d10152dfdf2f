"""Starts Vim on a terminal and presses keys, going on only once Vim has finished with those before.

The kernel says when that is: Vim has read all its input and is blocked waiting for more. That holds in every mode and
prompt, so nothing is typed for our own sake and no pause is guessed.

A line that we read is hex fields joined by spaces: a file and its limits, which starts a Vim; then `keys` and some
keys, any number of times; then `end`. That is answered with `clean` if no trace of the Vim is left, so that another may
follow. The others are answered with the fields of `report`.
"""

import os
import resource
import select
import sys
import termios
import time

_HOME = "/tmp/golf"
_VIMRC = "/tmp/vimrc"
_BUFFER = f"{_HOME}/.buffer"  # the vimrc keeps it up to date
_OPEN_FOLDERS = ("/tmp", "/var/tmp", "/run/lock", "/dev/shm", "/dev/mqueue")
_NOBODY = 65534
_PAGER = (b"-- More --", b"q: quit")
_NOT_WAITING = (b"running\n", b"230", b"115")  # clock_nanosleep, on x86-64 and on ARM
_MAX_RUN = 256
_FIRST_PAUSE_S, _LAST_PAUSE_S = 0.0001, 0.005  # between looks at a busy Vim
_MEMORY_BYTES = 512 << 20


def read(path: str, limit: int = 4096) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(fd, limit)
        finally:
            os.close(fd)
    except OSError:
        return b""


def is_printable(key: bytes) -> bool:
    return len(key) == 1 and key >= b" " and key != b"\x7f"


class Vim:
    def __init__(self, name: str, key_limit_s: float, max_bytes: int) -> None:
        self.name, self.key_limit_s, self.max_bytes = name, key_limit_s, max_bytes
        self.drawn = bytearray()
        self.code: int | None = None
        self.spent_s = self.asleep_s = 0.0
        """Vim's own clock, on which every limit is kept. It runs only while Vim computes or sleeps."""
        self.master, self.terminal = os.openpty()
        termios.tcsetwinsize(self.terminal, (24, 80))
        self.recent = b""
        """The end of what was drawn."""
        self.pid = os.posix_spawn(
            "/usr/bin/vim",
            ["vim", "-Z", "-n", "--noplugin", "-i", "NONE", "+0", "-u", _VIMRC, "-U", "NONE", name],
            {"TERM": "xterm", "LANG": "C.UTF-8", "HOME": _HOME, "SHELL": "/bin/false"},
            file_actions=[(os.POSIX_SPAWN_OPEN, fd, os.ttyname(self.terminal), os.O_RDWR, 0) for fd in range(3)],
            setsid=True,
        )

    def press(self, keys: list[bytes], timeout_s: float) -> bool:
        """False if Vim had to be stopped. It is killed only if Ctrl-C does not help."""
        deadline = self.spent_s + timeout_s
        start = 0
        while start < len(keys) and self.code is None:
            end = self.end_of_run(keys, start)
            os.write(self.master, b"".join(keys[start:end]))
            start = end
            if not self.settle(deadline, self.key_limit_s):
                os.write(self.master, b"\x03")
                if not self.settle(self.spent_s + timeout_s, self.key_limit_s):
                    self.kill()
                return False
        # Some waits end by themselves, as after Esc or at a matching bracket. The next key may cut them short, but what
        # we report must come after them.
        self.settle(deadline, self.key_limit_s, for_good=True)
        return True

    def end_of_run(self, keys: list[bytes], start: int) -> int:
        """Printable keys go together, which spares Vim a redraw for each.

        The pager and dialogs take one key and drop what came with it, so the key after a command goes alone, as do
        all keys while the pager shows.
        """
        end = start + 1
        if start and all(map(is_printable, keys[start - 1 : end])) and not any(s in self.recent for s in _PAGER):
            while end < min(len(keys), start + _MAX_RUN) and is_printable(keys[end]):
                end += 1
        return end

    def kill(self) -> None:
        if self.code is None:
            os.kill(self.pid, 9)
            self.code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def settle(self, deadline: float, limit_s: float, *, for_good: bool = False) -> bool:
        """Wait until Vim wants a key or has ended. False if `deadline` comes first, or `limit_s` passes."""
        if self.code is not None:
            return True
        deadline, pause_s = min(deadline, self.spent_s + limit_s), _FIRST_PAUSE_S
        while self.spent_s < deadline:
            if select.select([self.master], [], [], pause_s)[0]:
                data = os.read(self.master, 65536)
                self.recent = (self.recent + data)[-200:]
                self.drawn += data
                del self.drawn[: -self.max_bytes]
                pause_s = _FIRST_PAUSE_S  # Vim draws just before it waits
            else:
                self.asleep_s += 0 if self.stat()[0] in b"RD" else pause_s
                pause_s = min(pause_s * 2, _LAST_PAUSE_S)
            self.spent_s = self.cpu_s() + self.asleep_s
            # In this order: it took the key, then it blocked, and not because we had left its output unread.
            waits = (
                not self.has_data(self.terminal) and self.waits_for_input() and not (for_good and self.wait_is_timed())
            )
            if waits and not self.has_data(self.master):
                return True
            ended, status = os.waitpid(self.pid, os.WNOHANG)
            if ended:
                self.code = os.waitstatus_to_exitcode(status)
                return True
        return False

    @staticmethod
    def has_data(fd: int) -> bool:
        return bool(select.select([fd], [], [], 0)[0])

    def waits_for_input(self) -> bool:
        path = f"/proc/{self.pid}/wchan"
        if (place := read(path)) not in (b"0", b""):
            return b"select" in place or b"poll" in place
        # Running, only just asleep, or on a kernel that does not say where. Any sleep but `:sleep` has to count.
        if self.stat()[0] != b"S" or read(f"/proc/{self.pid}/syscall").partition(b" ")[0] in _NOT_WAITING:
            return False
        return (again := read(path)) == place or b"select" in again or b"poll" in again

    def wait_is_timed(self) -> bool:
        """The fifth argument of select is its timeout. False on a kernel that does not show it."""
        call = read(f"/proc/{self.pid}/syscall").split()
        return bool(call) and call[5:6] != [b"0x0"]

    def stat(self) -> list[bytes]:
        return read(f"/proc/{self.pid}/stat").rpartition(b")")[2].split()

    def cpu_s(self) -> float:
        return time.clock_gettime(~self.pid << 3 | 2)  # what clock_getcpuclockid(pid) gives

    def report(self, *, stopped: bool) -> None:
        facts = (str(fact).encode() for fact in (int(stopped), "" if self.code is None else self.code))
        fields = (*facts, bytes(self.drawn), read(self.name, self.max_bytes), read(_BUFFER, self.max_bytes))
        print(" ".join(field.hex() for field in fields), flush=True)
        self.drawn.clear()


def lock_down(vimrc: str) -> bool:
    """Leave Vim one folder to write to. False if that cannot be done, as when the host lends the sandbox a single id.

    The change of user also hides our descriptors from Vim, which could otherwise write our answers through /proc.
    """
    with open(_VIMRC, "w") as file:
        file.write(vimrc)
    os.mkdir(_HOME)
    os.chmod(_HOME, 0o777)
    os.chdir(_HOME)
    try:
        for folder in filter(os.path.exists, _OPEN_FOLDERS):
            os.chmod(folder, 0o755)
        os.setgid(_NOBODY)
        os.setuid(_NOBODY)
    except OSError:
        return False
    return True


def wipe() -> bool:
    try:
        for name in os.listdir(_HOME):
            os.unlink(f"{_HOME}/{name}")
    except OSError:
        return False
    return True


def main() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    locked = lock_down(sys.argv[1])
    max_bytes = int(sys.argv[2])
    lines = ([bytes.fromhex(field) for field in line.rstrip("\n").split(" ")] for line in sys.stdin)
    for name, text, key_limit_s, timeout_s in lines:
        for path in (name.decode(), _BUFFER):
            with open(path, "wb") as file:
                file.write(text)
        vim = Vim(name.decode(), float(key_limit_s), max_bytes)
        vim.report(stopped=not vim.settle(60, 60))
        for order, *keys in lines:
            if order == b"end":
                break
            vim.report(stopped=not vim.press(keys, float(timeout_s)))
        vim.kill()
        os.close(vim.master)
        os.close(vim.terminal)
        print("clean" if locked and wipe() else "used", flush=True)


if __name__ == "__main__":
    main()
