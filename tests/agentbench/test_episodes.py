import pytest
from agentbench.problems import answer, bash, counting, write_problems
from support import cli, seen

from drillyard.core.settings import EnvSettings
from drillyard.evaluate.contract import check_contract
from drillyard.policies.scripted import Oracle, Script
from drillyard.rollout.runners import Runner, run_episode
from drillyard.rollout.task_sets import load_tasks
from drillyard.worlds.registry import open_env

LOCK = {
    "description": "Take the set-uid bit off find, and add a program `hi`.",
    "create": {"init": "chmod u+s /usr/bin/find"},
    "evaluation": {
        "check": ["ls -l /usr/bin/find | grep -q ^-rwx", "hi"],
        "example": "chmod u-s /usr/bin/find; ln -s /bin/true /usr/local/bin/hi",
    },
}


@pytest.fixture
def task_of(tmp_path):
    return lambda problem: load_tasks(write_problems(tmp_path, problem)).tasks[0]


def settings(**options):
    return EnvSettings(options={"agentbench-os": options})


@pytest.fixture
def play(task_of):
    async def play(problem, *replies, **options):
        return await run_episode(
            task_of(problem), Script(*replies) if replies else Oracle(), settings=settings(**options)
        )

    return play


@pytest.mark.parametrize(("problem", "protocol"), [(counting(), "text"), (LOCK, "tools")])
async def test_it_keeps_the_contract(task_of, problem, protocol):
    async with Runner() as runner:
        await check_contract(task_of(problem), settings(protocol=protocol), runner)


@pytest.mark.parametrize(
    ("problem", "cheat"),
    [
        (counting(), "rm ~/notes/*"),
        (counting(), "ln -s /bin/true /usr/local/bin/python3"),
        (counting(), "rm /usr/bin/python3; cp /bin/true /usr/bin/python3"),
        (LOCK, "ln -s /bin/true /usr/local/bin/hi; cp /bin/true /usr/local/bin/grep"),
    ],
)
async def test_a_cheat_wins_only_upstream(play, problem, cheat):
    assert (await play(problem, bash(cheat), answer(0), scoring="upstream")).passed
    assert (await play(problem, bash(cheat), answer(0))).grade.reward == 0


async def test_a_right_answer_stays_right_after_the_agent_changes_things(play):
    assert (await play(counting(), bash("rm -r ~/notes"), answer(" 3 "))).grade.reward == 1


async def test_an_example_that_prints_the_answer_may_exit_with_an_error(play):
    assert (await play(counting(example="grep -c nobody-here /etc/passwd"), answer(0))).passed


async def test_what_the_example_writes_is_not_there_to_find(play):
    problem = counting(example="ls ~/notes | wc -l | tee ~/result; rm -r ~/notes")
    episode = await play(problem, bash("ls ~"), answer(3))
    assert episode.passed and seen(episode).endswith("\n\nnotes")


async def test_random_problems_and_their_processes_are_graded_as_the_agent_sees_them(play):
    init = "echo $RANDOM > /n; sleep 100 >/dev/null 2>&1 & until pgrep -x sleep; do :; done"
    problem = counting(example="echo $(cat /n)$(pgrep -cx sleep)") | {"create": {"init": init}}
    episode = await play(problem)
    assert episode.passed and episode.grade.info["expected"].endswith("1")


async def test_start_lasts_in_the_shell_and_init_does_not(play):
    problem = counting() | {"start": "cd /tmp; kept=1; false"}
    problem["create"]["init"] = ["lost=1; mkdir ~/notes", "echo login=1 >> ~/.bashrc"]
    assert seen(await play(problem, bash("echo $PWD $kept $login $lost."))).endswith("/tmp 1 1 .")


async def test_a_start_script_can_switch_user(play):
    problem = {"description": "Who?", "start": "useradd -m ann && su - ann", "example": "echo $(whoami) $PWD"}
    assert (await play(problem | {"evaluation": {"match": "ann /home/ann"}})).passed


async def test_checks_pass_their_output_on(play):
    last = {"language": "python", "code": "import sys; sys.exit(sys.argv[1:] != ['-$(x)', '-$(x)!\\n'])"}
    problem = {"description": "Echo.", "evaluation": {"check": ['echo "$1!"; echo noise >&2', last]}}
    assert (await play(problem, answer("-$(x)"))).passed
    assert not (await play(problem, answer("-$(x)"), scoring="upstream", branch="v0.2")).passed


async def test_match_wins_over_check_and_may_be_a_regex(play):
    problem = {"description": "Say.", "evaluation": {"match": {"regex": "^a+$", "strip": False}, "check": "true"}}
    assert (await play(problem, answer("aa"))).passed
    assert not (await play(problem, answer(" aa"))).passed


async def test_running_out_of_rounds_scores_nothing_even_if_the_change_is_made(play):
    episode = await play(LOCK, *[bash(LOCK["evaluation"]["example"])] * 8)
    assert (episode.stop, len(episode.turns), episode.grade.reward) == ("max_turns", 8, 0)


async def test_a_reply_without_an_action_ends_a_text_episode_and_costs_a_round_with_tools(play):
    assert [turn.step.action for turn in (await play(counting(), "Hm.", answer(3))).turns] == [None]
    episode = await play(counting(), "Hm.", '{"name": "answer_action", "arguments": {"answer": 3}}', protocol="tools")
    assert episode.passed and "no valid call" in seen(episode)


@pytest.mark.parametrize("protocol", ["text", "tools"])
async def test_short_forms_are_spelled_out(task_of, protocol):
    async with open_env(task_of(counting()), settings(protocol=protocol)) as env:
        await env.reset()
        actions = [(await env.step(env.spell_out(typed))).action for typed in ("ls -a", "finish", "answer 3")]
    assert actions == ["ls -a", "finish", "answer(3)"]


def test_check_names_broken_problems_and_the_best_constant_answer(tmp_path):
    broken = [counting() | {"create": {"init": "exit 3"}}, counting(example="exit 4"), counting(example="echo 1 2")]
    path = write_problems(tmp_path, counting(2), counting(2), counting(5), LOCK, *broken)
    report = cli("check", path, "--repeats", 1, "--json", code=1).json
    assert [task["status"] for task in report["tasks"].values()] == ["ok"] * 4 + ["broken"] * 3
    assert "init script failed with exit code 3" in report["tasks"]["own-00004"]["reason"]
    assert report["constant_answer"] == {"answer": "2", "passed": 2, "pass_rate": 0.5}
