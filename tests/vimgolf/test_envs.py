import asyncio
import os
import signal
import subprocess

import pytest
from support import check_task, seen

from drillyard.core.errors import UsageError
from drillyard.core.settings import EnvSettings, SandboxSettings
from drillyard.evaluate.report import Score, summarise
from drillyard.policies.scripted import Script
from drillyard.rollout.runners import run_episode
from drillyard.sandbox.user_ids import id_map
from drillyard.train.figures import Figures, describe, evaluation_line
from drillyard.worlds.vimgolf import typists
from drillyard.worlds.vimgolf.challenge import GYM, MULTI_TURN, SINGLE_TURN, Challenge

ENVS = (SINGLE_TURN, MULTI_TURN, GYM)
PAGER = ":for i in range(99)|echo i|endfor<CR>"


def golf(env=SINGLE_TURN, input="one\ntwo\n", target="two\n", **more):
    return Challenge(input=input, target=target, **more).to_task("golf", env, {})


async def play(task, *replies, **options):
    if task.env == GYM:
        replies = [reply if reply.startswith("!") else f"<termexec>{reply}</termexec>" for reply in replies]
    settings = EnvSettings(limits={"max_turns": len(replies)}, options={task.env: options})
    episode = await run_episode(task, Script(*replies), settings=settings)
    assert episode.grade, episode.outcome
    assert episode.grade.reward == pytest.approx(sum(turn.step.reward for turn in episode.turns))
    return episode


def infos(episode, key="score"):
    return [turn.step.info[key] for turn in episode.turns]


@pytest.mark.parametrize("env", ENVS)
@pytest.mark.parametrize(
    ("before", "after", "keys", "type"),
    [
        ("one\r\ntwo", "two\r\n", "ddZZ", "txt"),
        ("b\n", "Abc\nbx\n", "ax<Esc>OAbc<Esc>:w<CR>", "txt"),
        ("naïve 日本\n", "naïve 語é\n", "$hC語<0xc3><0xa9><Esc>ZZ", "txt"),
        ("ab cd\nef\n", "ab d!\ne\n", "<C-Right><Del>A!?<BS><Down><End><C-H><Esc>ZZ", "txt"),
        ("def f\nend\n", "def f\n\tx\nend\n", "ox<Esc>ZZ", "rb"),
        ("# vim: set et sw=3:\n", "   # vim: set et sw=3:\n", ">>ZZ", "txt"),
        ("a\n", "b\n", "q:is/a/b<CR><F1>:q<CR>ZZ", "txt"),
        ("a\n", "xa\n", "ix<C-C><C-Z><C-S>ZZ", "txt"),
        ("a\nb\n", "b\n", f"{PAGER}jjxxdqddZZ", "txt"),
        ("a\nb\n", "b\n", "dd:confirm q<CR>cZZ", "txt"),
        ("x\n" * 40, "x\n" * 39 + "y\n", "LL20jry<CR>ZZ", "txt"),
    ],
)
async def test_keys_do_what_they_do_for_a_player(env, before, after, keys, type):
    verdict = await check_task(golf(env, before, after, solution=keys, type=type), EnvSettings())
    assert verdict.status == "ok", verdict


@pytest.mark.parametrize("keys", ["", "ZZ", "dd", "dd:q!<CR>", "dd:w|cq<CR>", "ddiZZ", f"dd{PAGER}ZZ", "dd:w x|q!<CR>"])
async def test_only_a_saved_target_passes(keys):
    episode = await play(golf(), keys)
    assert (episode.passed, episode.grade.reward, infos(episode)) == (False, 0, [0])


async def test_an_unsaved_buffer_can_be_accepted_and_pays_for_the_save():
    for env in ENVS:
        assert (await play(golf(env), "dd", accept_unsaved=True)).grade.info["keystrokes"] == 4


@pytest.mark.parametrize("keys", ["qqyyp@qq@qZZ", ":while 1|endwhile<CR>ZZ", ":sleep 99<CR>ZZ"])
async def test_a_runaway_is_stopped_and_fails(keys):
    episode = await play(golf(), f"dd:w<CR>{keys}", key_limit_s=0.3)
    assert not episode.passed and "ran too long" in episode.grade.evidence


async def test_the_keys_of_one_reply_have_a_deadline():
    settings = EnvSettings(sandbox=SandboxSettings(command_timeout_s=0.3))
    episode = await run_episode(golf(), Script(":sleep 1<CR>" * 99 + "ddZZ"), settings=settings)
    assert not episode.passed and "ran too long" in episode.grade.evidence


