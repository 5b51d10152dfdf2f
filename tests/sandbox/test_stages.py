"""Dockerfiles that take files from elsewhere: other stages, mounts, URLs and the build context."""

import hashlib
import os
import secrets
import socket
import stat
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drillyard.core.errors import TaskError, Unreachable
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.file import File, OnDisk
from drillyard.sandbox.images.build import build_image
from drillyard.sandbox.images.context import matches, unignored
from drillyard.sandbox.images.dockerfile import parse_dockerfile

SETTINGS = SandboxSettings()
FOLDER = File(b"", stat.S_IFDIR | 0o750)


def link(target):
    return File(target.encode(), stat.S_IFLNK | 0o777)


async def lines(dockerfile, script, context={}, settings=SETTINGS, **options):  # noqa: B006
    async with open_sandbox(await build_image(dockerfile, context, settings, **options), SETTINGS) as sandbox:
        return (await sandbox.exec(["sh", "-c", script], timeout_s=60)).output.splitlines()


@pytest.mark.parametrize("run", ["", "RUN true"], ids=["copies alone", "in a sandbox"])
async def test_a_stage_gives_its_files_with_their_owners_links_and_times(run):
    dockerfile = f"""FROM drillyard/base AS Maker
WORKDIR /out/sub
RUN echo made > a.txt; ln a.txt b.txt; ln -s /etc/passwd link; ln -s /out/sub/a.txt /alias; touch /private
RUN chown nobody a.txt; chmod 640 a.txt; touch -d @86400 a.txt
FROM drillyard/base
{run}
COPY --from=maker /out /srv
COPY --from=0 --chown=7 --chmod=600 out/*/*.txt /opt/new/
COPY --from=maker /alias /bin
COPY --from=maker /alias /opt/renamed
COPY --from=maker /none* /opt/
"""
    script = "stat -c '%n %a %u:%g %h %Y' /srv/sub/a.txt /opt/new/b.txt; readlink /srv/sub/link"
    assert await lines(dockerfile, f"{script}; cat /usr/bin/alias /opt/renamed; ls / | grep -E 'private|out'") == [
        "/srv/sub/a.txt 640 65534:0 2 86400",
        "/opt/new/b.txt 600 7:7 2 86400",
        "/etc/passwd",
        "made",
        "made",
    ]


async def test_stages_that_continue_one_parent_share_what_it_made():
    dockerfile = """FROM drillyard/base AS parent
ENV FROM_PARENT=yes
RUN head -c 9 /dev/urandom | base64 > /key
FROM parent AS one
RUN cp /key /copy
FROM parent
RUN true
COPY --from=one /copy /copy"""
    assert await lines(dockerfile, "cmp /key /copy && echo $FROM_PARENT") == ["yes"]


async def test_only_the_stages_that_the_target_needs_are_built():
    dockerfile = """FROM drillyard/base AS broken
RUN false
COPY nonesuch /
FROM drillyard/base AS wanted
RUN echo wanted > /which
FROM broken"""
    assert await lines(dockerfile, "cat /which", target="wanted") == ["wanted"]
    with pytest.raises(TaskError, match="line 3: COPY finds no nonesuch"):
        await build_image(dockerfile, {}, SETTINGS)
    with pytest.raises(TaskError, match=r"no stage named 'wantde'\. Did you mean 'wanted'"):
        await build_image(dockerfile, {}, SETTINGS, target="wantde")


async def test_an_image_may_start_from_scratch():
    dockerfile = """FROM drillyard/base AS tools
RUN mkdir /out; tar -chf - /bin/sh $(ldd /bin/sh | grep -o '/[^ ]* ') | tar -xC /out
FROM scratch
COPY --from=tools /out /
RUN echo ran > /ran"""
    assert await lines(dockerfile, "read word < /ran; echo $word /bin/*") == ["ran /bin/sh"]


def test_an_argument_is_seen_only_where_it_is_declared():
    dockerfile = """ARG TAG=1 HIDDEN=h SHOWN=s
FROM base:$TAG AS first
ARG LOCAL=l
FROM --platform=$BUILDPLATFORM base:${TAG}x
ARG SHOWN OWN=o TARGETOS
ENV SEEN=$TAG,$HIDDEN,$SHOWN,$LOCAL,$OWN,$UNDECLARED,$TARGETOS"""
    recipe = parse_dockerfile(dockerfile, {}, args={"TAG": "2", "OWN": "given", "UNDECLARED": "u"})
    assert (recipe.base, recipe.env["SEEN"]) == ("base:2x", ",,s,,given,,linux")
    assert "OWN" not in recipe.env


async def test_what_a_step_mounts_is_not_kept():
    dockerfile = """FROM drillyard/base AS other
RUN echo staged > /etc/note
FROM drillyard/base
RUN echo beneath > /mnt/old
RUN --mount=type=cache,target=/var/new/cache,uid=65534 echo cached > /var/new/cache/a
USER nobody
RUN --mount=type=cache,target=/var/new/cache,uid=65534 --mount=type=tmpfs,target=/mnt \\
    --mount=source=data,target=/data --mount=from=other,src=/etc/note,dst=/note --mount=type=secret,id=key \\
    touch /mnt/new /var/new/cache/b && cat /var/new/cache/a /data/a /note > /tmp/seen && ls /mnt >> /tmp/seen
"""
    script = "cat /tmp/seen /mnt/*; ls -d /var/new /data /note /run/secrets 2>/dev/null"
    seen = await lines(dockerfile, script, {"data/a": File(b"bound\n")})
    assert seen == ["cached", "bound", "staged", "new", "beneath"]


