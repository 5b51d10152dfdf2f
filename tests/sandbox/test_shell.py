import pytest
from hypothesis import given
from hypothesis import strategies as st

from drillyard.sandbox.backends.pipes import HeadAndTail
from drillyard.sandbox.backends.shell import Shell, ShellLost

LINES = "".join(f"line\t{number} of a long document with $dollars and 'quotes' é\n" for number in range(500))
ENDS = {
    "cat": 0,
    'echo "open': 2,
    "true # comment": 0,
    "sleep 99 &": 0,
    "true;": 0,
    "true\n\n": 0,
    "true \\": 0,
    "if true; then": 2,
    "cat <<EOF\nnever closed": 0,
    f"echo {'x' * 5000}": 0,
    'echo "hi!there"': 0,
    "set -e; false": 1,
    "set -u; echo $nothing": 127,
    "exit 3": 3,
    "head -c 50000000 /dev/zero | tr '\\0' x": 0,
    "head -c 100000 /dev/urandom": 0,
    "python3": 0,
    "git init -q r && git -C r -c user.name=a -c user.email=a@b commit -qm m --allow-empty && git -C r log": 0,
    "read answer": 1,
    "break": 0,
    "exec >/dev/null 2>&1 <&-": 0,
    "IFS=; PATH=; alias printf=false; read() { :; }": 0,
    "mkdir gone && cd gone && rmdir ../gone && cd /tmp": 0,
    "nonesuch": 127,
    "sh -c 'kill -9 $$'": 137,
    "true\0": 0,
}
HANGS = [
    "sleep 100",
    "sleep 100 | cat; touch /tmp/went-on",
    "vim",
    "yes",
    "while :; do :; done",
    "spin() { while :; do sleep 1; done; }; spin; touch /tmp/went-on",
    "(trap '' TERM INT; setsid sleep 100 & sleep 100)",
    "echo $(sleep 100)",
    "sleep 100 & wait",
]


@pytest.fixture
async def shell(sandbox):
    async with Shell(sandbox) as opened:
        await opened.run("cd /tmp; plain=1; export exported=2; show() { echo $PWD $plain $exported; }", timeout_s=60)
        yield opened


async def output(shell, command):
    return (await shell.run(command, timeout_s=60)).output


@pytest.mark.parametrize(("command", "code"), ENDS.items(), ids=lambda value: ascii(value)[:30])
async def test_exit_codes_are_real_and_state_is_kept(shell, command, code):
    result = await shell.run(command, timeout_s=60)
    assert (result.code, result.killed) == (code, None)
    assert await output(shell, "show") == "/tmp 1 2\n"


@pytest.mark.parametrize("command", HANGS)
async def test_a_timeout_ends_that_command_only(shell, command):
    await output(shell, "while sleep 0.05; do :; done & earlier=$!")
    result = await shell.run(command, timeout_s=0.3)
    assert result.code == 124 and result.killed
    after = "show; kill -0 $earlier && ! pgrep -fx 'sleep 100' && ! test -e went-on && echo fine"
    assert (await output(shell, after)).endswith("/tmp 1 2\nfine\n")  # bash may first report the killed job


@pytest.mark.parametrize("command", ["exec bash", "kill -9 $$", "exec sleep 100", "trap '' USR1; while :; do :; done"])
async def test_a_lost_shell_is_replaced_with_its_folder_and_exports(shell, command):
    assert (await shell.run(command, timeout_s=0.5)).restarted
    assert await output(shell, "echo $PWD $exported") == "/tmp 2\n"


@pytest.mark.parametrize("command", ["export late=3", ". /tmp/env", "cd /tmp && source ./env", "set -a; late=3"])
async def test_the_first_export_survives_a_kill(sandbox, command):
    await sandbox.exec(["sh", "-c", "echo export late=3 > /tmp/env"], timeout_s=60)
    async with Shell(sandbox) as shell:
        assert [await output(shell, line) for line in ("true", command, "kill -9 $$", "echo $late")][-1] == "3\n"


async def test_a_heredoc_arrives_byte_for_byte(shell, sandbox):
    await output(shell, f"cat > file <<'EOF'\n{LINES}EOF")
    assert (await sandbox.exec(["cat", "/tmp/file"], timeout_s=60)).output == LINES


async def test_long_output_keeps_its_ends_and_says_what_was_cut(shell):
    text = await output(shell, "seq 100000")
    assert text.startswith("1\n2\n") and text.endswith("99999\n100000\n")
    assert f"[... {588895 - 8000} bytes cut ...]" in text


async def test_a_background_server_serves_later_commands(shell):
    await output(shell, "echo hello > page; python3 -m http.server -b 127.0.0.1 8000 2>/dev/null >&2 &")
    await output(shell, "exit")
    assert await output(shell, "until curl -s 127.0.0.1:8000/page; do sleep 0.1; done") == "hello\n"


async def test_without_bash_the_shell_is_lost(shell):
    await output(shell, "rm /bin/bash; exit")
    with pytest.raises(ShellLost, match="No such file"):
        await output(shell, "true")


@given(st.lists(st.binary(max_size=20)), st.integers(2, 40))
def test_head_and_tail_does_not_depend_on_chunks(chunks, limit):
    kept, whole = HeadAndTail(limit), b"".join(chunks)
    for chunk in chunks:
        kept.add(chunk)
    cut = whole[: limit - limit // 2] + b"\n[... %d bytes cut ...]\n" % (len(whole) - limit) + whole[-(limit // 2) :]
    assert kept.value() == (whole if len(whole) <= limit else cut)
