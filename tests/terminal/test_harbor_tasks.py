"""A Harbor task means here what Harbor takes it to mean."""

import logging
import os
import stat
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import check_task, cli, make_task, play, seen, write_task

from drillyard.core.errors import TaskError
from drillyard.core.records import Fault
from drillyard.core.settings import EnvSettings, Limits
from drillyard.policies.scripted import Oracle, Script
from drillyard.rollout.history import prompt_of
from drillyard.rollout.runners import run_episode
from drillyard.rollout.task_sets import load_tasks, warn_of_benchmarks
from drillyard.worlds.registry import packed
from drillyard.worlds.terminal.config import parse_config
from drillyard.worlds.terminal.spec import Spec
from drillyard.worlds.terminal.world import WORLD


def script(condition):
    return f"#!/bin/bash\nif {condition}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"


def parts(condition="[ -f /tmp/done ]", more=None, **others):
    return {"tests": None, "more": {"tests/test.sh": script(condition), **(more or {})}, **others}


def harbor_task(*args, **others):
    return make_task(**parts(*args, **others))


async def rewards(task, **settings):
    """Of the reference solution, and of doing nothing."""
    episodes = [await run_episode(task, policy, settings=EnvSettings(**settings)) for policy in (Oracle(), Script())]
    assert all(episode.grade for episode in episodes), episodes
    return [episode.grade.reward for episode in episodes]


async def test_test_sh_decides_even_beside_test_final_state():
    task = make_task(more={"tests/test.sh": script("[ -f /tmp/other ]")}, solution="touch /tmp/other")
    assert await rewards(task) == [1, 0]


async def test_every_env_table_is_filled_in_and_reads_only_allowed_variables(monkeypatch):
    monkeypatch.setenv("SHARED", "from host")
    monkeypatch.setenv("PRIVATE", "secret")
    toml = """
        environment.env = {A = "${PRIVATE:-a}", B = "x${SHARED}"}
        solution.env = {C = "${SHARED}"}
        verifier.env = {D = "${UNSET:-d}"}
    """
    task = harbor_task(
        """[ "$(cat /tmp/done) $D" = 'a x${SHARED} from host d' ]""", solution="echo $A $B $C > /tmp/done", toml=toml
    )
    assert await rewards(task, sandbox={"allow_env": ["SHARED"]}) == [1, 0]
    refused = (await run_episode(task, Oracle())).outcome
    assert refused.cause == "refused" and "--allow-env SHARED" in refused.error


async def test_the_agent_starts_once_the_health_check_passes():
    setup = """ENTRYPOINT ["sh", "-c", "(sleep 0.5; touch /tmp/up) & exec \\"$@\\"", "-"]"""
    toml = "[environment.healthcheck]\ncommand = 'test -f /tmp/up'\ninterval_sec = 1\nretries = {}"
    assert seen(await play(harbor_task(setup=setup, toml=toml.format(20)), "ls /tmp/up")).startswith("/tmp/up")
    never = await play(harbor_task(toml=toml.format(1)))
    assert never.outcome.cause == "cannot build" and not never.outcome.retry


async def test_cmd_is_not_started_and_user_is_the_agent():
    task = harbor_task(setup='RUN useradd -m guest\nUSER guest\nCMD ["touch", "/tmp/done"]')
    episode = await play(task, "whoami; touch /logs/agent/note")
    assert seen(episode) == "guest\n[exit code 0]" and not episode.passed


async def test_the_environment_folder_reaches_a_ready_image():
    task = harbor_task(
        "[ -f /srv/job/copy ]",
        {"environment/Dockerfile": None, "environment/data/word": "hi"},
        toml="[environment]\ndocker_image = 'drillyard/base'\nworkdir = '/srv/job'",
        solution="cp data/word copy",
    )
    assert await rewards(task) == [1, 0]


