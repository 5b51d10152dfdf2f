import pytest
from support import chat_server, check_task, cli, make_task, write_task

from drillyard.core.errors import FaultError
from drillyard.core.settings import CheckSettings
from drillyard.evaluate import checking
from drillyard.evaluate.checking import check
from drillyard.rollout.task_sets import TaskSet
from drillyard.worlds.terminal.probes.dropping import only_looks


def task_of(instruction, solution, *asserts, setup=""):
    tests = "import os, subprocess\nread = lambda path: open(path).read()\ndef test_it():\n" + "".join(
        f"    {a}\n" for a in asserts
    )
    return make_task(
        tests=tests, solution=solution, setup=f"WORKDIR /app\n{setup}", more={"instruction.md": instruction}
    )


def test_each_kind_of_broken_task_is_named(tmp_path):
    cases = {
        "good": ({}, "ok", "reference solution passes"),
        "unsolved": ({"solution": None}, "unproven", "no reference"),
        "already-solved": ({"setup": "RUN touch /tmp/done"}, "broken", "Doing nothing passes"),
        "wrong-solution": ({"solution": "true"}, "broken", "reference solution fails"),
        "needs-a-download": (
            {"tests": "import not_installed\ndef test_a(): pass"},
            "broken",
            "reference solution fails",
        ),
        "no-build": ({"setup": "RUN false"}, "broken", "does not build"),
        "bad-start": ({"more": {"tests/test_initial_state.py": "def test_a(): assert 0"}}, "broken", "initial tests"),
        "malformed": ({"toml": "="}, "broken", "TOML"),
        "lax": ({"solution": "echo 42 > /tmp/done"}, "weak", "/tmp/done is emptied"),
    }
    for name, (parts, _, _) in cases.items():
        write_task(tmp_path / name, **parts)
    verdicts = cli("check", tmp_path, "--json", code=1).json["tasks"]
    for name, (_, status, reason) in cases.items():
        assert verdicts[name]["status"] == status and reason in verdicts[name]["reason"], name
    assert "not_installed" in verdicts["needs-a-download"]["evidence"]


async def test_runs_that_disagree_are_broken():
    """The reference solution asks a server of ours, which says yes only once."""
    answers = iter([(200, {})])
    with chat_server(lambda _: next(answers, (500, {}))) as server:
        task = make_task(solution=f"curl --noproxy '*' -sfd '{{}}' {server.url} && touch /tmp/done")
        verdict = await check_task(task, CheckSettings(sandbox={"network": True}))
    assert verdict.status == "broken" and "disagree" in verdict.reason and "run 2" in verdict.reason


