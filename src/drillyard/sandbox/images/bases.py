"""Brings a base image into the store as one layer: from a registry, an OCI archive, a tar file, a folder or a SIF."""

import asyncio
import dataclasses
import hashlib
import io
import json
import os
import re
import secrets
import shutil
import struct
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from drillyard.core.errors import DrillyardError, FaultError, TaskError, Unreachable
from drillyard.core.files import write_atomic
from drillyard.core.progress import log
from drillyard.sandbox import store
from drillyard.sandbox.backends import programs
from drillyard.sandbox.backends.launcher import run_on_store, store_job
from drillyard.sandbox.file import File
from drillyard.sandbox.image import Healthcheck, Image
from drillyard.sandbox.user_ids import id_map

_TRANSPORTS = ("docker://", "docker-daemon:", "containers-storage:")
_FILE_TRANSPORTS = ("oci:", "oci-archive:", "docker-archive:")
_REFERENCE = re.compile(r"(\w[\w.-]*(:\d+)?/)?\w[\w./-]*(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?")
_LOOPBACK = re.compile(r"docker://(localhost|127\.0\.0\.1)(:\d+)?/")
_NO_CONNECTION = re.compile(r"pinging container registry|dial tcp")  # skopeo's words
_SIF_MAGIC, _SIF_PARTITION, _SIF_DESCRIPTOR_BYTES = b"SIF_MAGIC", 0x4004, 585
_TIMEOUT_S = 3600
_INSTEAD = "Pass --base-image builtin to use ours instead, or --base-image with the path of a copy."
# An image leaves these to its runtime. They are written from inside, so that a link cannot lead out of the layer.
_HOST_FILES = {"/etc/hostname": b"sandbox\n", "/etc/hosts": b"127.0.0.1 localhost sandbox\n::1 localhost\n"}


def source_of(name: str, *, trusted: bool) -> str:
    """A path, or one of skopeo's image names. A task, which is not trusted, may name only a registry or a SIF."""
    path = Path(name).expanduser()
    if name.startswith(("/", ".", "~")) or (trusted and ":" not in name and os.path.exists(name)):
        if os.path.exists(path) and (trusted or (path.is_file() and _is_sif(path))):
            return str(path.resolve())
    elif trusted and name.startswith(_TRANSPORTS + _FILE_TRANSPORTS):
        return name
    elif _REFERENCE.fullmatch(name) and not name.endswith((".sif", ".tar", ".tar.gz", ".tgz")):
        return "docker://" + re.sub(r":[\w.-]+@", "@", name)  # skopeo takes a tag or a digest, not both
    if trusted:
        raise DrillyardError(f"The base image {name!r} is neither a file, a folder nor an image's name. Check it.")
    raise TaskError(f"The base image {name!r} is not available. {_INSTEAD}")


async def load(source: str) -> Image:
    """Imported on first use. A file is imported again when it changes; a registry's tag is not looked up again."""
    key = Path(store.layer_name(source, _fingerprint(source))).name
    record = store.store_dir() / "bases" / f"{key}.json"
    async with store.locked(key):
        with suppress(OSError, ValueError, KeyError):
            known = json.loads(record.read_text())
            if store.has_layer(known["layer"]):
                return _image(known["layer"], known["config"])
        # A tag may have moved since it was last pulled, so nothing that was built on the old layer may be reused.
        layer, config = store.layer_name(key, secrets.token_hex(8)), {}

        async def fill(partial: str) -> None:
            log.info("Importing the base image %s.", source)
            with tempfile.TemporaryDirectory(prefix="drillyard-") as scratch:
                try:
                    config.update(await _fetch(source, partial, Path(scratch)))
                    await _unpack(_archive_of(_HOST_FILES, Path(scratch)), partial)
                except FaultError as error:
                    kind = Unreachable if _NO_CONNECTION.search(str(error)) else TaskError
                    raise kind(f"The base image {source} is not available. {_INSTEAD}\n{error}") from None

        await store.ensure_layer(layer, fill)
        write_atomic(record, json.dumps({"source": source, "layer": layer, "config": config}))
        return _image(layer, config)


def keep(layer: str, source: str) -> None:
    """Count a layer among the base images, which `clean` removes only when asked to."""
    write_atomic(
        store.store_dir() / "bases" / f"{Path(layer).name}.json", json.dumps({"source": source, "layer": layer})
    )


async def scratch() -> Image:
    """Docker's base that has no files."""

    async def fill(partial: str) -> None:
        await run_on_store(["mkdir", partial])

    await store.ensure_layer(layer := store.layer_name("scratch"), fill)
    return Image((layer,))


async def from_archive(archive: File) -> Image:
    """The entries of a tar archive that a recipe adds."""

    async def fill(partial: str) -> None:
        with archive.open() as source, tempfile.NamedTemporaryFile(prefix="drillyard-") as copy:
            await asyncio.to_thread(shutil.copyfileobj, source, copy)
            copy.flush()
            try:
                owners = id_map().several_users
                await store_job("unpack", target=partial, owners=owners, limited=True, stdin=Path(copy.name))
            except FaultError as error:
                raise TaskError(f"The Dockerfile adds an archive that cannot be unpacked. {error}") from None

    await store.ensure_layer(layer := store.layer_name("archive", archive.sha256), fill)
    return Image((layer,))