@pytest.mark.parametrize("own_image", [False, True])
async def test_a_separate_verifier_sees_only_the_artifacts(own_image):
    toml = """
        artifacts = ["/srv/out.txt", {source = "/srv/more", exclude = ["*.tmp"]}]
        verifier = {environment_mode = "separate", collect = [{command = "cp /tmp/state /logs/artifacts/"}]}
    """
    wanted = "ls /srv/out.txt /srv/more/a /logs/artifacts/state >&2 && ! ls /tmp/state && ! ls /srv/more/b.tmp"
    more = {"tests/Dockerfile": "FROM drillyard/base\nCOPY test.sh /tests/\nRUN touch /own"} if own_image else {}
    task = harbor_task(
        f"{wanted} && [ {'' if own_image else '!'} -f /own ]",
        more,
        toml=toml,
        solution="mkdir -p /srv/more; touch /srv/out.txt /srv/more/{a,b.tmp} /tmp/state",
    )
    assert await rewards(task) == [1, 0]


def steps_task(toml="", first=""):
    files = {"instruction.md": None, "solution/solve.sh": None, "tests/test.sh": None}
    for name in ("a", "b"):
        files |= {
            f"steps/{name}/instruction.md": f"<!-- a canary -->\n\nCreate /tmp/{name}.",
            f"steps/{name}/tests/test.sh": script(f"[ -f /tmp/{name} ]"),
            f"steps/{name}/solution/solve.sh": f"touch /tmp/{name}",
        }
    files["steps/b/workdir/setup.sh"] = "touch /tmp/set-up"
    toml = f"{toml}\n[[steps]]\nname = 'a'\n{first}\n[[steps]]\nname = 'b'"
    return make_task(tests=None, toml=toml, more=files)


async def test_each_step_is_a_new_conversation_in_the_same_sandbox():
    assert await rewards(steps_task()) == [1, 0]
    done, look = "<action>done</action>", "<command>ls /tmp</command>"
    episode = await run_episode(steps_task(), Script("<command>touch /tmp/a</command>", done, look))
    prompt = prompt_of(episode.opening, None, episode.turns[:2])
    assert [message.role for message in prompt] == ["system", "user"] and prompt[1].text == "Create /tmp/b."
    assert seen(episode, 2).split()[:2] == ["a", "set-up"]
    assert (episode.grade.reward, episode.passed) == (0.5, False)


@pytest.mark.parametrize(
    ("toml", "first", "reward"),
    [("", "", 0.5), ("multi_step_reward_strategy = 'final'", "", 1), ("", "min_reward = 1", 0)],
)
async def test_steps_combine_as_in_harbor(toml, first, reward):
    assert (await play(steps_task(toml, first), "touch /tmp/b")).grade.reward == reward


async def test_a_step_that_runs_out_of_time_or_turns_gives_way_to_the_next():
    task = steps_task(first="agent.timeout_sec = 0.3")
    assert (await play(task, "sleep 60", "touch /tmp/b")).grade.reward == 0.5
    assert (await play(steps_task(), "touch /tmp/a", "touch /tmp/b", limits={"max_turns": 1})).passed


async def test_a_tasks_own_time_holds_unless_the_user_gives_one():
    task = harbor_task(toml="agent.timeout_sec = 0.3")
    assert (await play(task, "sleep 60")).stop == "timeout"
    assert (await play(task, "sleep 0.6", limits={"episode_timeout_s": 300})).stop == "done"
    short = await play(harbor_task(toml="agent.timeout_sec = 900"), limits={"episode_timeout_s": 300})
    assert any("less time" in note for note in short.grade.info["notes"])


def test_whether_a_limit_was_given_survives_json():
    for limits in (Limits(), Limits(episode_timeout_s=300)):
        for options in ({}, {"exclude_defaults": True}):
            again = Limits.model_validate_json(limits.model_dump_json(**options))
            assert again.episode_timeout_s == 300
            assert again.is_given("episode_timeout_s") == limits.is_given("episode_timeout_s")


