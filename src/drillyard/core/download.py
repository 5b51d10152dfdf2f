"""Fetches a zip archive and unpacks it. The folder appears whole or not at all, so a failed call can be repeated."""

import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from drillyard.core.errors import DrillyardError, cause_of
from drillyard.core.files import atomic_folder
from drillyard.core.progress import log

MAX_BYTES = 1 << 30
"""Of an archive, and of what is unpacked from it."""
MAX_ENTRIES = 100_000
_TIMEOUT_S = 60


def fetch_and_unpack(urls: Sequence[str], folder: Path, *, only: str = "") -> bool:
    """Unpack the first of `urls` that works as `folder`, keeping the files whose path contains `only`.

    Returns False, having done nothing, if the folder already holds something.
    """
    import httpx

    if folder.exists() and any(folder.iterdir()):
        return False
    failures = []
    for url in urls:
        log.info("Downloading %s", url)
        try:
            with atomic_folder(folder) as partial, tempfile.TemporaryFile(dir=partial.parent) as file:
                with httpx.stream("GET", url, follow_redirects=True, timeout=_TIMEOUT_S) as response:
                    if not response.is_success:
                        raise DrillyardError(f"the server answered {response.status_code}")
                    for chunk in response.iter_bytes():
                        file.write(chunk)
                        if file.tell() > MAX_BYTES:
                            raise DrillyardError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
                _unpack(file, partial, only)
            return True
        except (httpx.HTTPError, httpx.InvalidURL, DrillyardError) as error:
            failures.append(f"  {url}: {cause_of(error)}")
    raise DrillyardError("\n".join(["The download failed:", *failures, "Run it again, or pass a mirror with --url."]))


def _unpack(file: IO[bytes], folder: Path, only: str) -> None:
    """Writes regular files only, so no link can lead a later one out of the folder."""
    try:
        with zipfile.ZipFile(file) as archive:
            files = (e for e in archive.infolist() if not e.is_dir() and not stat.S_ISLNK(e.external_attr >> 16))
            entries = [entry for entry in files if only in entry.filename]
            if not entries:
                raise DrillyardError("it does not hold the expected files")
            # zipfile stops reading an entry at its stated size.
            if len(entries) > MAX_ENTRIES or sum(entry.file_size for entry in entries) > MAX_BYTES:
                raise DrillyardError(f"it unpacks to more than {MAX_ENTRIES} files or {MAX_BYTES >> 20} MiB")
            for entry in entries:
                name = PurePosixPath(entry.filename)
                if name.is_absolute() or ".." in name.parts:
                    raise DrillyardError(f"its entry {entry.filename!r} would lie outside the folder")
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(entry) as source, (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DrillyardError(f"it is not a whole zip archive ({error})") from None
