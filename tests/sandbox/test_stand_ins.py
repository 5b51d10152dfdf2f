import pytest

from drillyard.core.settings import SandboxSettings
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.images import stand_ins
from drillyard.sandbox.images.build import build_image

BUILTIN = SandboxSettings(base_image="builtin")


@pytest.mark.parametrize(
    ("name", "same_as"),
    [
        ("docker.io/library/python:3.11-slim", "python:3.11-slim-trixie"),
        ("python:3.11.10-slim", "python:3.11-slim-bookworm"),
        (f"python:3.11-slim@sha256:{'0' * 64}", "python:3.11-slim-bookworm"),
        ("ubuntu:jammy-20240111", "ubuntu:22.04"),
        ("ubuntu", "ubuntu:24.04"),
        ("debian:13.0-slim", "debian:trixie"),
        ("ghcr.io/laude-institute/t-bench/python-3-13:20250620", "ghcr.io/laude-institute/t-bench/python-3-13"),
    ],
)
def test_the_names_of_one_base_share_its_stand_in(name, same_as):
    assert stand_ins.find(name).layer == stand_ins.find(same_as).layer


def test_different_bases_have_different_stand_ins():
    names = "python:3.12 python:3.12-slim python:3.12-slim-bookworm python:3.9-slim ubuntu:22.04 ubuntu:24.04 debian:12"
    assert len({stand_ins.find(name).layer for name in names.split()}) == 7


@pytest.mark.parametrize("name", ["python:3.12-alpine", "python:2.7", "ubuntu:18.04", "team/python:3.12", "node:20"])
async def test_any_other_base_becomes_the_built_in_image(image, name):
    built = await build_image(f"FROM {name}", {}, BUILTIN)
    assert (built.layers, built.stand_in_for) == (image.layers, name)


async def test_a_task_that_leans_on_the_built_in_pytest_keeps_it(image):
    assert (await build_image("FROM ubuntu:22.04", {}, BUILTIN, needs_pytest=True)).layers == image.layers


async def lines(dockerfile, script):
    async with open_sandbox(await build_image(dockerfile, {}, BUILTIN), BUILTIN) as sandbox:
        return (await sandbox.exec(["sh", "-c", script], timeout_s=60)).output.splitlines()


@pytest.mark.slow
async def test_ubuntu_has_its_own_python_once_the_recipe_installs_it():
    dockerfile = """FROM ubuntu:24.04
RUN ! command -v python3 && ! command -v curl && [ -z "$(ls /var/lib/apt/lists)" ]
FROM ubuntu:24.04
COPY --from=0 /etc/hostname /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends locales python3.12 python3-pip=24.0+dfsg-1ubuntu1.2
RUN locale-gen en_US.UTF-8 && update-locale LANG=en_US.UTF-8
RUN pip install --break-system-packages --upgrade pip && pip --version
RUN ln -s /usr/bin/python3 /usr/bin/python && ! pip install pytest && pip install --break-system-packages pytest"""
    script = "python -c 'import sys, ssl, pytest; print(sys.version_info[:2], sys.prefix)'; which pytest; id -nu 1000"
    assert await lines(dockerfile, script) == ["(3, 12) /usr", "/usr/local/bin/pytest", "ubuntu"]


@pytest.mark.slow
async def test_a_python_image_has_that_python_alone():
    dockerfile = "FROM python:3.13-slim-bookworm\nRUN pip install pytest"
    script = """python -c 'import sys, zoneinfo; print(sys.version_info[:2], sys.prefix, zoneinfo.ZoneInfo("Asia/Tokyo"))'
which pytest curl gcc /usr/bin/python3; getent passwd 1000"""
    assert await lines(dockerfile, script) == ["(3, 13) /usr/local Asia/Tokyo", "/usr/local/bin/pytest"]