@pytest.mark.parametrize(
    ("toml", "sandbox", "named"),
    [
        ("environment.gpus = 1", {}, "environment.gpus"),
        ("environment.os = 'Windows'", {}, "environment.os"),
        ("environment.mcp_servers = [{name = 'a', url = 'http://a'}]", {}, "mcp_servers"),
        ("environment.memory = '64G'", {}, "sandbox.max_memory_mb=65536"),
        ("environment.memory_mb = 1048577", {}, "sandbox.max_memory_mb=1048577."),
        ("environment.storage_mb = 10240", {"max_disk_mb": 100}, "sandbox.max_disk_mb=10240"),
        ("environment.cpus = 4", {"max_cpus": 2}, "sandbox.max_cpus=4"),
        ("agent.timeout_sec = 100", {"max_time_s": 10}, "sandbox.max_time_s=100"),
        ("environment.network_mode = 'allowlist'", {"network": True}, "allowed_hosts"),
    ],
)
async def test_what_cannot_be_given_is_refused_by_name(toml, sandbox, named):
    outcome = (await play(harbor_task(toml=toml), sandbox=sandbox)).outcome
    assert isinstance(outcome, Fault) and outcome.cause == "refused" and named in outcome.error


async def test_the_network_needs_both_the_task_and_the_user():
    mine, look = os.readlink("/proc/self/ns/net"), "readlink /proc/self/ns/net"
    offline = await play(harbor_task(), look)
    assert mine not in seen(offline) and "--network" in offline.grade.info["notes"][0]
    assert mine in seen(await play(harbor_task(), look, sandbox={"network": True}))
    declined = await play(harbor_task(toml="environment.allow_internet = false"), look, sandbox={"network": True})
    assert mine not in seen(declined) and "notes" not in declined.grade.info


def test_a_key_that_harbor_does_not_know_gets_a_warning(tmp_path, caplog):
    write_task(tmp_path / "t", toml="metadata.mine = 1\nverifier.timeout = 5\nenvironment.memory = '1G'")
    with caplog.at_level(logging.WARNING):
        assert load_tasks(tmp_path).tasks
    assert [record.getMessage().split("'")[1] for record in caplog.records] == ["verifier.timeout"]


@given(st.text('ab=."[]{},1\n #', max_size=40))
def test_any_text_is_a_config_or_a_task_error(text):
    try:
        assert parse_config(text.encode()).verifier.timeout_sec == 600
    except TaskError as error:
        assert "task.toml" in str(error)


@pytest.mark.parametrize("text", ["a." * 10_000 + "b = 1", "[" + "'a'." * 10_000 + "b]", "#" * (2 << 20)])
def test_a_huge_config_is_refused(text):
    with pytest.raises(TaskError, match=r"64 parts|larger than"):
        parse_config(text.encode())


def test_a_canary_is_hidden_from_the_agent_and_named_before_training(caplog):
    task = make_task(more={"instruction.md": "# CANARY 1\n<!-- canary 2 -->\n\nMend the canary.\n# canary 3"})
    assert Spec.from_task(task).instruction == "Mend the canary.\n# canary 3"
    warn_of_benchmarks([make_task("plain"), task])
    assert "1 training tasks, such as task, carry a canary" in caplog.text


async def test_the_build_context_arrives_as_it_lies(tmp_path):
    folder = write_task(tmp_path / "t", setup="COPY . /srv/", more={"environment/run.sh": "#!/bin/sh\r\n"})
    context = folder / "environment"
    (context / "run.sh").chmod(0o750)
    (context / "empty").mkdir()
    (context / ".DS_Store").touch()
    (context / "link").symlink_to(tmp_path / "secret")
    (tmp_path / "secret").write_text("secret")
    [task] = load_tasks(folder).tasks
    shown = seen(await play(task, "cd /srv; stat -c '%a %s' run.sh; ls -dF empty link .DS_Store; cat link"))
    assert shown.startswith("750 11\n.DS_Store\nempty/\nlink@\ncat: link: No such file")
    assert "environment/run.sh has CRLF" in next(iter(WORLD.warnings(task)))