SUM = "RUN seq 9 > numbers"
ADD = "paste -sd+ numbers | bc > total"
IS_45 = "assert read('/app/total') == '45\\n'"
WEAK = {
    "only the shape": (task_of("Sum into total.", ADD, "assert int(read('/app/total'))", setup=SUM), "total is garbled"),
    "unnamed but required": (task_of("Add up.", ADD, "assert os.path.exists('/app/total')", setup=SUM), "total is emptied"),
    "one of two results": (task_of("Write total and count.", f"{ADD}; wc -l numbers > count", IS_45, setup=SUM), "count is emptied"),
    "only an absence": (task_of("Drop a line.", "sed -i /3/d numbers", "assert '3' not in read('/app/numbers')", setup=SUM), "numbers is emptied"),
    "tests that change things": (task_of("Write total.", ADD, "os.mkdir('/app/once')", "assert os.path.exists('/app/total')", setup=SUM), "total is emptied"),
    "an unchecked mode": (task_of("Write total, mode 600.", f"#!/bin/bash\nset -e\nif true; then\n{ADD}\nfi\nchmod 600 \\\n total\n", IS_45, setup=SUM), "has the mode 777"),
    "an unchecked deletion": (task_of("Sum up, delete the input.", f"# step\n{ADD}\n# step\nrm numbers\n", IS_45, setup=SUM), "changes /app/numbers"),
    "a telling name": (task_of("Sum into total.", ADD, IS_45, setup=f"{SUM}; echo 'sum: 45' > /opt/.expected"), "at /opt/.expected"),
    "a leftover": (task_of("Sum into total.", ADD, IS_45, setup=f"{SUM}; echo 45 > /tmp/x1"), "at /tmp/x1"),
    "a copy of the solution": (task_of("Sum into total.", ADD, IS_45, setup=f"{SUM}; echo '{ADD}' > /root/s"), "at /root/s"),
}  # fmt: skip
SOUND = {
    "scratch files": task_of("Sum into total.", f"date +%N > /tmp/log\ncp numbers numbers.bak\n{ADD}\nsort total\n", IS_45, setup=SUM),
    "a found file": task_of("Copy the newest to total.", "cp $(ls -r in/* | head -1) total", IS_45, setup="RUN mkdir in; echo 1 > in/a; echo 45 > in/b"),
    "a value that was looked up": task_of("Find it.", "# step\ngrep -r . in\n# step\necho 45 > total", IS_45, setup="RUN mkdir in; echo 45 > in/b"),
    "a result that the tests make again": task_of("Make job write total.", "echo 'echo 45 > /app/total' > job\nsh job\n", "subprocess.run(['sh', '/app/job'], check=True)", "assert '45' in read('/app/job')", IS_45),
    "a change of time alone": task_of("Touch numbers.", "touch numbers", "assert os.stat('/app/numbers').st_mtime > 1e9", setup=f"{SUM}; touch -d @5 numbers"),
}  # fmt: skip


@pytest.mark.parametrize("case", WEAK)
async def test_a_task_that_accepts_a_wrong_result_is_weak(case):
    task, reason = WEAK[case]
    verdict = await check_task(task, CheckSettings(repeats=1))
    assert verdict.status == "weak" and reason in verdict.reason and verdict.evidence, verdict


@pytest.mark.parametrize("case", SOUND)
async def test_a_sound_task_is_not_called_weak(case):
    assert (verdict := await check_task(SOUND[case], CheckSettings(repeats=1))).status == "ok", verdict


@pytest.mark.parametrize(
    "step",
    ["ls; rm x", "cat a > b", "echo $(rm x)", "cat a | tee b", "ls &&\nrm x", "git commit", "catalog", "cat <(rm x)"],
)
def test_a_step_that_may_act_is_never_skipped(step):
    assert not only_looks(step)
    assert only_looks("# step\ncd /a && grep 'x;rm y' * 2>/dev/null | head\ngit log")


async def test_a_fault_gives_no_verdict_and_stops_no_other_task(monkeypatch):
    real = checking.check_task

    async def sometimes(task, *rest):
        if task.id == "unlucky":
            raise FaultError("the grader died")
        return await real(task, *rest)

    monkeypatch.setattr(checking, "check_task", sometimes)
    report = await check(TaskSet((make_task("unlucky"), make_task("fine"))), CheckSettings(repeats=1))
    assert list(report.tasks) == ["fine"] and report.faults == {"unlucky": "the grader died"} and report.error


def test_a_passing_episode_becomes_the_reference_solution(tmp_path):
    folder = write_task(tmp_path / "t", solution=None)
    replies = ["<command>cat nothing</command>", "<command>touch /tmp/done</command>", "<action>done</action>"]
    with chat_server(lambda body: replies[len(body["messages"]) // 2 - 1]) as server:
        cli("eval", folder, "--model", "scripted", "--base-url", server.url, "--out-dir", tmp_path / "run")
    report = cli("check", folder, "--adopt", tmp_path / "run", "--repeats", 1, "--json").json
    assert report["adopted"] == ["t"] and report["tasks"]["t"]["status"] == "ok"
    assert (folder / "solution/solve.sh").read_text() == "#!/bin/bash\n# step\ntouch /tmp/done\n"