def _image(layer: str, config: dict[str, Any]) -> Image:
    image = Image((layer,), workdir=config.get("WorkingDir") or "/")
    env = dict(pair.partition("=")[::2] for pair in config.get("Env") or ())
    return dataclasses.replace(
        image,
        env={**image.env, **env},
        user=config.get("User") or None,
        entrypoint=tuple(config.get("Entrypoint") or ()),
        command=tuple(config.get("Cmd") or ()),
        healthcheck=_healthcheck(config.get("Healthcheck") or {}),
    )


def _healthcheck(config: dict[str, Any]) -> Healthcheck | None:
    """Docker's times are in nanoseconds, and a zero stands for the default."""
    kind, *words = config.get("Test") or ["NONE"]
    if kind == "NONE":
        return None
    names = {"Interval": "interval_s", "Timeout": "timeout_s"}
    names |= {"StartPeriod": "start_period_s", "StartInterval": "start_interval_s"}
    times = {ours: config[theirs] / 1e9 for theirs, ours in names.items() if config.get(theirs)}
    argv = ("/bin/sh", "-c", *words) if kind == "CMD-SHELL" else tuple(words)
    return Healthcheck(argv, retries=config.get("Retries") or Healthcheck.retries, **times)


def _fingerprint(source: str) -> str:
    name = source.split(":")[1] if source.startswith(_FILE_TRANSPORTS) else source
    if source.startswith(_TRANSPORTS) or not os.path.exists(name):
        return ""
    paths = [name, *(f"{top}/{entry}" for top, folders, files in os.walk(name) for entry in folders + files)]
    stamps = [(path, status.st_size, status.st_ctime_ns) for path in sorted(paths) for status in [os.lstat(path)]]
    return hashlib.sha256(json.dumps([os.path.abspath(name), stamps]).encode()).hexdigest()


async def _fetch(source: str, partial: str, scratch: Path) -> dict[str, Any]:
    """Fill the layer, and return the image's OCI configuration if it has one."""
    path = Path(source)
    if not source.startswith("/"):
        return await _copy(source, partial, scratch)
    if (path / "oci-layout").exists():
        return await _copy(f"oci:{path}", partial, scratch)
    if path.is_dir():
        # A folder that an ordinary user unpacked has lost its owners.
        owners = ["--owner=0", "--group=0"] if path.stat().st_uid else []
        await _run("tar", "-cf", f"{scratch}/folder.tar", "-C", source, "--numeric-owner", *owners, ".")
        await _unpack(scratch / "folder.tar", partial)
    elif _is_sif(path):
        unsquashfs = programs.find("unsquashfs", "A SIF", "squashfs-tools")
        argv = [unsquashfs, "-q", "-n", "-no-xattrs", "-o", str(_sif_offset(path)), "-d", partial, "-excludes"]
        await run_on_store([*argv, "/dev/stdin", "dev/*"], stdin=path)
    else:
        names = (await _run("tar", "-tf", source, "--anchored", "--exclude=[a-z]*/*", "--exclude=./*/*")).split()
        names = [name.removeprefix("./") for name in names]
        if "oci-layout" in names or ("manifest.json" in names and "etc" not in names and "etc/" not in names):
            return await _copy(f"{'docker' if 'manifest.json' in names else 'oci'}-archive:{path}", partial, scratch)
        await _unpack(path, partial)
    return {}


async def _copy(source: str, partial: str, scratch: Path) -> dict[str, Any]:
    try:
        skopeo = programs.find("skopeo", "An OCI image")
    except DrillyardError as error:
        raise FaultError(str(error)) from None
    plain = ["--src-tls-verify=false"] if _LOOPBACK.match(source) else []  # as Docker treats this machine
    await _run(skopeo, "copy", "--quiet", "--dest-decompress", *plain, source, f"dir:{scratch}/image")
    manifest = json.loads((scratch / "image/manifest.json").read_text())
    if "config" not in manifest:
        raise FaultError("Its manifest has schema 1, which registries have retired.")
    config, *blobs = (scratch / "image" / part["digest"][-64:] for part in (manifest["config"], *manifest["layers"]))
    for blob in blobs:
        await _unpack(blob, partial)
    return dict(json.loads(config.read_text()).get("config") or {})


async def _run(*argv: str) -> str:
    done = await programs.run(argv, timeout_s=_TIMEOUT_S)
    if done.code:
        raise FaultError(done.stderr.decode(errors="replace").strip()[-500:])
    return done.stdout.decode(errors="replace")


async def _unpack(archive: Path, partial: str) -> None:
    await store_job("unpack", target=partial, owners=id_map().several_users, stdin=archive)


def _archive_of(files: dict[str, bytes], scratch: Path) -> Path:
    with tarfile.open(scratch / "files.tar", "w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return scratch / "files.tar"


def _is_sif(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(64)[32:].startswith(_SIF_MAGIC)


def _sif_offset(path: Path) -> int:
    """Where the root file system starts, from the SIF's table of descriptors."""
    with path.open("rb") as file, suppress(struct.error, OSError):
        count, table = struct.unpack_from("<qq", file.read(128), 88)
        for index in range(min(count, 1024)):
            file.seek(table + index * _SIF_DESCRIPTOR_BYTES)
            kind, used, offset = struct.unpack("<i?12xq", file.read(25))
            if used and kind == _SIF_PARTITION and os.pread(file.fileno(), 4, offset) == b"hsqs":
                return int(offset)
    raise FaultError("The SIF holds no SquashFS file system. It may be encrypted or cut short.")
