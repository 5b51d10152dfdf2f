import asyncio
import secrets

import pytest
from support import make_task, play, seen

from drillyard.core.errors import TaskError
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox.backends import open_sandbox
from drillyard.sandbox.build import build_image
from drillyard.sandbox.interface import File

SETTINGS = SandboxSettings()


async def output(image, script):
    async with open_sandbox(image, SETTINGS) as sandbox:
        return (await sandbox.exec(["sh", "-c", script], timeout_s=60)).output


async def test_a_dockerfile_becomes_a_layer():
    dockerfile = """FROM drillyard/base
ARG who=guest
ENV GREETING="hello $who" PATH=/opt/bin:$PATH
RUN useradd -m $who && rm /etc/issue
COPY --chmod=755 tool /opt/bin/
WORKDIR /home/$who
USER $who
RUN <<EOF
echo "$GREETING" > made
EOF
"""
    image = await build_image(dockerfile, {"tool": File(b"#!/bin/sh\necho ran")}, SETTINGS)
    script = "tool; cat made; stat -c %U made; ls /etc/issue 2>/dev/null; cat /etc/resolv.conf"
    assert await output(image, script) == "ran\nhello guest\nguest\n"


async def test_builds_at_once_share_one_layer():
    dockerfile = f"FROM drillyard/base\nRUN head -c 9 /dev/urandom | base64 > /made # {secrets.token_hex(8)}"
    images = await asyncio.gather(*(build_image(dockerfile, {}, SETTINGS) for _ in range(3)))
    assert len({await output(image, "cat /made") for image in images}) == 1


async def test_a_failed_build_names_its_line_and_output():
    with pytest.raises(TaskError, match=r"line 2 failed with exit code 3:\nwhy"):
        await build_image("FROM drillyard/base\nRUN echo why; exit 3", {}, SETTINGS)


DEFINITION = """Bootstrap: localimage
From: ./ubuntu_22.04.sif

%files
    data /srv/
%post
    useradd -m user
    cat > /home/user/note <<EOF
%d is not a section
EOF
%startscript
    echo started > /tmp/started
"""


async def test_a_task_may_have_a_definition_in_place_of_a_dockerfile():
    more = {"environment/Dockerfile": None, "environment/container.def": DEFINITION, "environment/data/a": "a\n"}
    episode = await play(
        make_task(more=more), "cat /srv/data/a ~user/note /tmp/started", sandbox={"base_image": "builtin"}
    )
    assert seen(episode) == "a\n%d is not a section\nstarted\n[exit code 0]"