async def test_time_in_which_vim_could_not_run_is_not_counted():
    settings = EnvSettings(sandbox=SandboxSettings(command_timeout_s=1.5))
    task, find = golf(type=f"t{os.getpid()}"), ["pgrep", "-f", f"^vim .* in.t{os.getpid()}$"]
    episode = asyncio.create_task(run_episode(task, Script(":sleep 800m<CR>ddZZ"), settings=settings))
    while not (vim := subprocess.run(find, capture_output=True, check=False).stdout.strip()) and not episode.done():
        await asyncio.sleep(0.02)
    both = [int(subprocess.check_output(["ps", "-o", "ppid=", "-p", vim])), int(vim)]
    await asyncio.sleep(0.3)
    for pid in both:  # as a scheduler suspends a job
        os.kill(pid, signal.SIGSTOP)
    await asyncio.sleep(1.6)
    for pid in reversed(both):
        os.kill(pid, signal.SIGCONT)
    assert (await episode).passed


@pytest.mark.parametrize("keys", [":%!tail -1<CR>", ":!sed -i 1d %<CR><CR>:e!<CR>", ":%d|r !echo two<CR>ggdd", "Vj!tail -1<CR>", ":%d|r out.txt|1d<CR>", "Vjc<C-R>=trim(system('echo two'))<CR><Esc>"])  # fmt: skip
async def test_outside_programs_and_files_do_not_help(keys):
    assert not (await play(golf(), f"{keys}<Esc>ZZ")).passed


async def test_vim_sees_only_the_input():
    look = r":call setline(1, readdir('.') + readfile('.buffer') + readfile('/proc/self/environ'))\r"
    screen = infos(await play(golf(GYM, target="secret\n"), look), "screen")[0]
    assert "in.txt" in screen and "TERM=xterm" in screen and "secret" not in screen


@pytest.mark.parametrize("place", ["note", "/tmp/note", "/var/tmp/note", "/dev/shm/note", "/run/lock/note", "/etc/x"])
async def test_one_attempt_leaves_nothing_for_the_next(place):
    episode = await play(golf(MULTI_TURN), f"dd:w! {place}<CR>", f":%d|r {place}|1d<CR>ZZ")
    assert not episode.passed


async def test_vim_can_write_to_one_folder_only():
    paths = "flatten(map(['/*', '/*/*', '/var/*/*'], 'glob(v:val, 0, 1)'))"
    keys = f":call setline(1, filter({paths}, {{_, p -> p !~ '^/proc' && filewritable(p) == 2}}))<CR>ZZ"
    episode = await play(golf(input="", target="/tmp/golf\n"), keys, key_limit_s=30)
    assert episode.passed == id_map().several_users, episode.grade.evidence  # with one id, no sandbox is used twice


async def test_a_vim_that_is_killed_with_files_open_does_not_spoil_the_next():
    assert not (await play(golf(), ":exe 'w' tempname()<CR>")).passed
    assert (await play(golf(), "ddZZ")).passed


async def test_episodes_side_by_side_keep_their_own_vim():
    episodes = await asyncio.gather(*(play(golf(target=f"{n}\n"), f"cG{n}<Esc>ZZ") for n in range(8)))
    assert all(episode.passed for episode in episodes)


async def test_running_out_of_time_mid_step_is_graded():
    settings = EnvSettings(limits={"episode_timeout_s": 0.3})
    for env, reply in ((SINGLE_TURN, ":sleep 9<CR>"), (GYM, r"<termexec>:sleep 9\r</termexec>")):
        episode = await run_episode(golf(env), Script(reply), settings=settings)
        assert (episode.stop, episode.grade.reward) == ("timeout", 0)
    assert (await play(golf(), "ddZZ")).passed


async def test_each_attempt_starts_afresh_and_gets_a_score_and_a_diff():
    episode = await play(golf(MULTI_TURN, "aaaa\n", "bbbb\n"), "3rbZZ", "", "rb", "4rb", "4rbZZ")
    assert infos(episode) == [9 / 16, 0, 1 / 16, 1, 1]
    assert "0.562" in seen(episode) and "-bbbb\n+bbba" in seen(episode)
    assert "no keys" in seen(episode, 1) and "Save and quit" in seen(episode, 3)
    measures = {"keystrokes": 5, "keystrokes_to_par": 1}
    assert episode.grade.reward == 1
    assert episode.grade.info == {"score_sum": 2.625, "keystrokes": 5, "measures": measures}


async def test_the_gym_shows_one_live_vim():
    episode = await play(golf(GYM), "A (日)", "!no block", r"\x1b[D\e", "", "d", "d", r":w\r", ":q\r")
    assert infos(episode) == [0.5, 0, *[0.5] * 5, 1]
    first = episode.turns[0].step.info
    assert (
        first["screen"].split("\n")[:3] == ["  1 one (日)", "  2 two", "~"] and len(first["screen"].split("\n")) == 24
    )
    assert "-- INSERT --" in seen(episode) and first["cursor"] == [1, 13] and "row 1, column 13" in seen(episode)
    assert "exactly one" in seen(episode, 1) and "INSERT" not in seen(episode, 2)
    assert "Edit score: 0.000" in seen(episode, 4) and "Edit score: 1.000" in seen(episode, 5)
    assert "  1 one" in episode.opening[-1].text and episode.grade.info["keystrokes"] == 17