def test_harborignore_leaves_files_out_of_the_tests(tmp_path):
    more = {
        "tests/.harborignore": "*.bin\n!keep.bin\n",
        "tests/a/x.bin": "",
        "tests/keep.bin": "",
        "environment/y.bin": "",
    }
    [task] = load_tasks(write_task(tmp_path / "t", more=more)).tasks
    assert [name for name in task.spec["files"] if name.endswith(".bin")] == ["environment/y.bin", "tests/keep.bin"]


async def test_large_files_stay_on_disk_until_they_are_needed(tmp_path):
    for name in "ab":
        write_task(tmp_path / name / "t", setup="COPY big /srv/")
        with (tmp_path / name / "t/environment/big").open("wb") as file:
            file.truncate(16 << 20)
    tracemalloc.start()
    [one], [other] = load_tasks(tmp_path / "a").tasks, load_tasks(tmp_path / "b").tasks
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20 and one.digest == other.digest
    assert seen(await play(one, "stat -c %s /srv/big")).startswith(str(16 << 20))
    whole = packed(other)
    (tmp_path / "b/t/environment/big").write_text("changed")
    assert whole.folder is None and Spec.from_task(whole).files["environment/big"].size == 16 << 20
    with pytest.raises(TaskError, match="has changed since"):
        Spec.from_task(other).files["environment/big"].open()


def test_a_pipe_in_a_task_is_refused(tmp_path):
    os.mknod(write_task(tmp_path / "t") / "environment/pipe", stat.S_IFIFO)
    assert "not a regular file" in load_tasks(tmp_path / "t").unreadable[0].reason


async def test_a_reference_that_needs_the_network_is_told_apart():
    task = harbor_task(solution="curl -sS http://packages.invalid && touch /tmp/done")
    assert (await check_task(task, EnvSettings())).cause == "needs the network"


def test_check_counts_the_causes_and_lists_the_usable_tasks(tmp_path):
    write_task(tmp_path / "set/good")
    write_task(tmp_path / "set/unbuilt", setup="RUN false")
    write_task(tmp_path / "set/wrong", solution="true")
    write_task(tmp_path / "set/free", setup="RUN touch /tmp/done")
    usable = tmp_path / "usable.jsonl"
    report = cli("check", tmp_path / "set", "--repeats", 1, "--usable", usable, "--json", code=1).json
    assert report["causes"] == {"cannot build": 1, "reference fails": 1, "passes untouched": 1}
    assert [task.id for task in load_tasks(tmp_path / "set", split=str(usable)).tasks] == ["good"]


@pytest.mark.parametrize("more", [{}, {"environment/docker-compose.yaml": "services: {main: {tty: true}}"}])
async def test_a_working_folder_that_the_image_lacks_is_made(more):
    task = harbor_task("[ -f /new/job/out ]", more, toml="environment.workdir = '/new/job'", solution="touch out")
    assert await rewards(task) == [1, 0]


async def test_compose_reads_its_env_files_and_the_task_has_the_last_word():
    more = {
        "environment/docker-compose.yaml": "services: {main: {env_file: more.env, environment: ['A=$ONE $TWO']}}",
        "environment/.env": "ONE=1\r\nTWO=lost\r\n",
        "environment/more.env": "B=${ONE}b\nC='$ONE'",
    }
    task = harbor_task(more=more, toml="environment.env.TWO = '2'")
    assert seen(await play(task, "echo $A $B $C")).startswith("1 2 1b $ONE\n")


async def test_an_agent_that_breaks_tar_is_graded_and_an_image_without_it_is_not():
    toml, hand_in = "verifier.environment_mode = 'separate'", "touch /logs/artifacts/a"
    grade = (await play(harbor_task("[ -f /logs/artifacts/a ]", toml=toml), f"{hand_in}; rm /bin/tar")).grade
    assert grade.reward == 0 and "broke `tar`" in grade.evidence
    outcome = (await play(harbor_task(toml=toml, setup="RUN rm /bin/tar"), hand_in)).outcome
    assert outcome.cause == "grader cannot run" and "`tar`" in outcome.error


