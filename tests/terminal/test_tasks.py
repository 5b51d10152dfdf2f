import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EXAMPLES, check_task, make_task, play, seen, write_task

from drillyard.core.settings import EnvSettings
from drillyard.policies.scripted import Oracle
from drillyard.rollout.runners import run_episode
from drillyard.rollout.task_sets import load_tasks
from drillyard.worlds.terminal.protocol import Action, parse

plain = st.text(st.characters(exclude_characters="<"))


@pytest.mark.parametrize(
    ("text", "action"),
    [
        ("I will look. <command> ls </command>", Action("ls")),
        ("<command>a</command><command>b</command><action>done</action>", Action("a")),
        ("Use <command> tags: <command>ls</command>", Action("ls")),
        ("<think><command>rm x</command></think><action>done</action>", Action(done=True)),
        ("<command>rm x</command></think>no", Action()),
        ("<think>maybe <action>done</action>", Action()),
        ("<command>ls", Action()),
        ("<command></command>", Action()),
    ],
)
def test_replies_are_read(text, action):
    assert parse(text) == action


@given(plain, plain.filter(str.strip), plain)
def test_a_command_is_found_among_any_prose(before, command, after):
    reply = f"<think><command>{after}</command></think>{before}<command>{command}</command>{after}"
    assert parse(reply).command == command.strip()


@pytest.mark.parametrize("task", load_tasks(EXAMPLES).tasks, ids=lambda task: task.id)
async def test_each_example_is_proven(task):
    assert (await check_task(task, EnvSettings())).status == "ok"


def test_bom_crlf_and_stray_files_change_nothing(tmp_path):
    clean, saved = (write_task(tmp_path / name / "t", toml="[metadata]\nfamily = 'f'\n") for name in "ab")
    for path in filter(lambda path: path.is_file(), saved.rglob("*")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    (saved / "tests/.DS_Store").write_bytes(b"\0")
    (saved.parent / "notes.txt").write_text("hello")
    assert load_tasks(saved.parent) == load_tasks(clean)


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"toml": "[oops"}, "task.toml is not valid TOML"),
        ({"toml": "[verifier]\ntimeout_sec = 'long'"}, "verifier.timeout_sec"),
        ({"tests": "def test(:"}, "not valid Python"),
        ({"tests": None}, "missing"),
    ],
)
def test_a_malformed_task_is_reported_and_the_rest_load(tmp_path, parts, reason):
    write_task(tmp_path / "bad", **parts)
    write_task(tmp_path / "good")
    found = load_tasks(tmp_path)
    assert [task.id for task in found.tasks] == ["good"]
    assert reason in found.unreadable[0].reason


def test_a_link_out_of_the_folder_is_refused(tmp_path):
    (tmp_path / "secret").touch()
    (write_task(tmp_path / "t") / "tests/data").symlink_to(tmp_path / "secret")
    assert "outside the task folder" in load_tasks(tmp_path / "t").unreadable[0].reason


async def test_the_agent_is_the_tasks_user_in_the_workdir():
    task = make_task(setup="RUN useradd -m guest\nWORKDIR /srv", toml='[agent]\nuser = "guest"')
    assert seen(await play(task, "echo $(whoami) $HOME $PWD")) == "guest /home/guest /srv\n[exit code 0]"


@pytest.mark.parametrize(
    "parts",
    [
        {"solution": "#!/bin/bash\nset -e\ntouch /tmp/done\nexit 0"},
        {"solution": "#!/usr/bin/env python3\nopen('/tmp/done', 'w')"},
        {"solution": "echo '</command>' > /tmp/done"},
        {"solution": 'cp "$(dirname "$0")/data" /tmp/done', "more": {"solution/data": "x"}},
        {"solution": "# step\ncd /tmp\n" * 20 + "# step\ntouch done"},
    ],
)
async def test_the_oracle_runs_any_solve_script(parts):
    assert (await run_episode(make_task(**parts), Oracle())).passed
