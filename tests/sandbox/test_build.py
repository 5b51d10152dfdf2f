import asyncio
import io
import secrets
import shlex
import tarfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import make_task, play, seen

from drillyard.core.errors import TaskError
from drillyard.core.settings import SandboxSettings
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.file import File
from drillyard.sandbox.image import Image
from drillyard.sandbox.images.build import build_image, build_recipe
from drillyard.sandbox.images.definition import parse_definition
from drillyard.sandbox.images.dockerfile import parse_dockerfile
from drillyard.sandbox.images.expansion import expand_word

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
%arguments
    WHO=user
%environment
    export GREETING="$(echo hello) there" PATH=/opt/bin:$PATH
%post
    useradd -m {{ WHO }}
    echo 'export LATE=yes' >> $APPTAINER_ENVIRONMENT
    cat > /home/user/note <<EOF
%d is not a section
EOF
%startscript
    echo started > /tmp/started
"""


async def test_a_task_may_have_a_definition_in_place_of_a_dockerfile():
    more = {"environment/Dockerfile": None, "environment/container.def": DEFINITION, "environment/data/a": "a\n"}
    episode = await play(
        make_task(more=more),
        "cat /srv/data/a ~user/note /tmp/started; echo $GREETING $LATE ${PATH%%:*}",
        sandbox={"base_image": "builtin"},
    )
    assert seen(episode) == "a\n%d is not a section\nstarted\nhello there yes /opt/bin\n[exit code 0]"


async def test_a_definition_copies_a_folder_into_a_target_only_if_that_exists():
    text = "Bootstrap: docker\nFrom: drillyard/base\n%files\ndata /srv\ndata /opt/new/name\ndata/. /mnt\ndata/* /media"
    context = {"data/a": File(b""), "data/sub/b": File(b"")}
    image = await build_recipe(lambda below: parse_definition(text, context, below), SETTINGS)
    found = await output(image, "find /srv /opt /mnt /media -name a; ls -a / | grep files")
    assert found.split() == ["/srv/data/a", "/opt/new/name/a", "/mnt/a", "/media/a"]


def archive(**entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as packed:
        for name, content in entries.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size = len(content)
            packed.addfile(entry, io.BytesIO(content))
    return File(buffer.getvalue())


@pytest.mark.parametrize("run", ["", "RUN true"], ids=["copies alone", "in a sandbox"])
async def test_copies_keep_folders_as_they_are_and_own_what_they_make(run):
    dockerfile = f"""FROM drillyard/base
ENV WHO=nobody
{run}
COPY --chown=$WHO:nogroup data /tmp/new/deep
COPY tool /bin
COPY ["my café.txt", "/root/my copy"]
COPY d*/sub/*.txt /srv/
ADD pack.tgz /opt/
COPY <<-EOF /opt/filled
\t$WHO \\$HOME
\tEOF
COPY <<"EOF" /opt/plain
$WHO
EOF
USER nobody
WORKDIR /work
"""
    context = {name: File(b"x") for name in ("data/sub/a.txt", "data/b.log", "data/keep.log", "my café.txt")}
    context |= {"tool": File(b"", 0o755), "pack.tgz": archive(real=b"packed\n", link="real", **{"../up": b""})}
    context[".dockerignore"] = File(b"\xef\xbb\xbf**/*.log\r\n!data/keep.log\r\n")
    image = await build_image(dockerfile, context, SETTINGS)
    paths = "/tmp /tmp/new /tmp/new/deep/* /bin /usr/bin/tool /root /root/my* /srv/* /opt/up /work"
    assert (await output(image, f"stat -c '%n %a %U' {paths}; cd /opt; cat link filled plain")).splitlines() == [
        "/tmp 1777 root",
        "/tmp/new 755 nobody",
        "/tmp/new/deep/keep.log 644 nobody",
        "/tmp/new/deep/sub 755 nobody",
        "/bin 777 root",
        "/usr/bin/tool 755 root",
        "/root 700 root",
        "/root/my copy 644 root",
        "/srv/a.txt 644 root",
        "/opt/up 644 root",
        "/work 755 nobody",
        "packed",
        "nobody $HOME",
        "$WHO",
    ]


async def test_a_heredoc_may_have_a_space_before_its_name():
    dockerfile = """FROM drillyard/base
RUN echo $((1 << 3)) "<< EOF" > /a && \\
    cat >> /a << 'EOF'
RUN cat << INNER
INNER
EOF"""
    assert await output(await build_image(dockerfile, {}, SETTINGS), "cat /a") == "8 << EOF\nRUN cat << INNER\nINNER\n"


async def test_a_link_in_an_image_cannot_lead_a_copy_out(tmp_path):
    context = {"pack.tgz": archive(out=str(tmp_path)), "file": File(b"x")}
    with suppress(TaskError):
        await build_image("FROM drillyard/base\nADD pack.tgz /\nCOPY file /out/", context, SETTINGS)
    assert not any(tmp_path.iterdir())


async def test_layers_go_by_content_and_installs_are_shared():
    def build(rest):
        return build_image(f"FROM drillyard/base\nRUN : pip install nothing\n{rest}", {"a": File(b"a")}, SETTINGS)

    one, same, other = [await build(rest) for rest in ("COPY a /a", "# a comment\n\ncopy ./a /a", "COPY a /b")]
    assert one == same
    assert one.layers[:2] == other.layers[:2] and one.layers[2] != other.layers[2]


