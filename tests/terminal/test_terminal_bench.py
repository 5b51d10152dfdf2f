"""Folders in the layout of Terminal-Bench 1."""

import pytest
from support import play, seen

from drillyard.policies.scripted import Oracle, Script
from drillyard.rollout.runners import run_episode
from drillyard.rollout.task_sets import load_tasks
from drillyard.worlds.terminal.files import text_files, write_files
from drillyard.worlds.terminal.world import WORLD

COMPOSE = """
services:
  box:
    build: {dockerfile: Dockerfile}
    image: ${T_BENCH_TASK_DOCKER_CLIENT_IMAGE_NAME}
    container_name: ${T_BENCH_TASK_DOCKER_CLIENT_CONTAINER_NAME}
    command: [sleep, infinity]
    volumes: ["${T_BENCH_TASK_LOGS_PATH}:${T_BENCH_CONTAINER_LOGS_PATH}"]
"""
SHELF = """
    depends_on: {shelf: {condition: service_healthy}}
  shelf:
    build: shelf
    healthcheck: {test: curl -fs localhost:8000, interval: 1s, retries: 30}
"""
FILES = {
    "task.yaml": "# canary GUID 1\ninstruction: |-\n  Write the word to /app/word.\ndifficulty: easy\n",
    "Dockerfile": "FROM drillyard/base\nWORKDIR /app\nRUN echo 'export GREETING=hello' >> /root/.bashrc\n",
    "docker-compose.yaml": COMPOSE,
    "run-tests.sh": "python3 -m pytest $TEST_DIR/test_outputs.py -rA",
    "tests/test_outputs.py": "def test_word(): assert open('word').read() == 'hello\\n'",
    "solution.sh": "echo $GREETING > word",
}


def load(folder, **changes):
    texts = {name: text for name, text in (FILES | changes).items() if text is not None}
    write_files(folder / "t", text_files(texts))
    found = load_tasks(folder)
    return (found.tasks or found.unreadable)[0]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"solution.sh": None, "solution.yaml": "- command: cd /tmp\n- {command: echo hello > /app/word, block: true}"},
        {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in FILES.items()},
        {
            "docker-compose.yaml": COMPOSE.rstrip() + SHELF,
            "shelf/Dockerfile": "FROM drillyard/base\nRUN echo hello > /word\nCMD python3 -m http.server -d /",
            "solution.sh": "[ -f /word ] || curl -s shelf:8000/word > word",
        },
    ],
    ids=["script", "commands", "saved on Windows", "two services"],
)
async def test_the_reference_passes_and_doing_nothing_fails(tmp_path, changes):
    task = load(tmp_path, **changes)
    assert task.labels == {"difficulty": "easy"} and WORLD.is_benchmark(task)
    solved, idle = await run_episode(task, Oracle()), await run_episode(task, Script())
    assert solved.passed, solved.outcome
    assert idle.grade.reward == 0 and idle.opening[-1].text == "Write the word to /app/word."


async def assert_solved(task):
    episode = await run_episode(task, Oracle())
    assert episode.passed, (episode.outcome, episode.turns)


async def test_keys_reach_a_running_program(tmp_path):
    keys = r"""
    - {command: python3 -q}
    - {command: "print('hello', file=open('word', 'w'), end='\\n')"}
    - {command: exit()}
    - {command: 'touch /tmp/waited', block: true}
    - {command: echo wrong > word, append_enter: false}
    - {command: C-u, append_enter: false}
    - {command: Enter, append_enter: false}
    """
    await assert_solved(load(tmp_path, **{"solution.sh": None, "solution.yaml": keys}))


@pytest.mark.parametrize("block", [True, False])
async def test_typed_commands_change_the_shell_that_the_tests_share(tmp_path, block):
    changes = {
        "task.yaml": "instruction: Export WORD.\nrun_tests_in_same_shell: true",
        "tests/test_outputs.py": "import os\ndef test_it(): assert (os.getcwd(), os.getenv('WORD')) == ('/tmp', 'hi')",
        "solution.sh": None,
        "solution.yaml": f"- {{command: cd /tmp; export WORD=hi, block: {block}}}",
    }
    await assert_solved(load(tmp_path, **changes))


async def test_the_shell_starts_as_a_login_leaves_it_and_the_reference_lies_in_oracle(tmp_path):
    login = "RUN echo 'export GREETING=hello' > /etc/profile.d/a.sh && echo 'cd /srv' >> /root/.bashrc"
    changes = {
        "Dockerfile": None,
        "box/Dockerfile": f"FROM drillyard/base\n{login}",
        "docker-compose.yaml": COMPOSE.replace("{dockerfile: Dockerfile}", "box"),
        "solution.sh": "[ -f /oracle/solution.sh ] && [ $PWD = /srv ] && echo $GREETING > word",
    }
    await assert_solved(load(tmp_path, **changes))


async def test_a_ceiling_on_time_counts_only_what_the_task_asks_for(tmp_path):
    assert (await play(load(tmp_path), "echo hello > word", sandbox={"max_time_s": 400})).passed


async def test_the_tests_and_the_solution_are_not_in_the_sandbox(tmp_path):
    assert seen(await play(load(tmp_path), "ls -A /app /tests /solution /oracle 2>/dev/null")) == "/app:\n[exit code 2]"


async def test_tests_in_the_same_shell_see_its_folder_and_variables(tmp_path):
    tests = "import os\ndef test_shell(): assert (os.getcwd(), os.environ.get('WORD')) == ('/tmp', 'hi')"
    for same in (True, False):
        about = f"instruction: Export WORD.\nrun_tests_in_same_shell: {same}"
        task = load(tmp_path, **{"task.yaml": about, "tests/test_outputs.py": tests})
        assert (await play(task, "cd /tmp; export WORD=hi")).grade.passed == same


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"task.yaml": "instruction: ["}, "task.yaml is not valid YAML"),
        ({"task.yaml": "difficulty: easy"}, "task.yaml, key instruction"),
        ({"task.yaml": "instruction: ' '"}, "task.yaml has an empty instruction"),
        ({"solution.sh": None, "solution.yaml": "- comand: ls"}, "solution.yaml, key 0.command"),
        ({"task.yaml": ""}, "task.yaml: Input should be a table of keys. Correct it."),
        ({"run-tests.sh": None}, "run-tests.sh is missing"),
    ],
)
def test_a_malformed_folder_is_named(tmp_path, changes, reason):
    assert reason in load(tmp_path, **changes).reason