async def test_the_gym_waits_for_slow_keys_and_survives_prompts_and_runaways():
    pager = PAGER.replace("<CR>", r"\r").replace(":", ":1d|")
    steps = r":sleep 200m|s/one/late\r", pager, "q", r":while 1|endwhile\rdd", r':call echoraw("\\e[?4m")\r', r"\eZZ"
    episode = await play(golf(GYM), *steps, key_limit_s=0.6)
    assert "1 late" in seen(episode)
    assert "-- More --" in seen(episode, 1) and "Edit score: 1.000" in seen(episode, 1)
    assert "interrupted" in seen(episode, 3) and episode.passed


async def test_quitting_the_gym_unsolved_ends_it():
    episode = await play(golf(GYM), r"dd:q!\r", "ZZ")
    assert (episode.stop, infos(episode), episode.grade.reward) == ("done", [0.5], 0)


@pytest.mark.parametrize(("env", "stall", "original"), [(MULTI_TURN, "3rbZZ", 3.25), (GYM, "l0", 3)])
async def test_stalling_pays_only_under_the_original_rewards(env, stall, original):
    task, replies = golf(env, "aaaa\n", "bbbb\n"), [*[stall] * 4, "4rbZZ"]
    assert (await play(task, *replies)).grade.reward == 1
    assert (await play(task, *replies[:-1])).grade.reward <= 0.5
    assert (await play(task, *replies, rewards="original")).grade.reward == original


@pytest.mark.parametrize("env", [MULTI_TURN, GYM])
@pytest.mark.parametrize("keys", ["dG", "dGZZ"])
async def test_emptying_the_buffer_earns_nothing(env, keys):
    episode = await play(golf(env, "noise\n" * 30 + "x\n", "x\n"), keys)
    assert infos(episode, "edit_score")[0] > 0.9 and episode.grade.reward == 0


async def test_fewer_keystrokes_earn_a_larger_bonus():
    rewards = [(await play(golf(solution="ddZZ"), keys, keystroke_bonus=0.5)).grade.reward for keys in ("ddZZ", "jkdd:wq<CR>", "ZZ")]  # fmt: skip
    assert rewards == pytest.approx([1.25, 1 + 0.5 / 3, 0])


@pytest.mark.parametrize(("env", "floor"), [(SINGLE_TURN, 0), (MULTI_TURN, 0.5), (GYM, 0.5)])
async def test_the_golf_reward_falls_with_keystrokes_and_stays_above_any_failure(env, floor):
    answers = "ddZZ", "jkddZZ", "j" * 20 + "kddZZ", "xZZ"
    episodes = [await play(golf(env, solution="jkddZZ"), keys, rewards="golf") for keys in answers]
    under, par, over, failed = (episode.grade.reward for episode in episodes)
    assert under == pytest.approx(floor + (1 - floor) * 1.2) and par == 1 > over > floor >= failed
    means = {"keystrokes": 35 / 3, "keystrokes_to_par": 35 / 18}
    report = summarise(map(Score.of, episodes))
    assert report.measures == pytest.approx(means) == evaluation_line(0, report)["measures"]
    assert describe([list(map(Figures.of, episodes))])["measure/keystrokes"] == pytest.approx(35 / 3)


async def test_check_flags_a_challenge_that_needs_no_edit():
    assert (await check_task(golf(target="one\ntwo", solution="ZZ"), EnvSettings())).status == "weak"
    assert (await check_task(golf(), EnvSettings())).status == "unproven"


async def test_a_misspelt_option_is_refused():
    with pytest.raises(UsageError, match="keystroke_bonus"):
        await play(golf(), "ZZ", keystroke_bonsu=1)


async def test_a_fence_in_the_text_stays_inside_the_prompts_own():
    assert "````\n```\n````" in (await play(golf(input="```\n"), "")).opening[-1].text


async def test_sandboxes_that_died_while_idle_cost_one_fault_and_no_grade(runner):
    await asyncio.gather(*(run_episode(golf(), Script("ddZZ"), runner=runner) for _ in range(3)))
    for typist in runner.shared.get(typists.Typists).spare():
        await typist.kill()
    first, second = [await run_episode(golf(), Script("ddZZ"), runner=runner) for _ in range(2)]
    assert first.stop == "fault" and first.outcome.retry and second.passed
