"""Base images in each form. They hold only a shell and a few tools, taken from the built-in image."""

import asyncio
import gzip
import hashlib
import io
import json
import os
import socket
import subprocess
import tarfile

import pytest
from support import cli, wait_until, write_task

from drillyard.core.settings import SandboxSettings
from drillyard.sandbox.backends.choose import open_sandbox

GATHER = """tools='/bin/sh /bin/bash /bin/cat /bin/touch /bin/env'
tar -chf - $tools $(ldd $tools | grep -o '/[^ :]* ' | sort -u) /etc/passwd /tmp --hard-dereference"""
CHECK = "#!/bin/bash\n{} && [[ -e /tmp/done && ! -e /bin/ls ]]; echo $((! $?)) > /logs/verifier/reward.txt"


@pytest.fixture(scope="module")
def rootfs(image):
    async def gather():
        async with open_sandbox(image, SandboxSettings()) as sandbox:
            return (await sandbox.exec(["sh", "-c", f"({GATHER}) | gzip -1"], timeout_s=60)).stdout

    return asyncio.run(gather())


@pytest.fixture
def empty_cache(tmp_path):
    return {**os.environ, "DRILLYARD_CACHE": str(tmp_path / "cache")}


@pytest.fixture
def passes(tmp_path, empty_cache):
    def run(base, *flags, check="true"):
        more = {"environment/Dockerfile": f"FROM {base}\nRUN touch /built", "tests/test.sh": CHECK.format(check)}
        task = write_task(tmp_path / "task", tests=None, more=more)
        return cli("eval", task, "--model", "oracle", "--json", *flags, env=empty_cache).json["passed"] == 1

    return run


def layer(**entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, target in entries.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE if target else tarfile.REGTYPE, target
            archive.addfile(entry)
    return buffer.getvalue()


def oci_folder(path, layers, settings):
    def blob(data, kind):
        digest = hashlib.sha256(data).hexdigest()
        (path / "blobs/sha256" / digest).write_bytes(data)
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    (path / "blobs/sha256").mkdir(parents=True)
    parts = [blob(data, "layer.v1.tar") for data in layers]
    config = {"os": "linux", "config": settings, "rootfs": {"type": "layers", "diff_ids": [p["digest"] for p in parts]}}
    manifest = {"schemaVersion": 2, "config": blob(json.dumps(config).encode(), "config.v1+json"), "layers": parts}
    index = {"schemaVersion": 2, "manifests": [blob(json.dumps(manifest).encode(), "manifest.v1+json")]}
    (path / "index.json").write_text(json.dumps(index))
    (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return path


@pytest.fixture
def oci(rootfs, tmp_path):
    (tmp_path / "outside").mkdir()
    lower = layer(**{"gone": "", "old/a": "", "out": f"{tmp_path}/outside", f"{tmp_path}/outside/inner": ""})
    upper = layer(**{".wh.gone": "", "old/b": "", "old/.wh..wh..opq": "", "out/escaped": "", "../../up": ""})
    settings = {"Env": ["PATH=/bin", "FROM_BASE=yes"], "WorkingDir": "/old"}
    yield oci_folder(tmp_path / "oci", [gzip.decompress(rootfs), lower, upper], settings)
    assert not any((tmp_path / "outside").iterdir())


OCI_CHECK = "[[ $FROM_BASE == yes && $(echo *) == b && ! -e /gone && -e /up && -e /out/escaped ]]"


def test_a_tar_file_and_a_folder(rootfs, passes, tmp_path):
    archive, folder = tmp_path / "my base.tar.gz", tmp_path / "café"
    archive.write_bytes(rootfs)
    folder.mkdir()
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    assert passes("replaced", "--base-image", archive)
    assert not passes("replaced", "--base-image", folder, check="[[ -e /etc/added ]]")
    (folder / "etc/added").touch()
    assert passes("replaced", "--base-image", folder, check="[[ -e /etc/added ]]")


def test_an_oci_archive(oci, passes, tmp_path):
    subprocess.run(["tar", "-cf", tmp_path / "oci.tar", "-C", oci, "."], check=True)
    assert passes("replaced", "--base-image", tmp_path / "oci.tar", check=OCI_CHECK)


@pytest.mark.parametrize("content", [None, b"", b"not an archive" * 100, b"\0" * 32 + b"SIF_MAGIC"], ids=range(4))
def test_a_bad_base_image_is_named(tmp_path, empty_cache, content):
    if content is not None:
        (tmp_path / "base").write_bytes(content)
    done = cli("check", write_task(tmp_path / "t"), "--base-image", tmp_path / "base", code=1, env=empty_cache)
    assert str(tmp_path / "base") in done.stdout + done.stderr


@pytest.mark.slow
def test_a_registry(oci, passes, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    config = {"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": address}}
    (tmp_path / "registry.yml").write_text(json.dumps(config))
    push = ["skopeo", "copy", "-q", "--dest-tls-verify=false", f"oci:{oci}", f"docker://{address}/tiny:1"]
    with subprocess.Popen(["docker-registry", "serve", tmp_path / "registry.yml"], stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: subprocess.run(push, capture_output=True).returncode == 0)
            assert passes(f"{address}/tiny:1", check=OCI_CHECK)
        finally:
            server.kill()
    assert passes(f"{address}/tiny:1", check=OCI_CHECK)  # from the cache


@pytest.mark.slow
def test_a_sif(rootfs, passes, apptainer, tmp_path):
    (tmp_path / "root/.singularity.d/env").mkdir(parents=True)
    subprocess.run(["tar", "-xzC", tmp_path / "root"], input=rootfs, check=True)
    (tmp_path / "root/.singularity.d/env/90-environment.sh").write_text("export FROM_BASE=yes")
    subprocess.run(["unshare", "-Ur", apptainer, "-s", "build", tmp_path / "base.sif", tmp_path / "root"], check=True)
    assert passes(tmp_path / "base.sif", check="[[ $FROM_BASE == yes ]]")