async def test_a_change_to_a_mounted_file_is_built_again():
    dockerfile = "FROM drillyard/base\nRUN --mount=target=/context cp /context/a /a"
    assert [await lines(dockerfile, "cat /a", {"a": File(text)}) for text in (b"1", b"2")] == [["1"], ["2"]]


@pytest.mark.parametrize("run", ["", "RUN true"], ids=["copies alone", "in a sandbox"])
async def test_the_context_arrives_as_it_lies_on_disk(tmp_path, run):
    (tmp_path / "large").write_bytes(data := os.urandom(3 << 20))
    context = {"d": FOLDER, "d/empty": FOLDER, "d/dos": File(b"\xef\xbb\xbfa\r\n"), "d/link": link("dos")}
    context |= {"d/large": File(OnDisk.of(tmp_path / "large")), "alias": link("d/link"), "e": FOLDER}
    dockerfile = f"FROM drillyard/base\n{run}\nCOPY d /srv/\nCOPY alias /opt/\nCOPY e /opt/e"
    script = "cd /srv; sha256sum < large; xxd -p dos; xxd -p /opt/alias; readlink link; stat -c %a empty /opt/e"
    expected = [f"{hashlib.sha256(data).hexdigest()}  -", "efbbbf610d0a", "efbbbf610d0a", "dos", "750", "750"]
    assert await lines(dockerfile, script, context) == expected


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        ("*.md", "a/b.md a/c/d.py e.py"),
        ("**/*.md", "a/c/d.py e.py"),
        ("/a/\n!a/c", "a/c/d.py e.py top.md"),
        ("*\n! e.p[x-z]\n# e.py", "e.py"),
        ("a/**/d.py\n./?.py", "a/b.md top.md"),
    ],
)
def test_dockerignore_goes_by_its_last_matching_line(rules, kept):
    context = dict.fromkeys(("a/b.md", "a/c/d.py", "e.py", "top.md"), File(b"")) | {
        ".dockerignore": File(rules.encode())
    }
    assert sorted(unignored(context).keys() - {".dockerignore"}) == kept.split()


PATHS = st.lists(st.sampled_from(["a", "b", "..", ".", "", "*"]), max_size=4).map("/".join)


@given(PATHS, PATHS, PATHS)
def test_links_lead_only_to_the_contexts_own_files(pattern, one, other):
    context = {"a": link(one), "b/a": link(other), "b/b": File(b"b")}
    try:
        found = matches(pattern, context)
    except ValueError as error:
        assert "loop of links" in str(error)
    else:
        assert all(file in context.values() for files in found.values() for file in files.values())


async def test_a_build_receives_the_files_of_download(tmp_path):
    dockerfile = """FROM drillyard/base
ADD https://files.invalid/a%20b.sh?v=1 /srv/
RUN curl -fsS https://files.invalid/a%20b.sh | sh > /srv/ran"""
    settings = SandboxSettings(downloads={"https://files.invalid/a%20b.sh": str(tmp_path / "copy")})
    for word in ("first", "second"):
        (tmp_path / "copy").write_text(f"echo {word}")
        seen = await lines(dockerfile, "cd /srv; cat ran; stat -c '%n %a' a*; sh a*", settings=settings)
        assert seen == [word, "a b.sh 600", word]
    checked = "FROM drillyard/base\nADD --checksum=sha256:{} https://files.invalid/a%20b.sh /a"
    await build_image(checked.format(hashlib.sha256(b"echo second").hexdigest()), {}, settings)
    with pytest.raises(TaskError, match="did NOT match"):
        await build_image(checked.format("0" * 64), {}, settings)


@pytest.mark.parametrize(
    "step", ["ADD {} /a", "RUN wget {}", "RUN curl -fs {} | sh", "RUN git clone {}", "ADD {}.git /a"]
)
async def test_a_download_that_fails_is_named(step):
    with socket.socket() as closed:
        closed.bind(("127.0.0.2", 0))
        url = f"https://127.0.0.2:{closed.getsockname()[1]}/{secrets.token_hex(4)}"
        for _ in ("built", "remembered"):
            with pytest.raises(Unreachable, match=f"{url}(.git)?, which cannot be reached"):
                await build_image(f"FROM drillyard/base\n{step.format(url)}", {}, SETTINGS)
        with pytest.raises(TaskError, match="exit code 3") as caught:
            await build_image(f"FROM drillyard/base\nRUN curl -fs {url} | sh || true\nRUN exit 3", {}, SETTINGS)
        assert not isinstance(caught.value, Unreachable)


async def test_add_fetches_a_folder_of_a_git_repository(tmp_path):
    script = """git init -qb main work; cd work; mkdir sub; echo tagged > sub/a; git add .
git -c user.name=n -c user.email=n@localhost commit -qm one; git tag v1; git clone -q --bare . ../served/r.git
git -C ../served/r.git update-server-info"""
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/r.git"
        try:
            seen = await lines(f"FROM drillyard/base\nADD {url}#v1:sub /srv\nADD {url} /opt", "cat /srv/a; ls -A /opt")
        finally:
            server.shutdown()
    assert seen == ["tagged", "sub"]