async def test_steps_obey_the_shell_or_their_own_first_line():
    dockerfile = """FROM drillyard/base
SHELL ["/bin/bash", "-c"]
RUN [[ $BASH ]]
RUN <<EOF
#!/usr/bin/env python3
open("/made", "w").write("by Python")
EOF"""
    assert await output(await build_image(dockerfile, {}, SETTINGS), "cat /made") == "by Python"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("RUN --mount=type=secret,id=a,required true", "line 2: RUN .* needs a secret"),
        ("RUN --security=insecure true", "RUN --security=insecure is not supported. Build it with Docker"),
        ("FROM --platform=linux/s390x scratch", "line 2: FROM asks for linux/s390x"),
        ("FROM scratch AS a\nCOPY --from=b / /\nFROM a AS b", "stage b needs its own files"),
        ("FROM scratch\nCOPY --from=0 /nonesuch /", "line 3: .* has no /nonesuch"),
        ("RUN --mount=from=drillyard/base,src=/nonesuch,dst=/a true", "line 2: .* has no /nonesuch"),
        ("COPY https://example.invalid/a /a", "COPY cannot take a URL"),
        ("FROM scratch AS a\nONBUILD RUN true\nFROM a", "line 3: ONBUILD is not supported"),
        ("ENV A ${B:?Give it one}", "line 2: B has no value. Give it one"),
        ("COPY ../secret /a", "finds no ../secret"),
        ("ENV A=${B^^}", "line 2: .* is not supported. Use .NAME"),
        ("COPY --chmod=u+x a /a", "octal"),
        ("COPY --chown=nonesuch a /a", "line 2: no user named nonesuch"),
        ("COPY a /etc/passwd/a", "does not build. Dockerfile, line 2"),
    ],
)
async def test_what_cannot_be_built_is_refused_by_name(lines, message):
    with pytest.raises(TaskError, match=message):
        await build_image(f"FROM drillyard/base\n{lines}", {"a": File(b"")}, SETTINGS)


@pytest.mark.parametrize("form", ["{}", "docker-archive:{}", "oci:{}"])
async def test_a_task_cannot_take_the_hosts_files_as_its_base(tmp_path, form):
    with pytest.raises(TaskError, match="--base-image builtin"):
        await build_image(f"FROM {form.format(tmp_path)}", {}, SETTINGS)


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ('"$A"', '{"k":  "$N"}'),
        ("\"it's $N's\"", "it's n's"),
        ("'$N'\\$N", "$N$N"),
        ("${V%.*},${V%%.*},${V#*.},${V##*.},${V#x}", "3.12,3,12.1,1,3.12.1"),
        ("${V/./-},${V//./},${V:?}", "3-12.1,3121,3.12.1"),
        ("${E:-$N}${E-x}${U-y}${N:+z}${E:+x}${E+w}", "nyzw"),
        (r'"a\"\b"', r'a"\b'),
    ],
)
def test_variables_are_filled_in_once(word, value):
    below = Image((), {"A": '{"k":  "$N"}', "N": "n", "E": "", "V": "3.12.1"})
    assert parse_dockerfile(f"FROM b\nENV B={word}", {}, below).env["B"] == value


@given(st.text())
def test_any_value_survives_quoting_and_expansion(value):
    assert expand_word(shlex.quote(value), {}) == expand_word('"$V"', {"V": value}) == value


async def test_no_process_outlives_its_step_and_a_wildcard_may_match_nothing():
    dockerfile = "FROM drillyard/base\nRUN sleep 99 &\nRUN sleep 0.2; ! pgrep sleep\nCOPY a yarn.lock* /srv/"
    assert await output(await build_image(dockerfile, {"a": File(b"")}, SETTINGS), "ls /srv") == "a\n"


async def test_a_post_section_may_be_longer_than_an_argument():
    text = f"Bootstrap: docker\nFrom: drillyard/base\n%post\necho {'x' * 200_000} > /srv/a\n"
    task = make_task(more={"environment/Dockerfile": None, "environment/container.def": text})
    assert seen(await play(task, "wc -c < /srv/a; ls -a / | grep post")) == "200001\n[exit code 1]"


WORDS = 'FROM RUN COPY ADD ENV ARG USER WORKDIR SHELL ENTRYPOINT a a=b / . * $a ${a:-b} \' " [] ["a"] <<E E --chmod=7 --chown'
WORDS += " --from=a --from=0 --mount=dst=a --mount=type=cache,dst=a,uid=a --mount= http://a a.git ${a%b} HEALTHCHECK"
WORDS += " %post %files %setup %arguments %environment -c {{a}} # \\"


@given(st.lists(st.lists(st.sampled_from(WORDS.split()), max_size=4).map(" ".join), max_size=5).map("\n".join))
def test_any_recipe_is_read_or_refused(text):
    with suppress(TaskError):
        assert parse_dockerfile(f"FROM b AS s\n{text}", {"a": File(b"")}, target="s").base == "b"
    with suppress(TaskError):
        assert parse_definition(f"Bootstrap: docker\nFrom: b\n{text}", {"a": File(b"")}, Image(())).base == "b"


@pytest.mark.slow
async def test_apt_pip_and_sudo_work_as_ubuntu_recipes_expect():
    setup = """RUN apt-get update && apt-get install -y sudo python3-pip && rm -rf /var/lib/apt/lists/*
RUN pip3 install pytest attrs==24.2.0 && useradd -m user && echo 'user ALL=NOPASSWD: ALL' > /etc/sudoers.d/user"""
    tests = "import attr, os\ndef test_a(): assert attr.__version__ == '24.2.0' and os.path.exists('/root/done')"
    task = make_task(setup=setup, tests=tests, toml="[agent]\nuser = 'user'")
    episode = await play(task, "sudo touch /root/done", "pip config list; apt-config dump | grep -c CaInfo")
    assert episode.passed, episode.outcome
    assert seen(episode, 1) == "0\n[exit code 1]"  # nothing that the build borrowed is left