async def test_a_service_that_does_not_exist_is_found_before_the_agent_starts():
    episode = await play(harbor_task(toml="verifier.collect = [{command = 'true', service = 'db'}]"), "true")
    assert "'db'" in episode.outcome.error and not episode.turns


async def test_a_step_does_not_inherit_the_artifacts_of_the_one_before():
    hand_in, look = "<command>touch /logs/artifacts/old</command>", "<command>ls /logs/artifacts</command>"
    episode = await run_episode(steps_task(), Script(hand_in, "<action>done</action>", look))
    assert seen(episode, 2) == "[exit code 0]"


@pytest.mark.parametrize(
    "solution",
    [
        "#!/bin/bash\ncat > /tmp/done <<EOF\na\nb",
        "#!/bin/bash\nshopt -s extglob\ncase a in !(b)) printf 'a\\nb\\n' > /tmp/done; esac",
        "#!/bin/sh\necho 'a\\nb' > /tmp/done",
    ],
    ids=["open heredoc", "extglob", "dash"],
)
async def test_a_reference_means_what_it_means_as_a_file(solution):
    task = harbor_task("grep -qx b /tmp/done", {"solution/solve.sh": solution})
    assert (await run_episode(task, Oracle())).passed


async def test_the_helpers_of_a_reference_run_without_their_executable_bit():
    task = make_task(solution="/solution/helper", more={"solution/helper": "#!/bin/sh\necho helped"})
    assert seen(await run_episode(task, Oracle())).startswith("helped")


async def test_an_empty_folder_of_the_tests_is_kept_and_a_stray_task_yaml_is_not_read(tmp_path):
    write_task(tmp_path / "t", **parts("[ -d /tests/out ]", {"task.toml": None, "task.yaml": "notes: mine"}))
    (tmp_path / "t/tests/out").mkdir()
    assert (await play(load_tasks(tmp_path).tasks[0])).passed


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ("steps = [{name = 'a'}, {name = 'A'}]", "several steps are named 'a'"),
        ("verifier.env = {'A=B' = 'c'}", "verifier.env: 'A=B' cannot be set"),
        ('environment.env = {A = "\\u0000"}', "environment.env: 'A' cannot be set"),
    ],
)
def test_settings_that_cannot_work_are_named(toml, said):
    with pytest.raises(TaskError, match=said):
        parse_config(toml.encode())


def test_what_harbor_drops_in_silence_is_warned_of():
    task = harbor_task(more={"environment/compose.yml": "services: {}"}, toml="environment.memory = 4096")
    first, second = WORLD.warnings(task)
    assert "environment.memory" in first and "compose.yml starts no services" in second


@pytest.mark.parametrize(
    ("command", "passes"),
    [
        ("rm out/stale; echo right > out/answer", True),
        ("echo right > out/answer", False),
        ("rm out/stale; echo right > out/draft; ln -s draft out/answer", True),
        ("rm -r out; mkdir real; echo right > real/answer; ln -s real out", True),
        ("rm out/stale; ln -s /tests/answer out/answer", False),
        ("rm out/stale; ln -s . out/a; ln -s a/a/../../tests/answer out/answer", False),
        ("rm -r out; touch out", False),
    ],
)
async def test_an_artifact_replaces_the_verifiers_folder_and_links_only_within_itself(command, passes):
    task = harbor_task(
        "cmp /srv/out/answer /tests/answer >&2 && [ ! -e /srv/out/stale ] && touch /srv/out/report",
        {"tests/answer": "right\n"},
        setup="WORKDIR /srv\nRUN mkdir out && touch out/stale",
        toml="artifacts = ['/srv/out']\nverifier = {environment_mode = 'separate', user = 'nobody'}",
    )
    assert (await play(task, command)).grade.passed == passes


async def test_a_zero_from_a_verifier_that_ran_out_of_time_is_noted():
    grade = (await play(harbor_task("sleep 60", toml="verifier.timeout_sec = 0.3"))).grade
    assert grade.reward == 0 and any("ran out of its time" in note for note in grade.info["notes"])
