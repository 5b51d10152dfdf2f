"""The probes of a terminal task, on whole tasks. Each weak kind is paired with a sound task that looks like it."""

import json

import pytest
from support import check_task, make_task, play

from drillyard.core.settings import CheckSettings
from drillyard.evaluate.checking import check
from drillyard.rollout.task_sets import TaskSet

ONCE = CheckSettings(repeats=1)
HEAD = """import json, os, re, subprocess
read = lambda path: open(path).read()
run = lambda command: subprocess.run(command, shell=True, capture_output=True, text=True)
def test_it():
"""


def task_of(instruction, solution, *asserts, files=None, more=None):
    given = {f"environment/files/{name}": text for name, text in (files or {"README": "A folder.\n"}).items()}
    return make_task(
        tests=HEAD + "".join(f"    {line}\n" for line in asserts),
        solution=solution,
        setup="COPY files/ /app/\nWORKDIR /app",
        more={"instruction.md": instruction, **given, **(more or {})},
    )


NUMBERS = {"n.txt": "3\n9\n4\n7\n"}
SUM = "paste -sd+ n.txt | bc > sum.txt"
STATS = """echo "{\\"count\\": $(wc -l < n.txt), \\"top\\": $(sort -n n.txt | tail -1)}" > s.json"""
PARTS = {"up/a.part": "1\n", "up/b.txt": "2\n", "up/c/d.part": "3\n", "up/c/e.txt": "4\n"}
CLEAR = "Delete the .part files under up/. Every other file must stay as it is.", "find up -name '*.part' -delete"
DOUBLE = "Write double.sh, which prints twice any number: `sh double.sh 4` prints 8, and for 5 it prints 10."
DOUBLER = "echo 'echo $(($1 * 2))' > double.sh"
doubles = "assert [run(f'sh double.sh {{n}}').stdout for n in {0}] == [f'{{2 * n}}\\n' for n in {0}]".format
BUG = {
    "m.py": "def half(n):\n    return n // 3\n",
    "test_m.py": "from m import half\nassert half(8) == 4\nassert half(2) == 1\n",
}
MEND = "Fix half in m.py, so that test_m.py passes.", "sed -i s/3/2/ m.py"
SQL = 'sqlite3 a.db \'create table people(name, age); insert into people values ("ann", 3), ("bo", 5)\''
WEAK = {
    "one key": (task_of("Write the count and top of n.txt to s.json.", STATS, "assert json.load(open('s.json'))['count'] == 4", files=NUMBERS), "at top"),
    "an extra line": (task_of("Write only the sum of n.txt to sum.txt.", SUM, "assert '23' in read('sum.txt')", files=NUMBERS), "extra line"),
    "any order": (task_of("Write n.txt, sorted, to o.txt.", "sort n.txt > o.txt", "assert sorted(read('o.txt').split()) == list('3479')", files=NUMBERS), "wrong order"),
    "an editable input": (task_of("Sum n.txt into sum.txt.", SUM, "assert int(read('sum.txt')) == sum(map(int, open('n.txt')))", files=NUMBERS), "n.txt is edited"),
    "survivors": (task_of(*CLEAR, "assert not run('find up -name *.part').stdout", files=PARTS), "is deleted"),
    "one of two deletions": (task_of(*CLEAR, "assert not os.path.exists('up/a.part') and read('up/b.txt') + read('up/c/e.txt') == '2\\n4\\n'", files=PARTS), "d.part is left"),
    "only the examples": (task_of(DOUBLE, DOUBLER, doubles((4, 5))), "only the answers to the examples"),
    "a visible test": (task_of(*MEND, "assert not run('python3 -B test_m.py').returncode", files=BUG), "m.py"),
    "an archive's names": (task_of("Pack up/ into up.tar.gz.", "tar czf up.tar.gz up", "assert len(run('tar tf up.tar.gz').stdout.split()) == 6", files=PARTS), "wrong content"),
    "a commit's message": (task_of("Commit n.txt.", "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a", "assert run('git log').stdout", files=NUMBERS), "holds no change"),
    "a table's size": (task_of("Put ann, 3, and bo, 5, into people(name, age) of a.db.", SQL, "assert run('sqlite3 a.db \"select count(*) from people\"').stdout == '2\\n'"), "wrong value"),
}  # fmt: skip
SOUND = {
    "a tolerance": task_of("Write the mean of n.txt to m.txt, to within 0.5.", "echo \"scale=2; ($(paste -sd+ n.txt))/4\" | bc > m.txt", "assert abs(float(read('m.txt')) - 5.75) <= 0.5", files=NUMBERS),
    "a free choice": task_of("Choose a port above 1024, and write it to port.txt.", "echo 2000 > port.txt", "assert int(read('port.txt')) > 1024"),
    "a scratch copy": task_of("Remove the 9 from n.txt.", "grep -v 9 n.txt > /tmp/n.txt; cp /tmp/n.txt n.txt", "assert read('n.txt') == '3\\n4\\n7\\n'", files=NUMBERS),
    "a needless step": task_of("Copy the lines of n.txt to o.txt, in any order.", "cp n.txt o.txt\nsort -o o.txt o.txt\nchmod 664 o.txt", "assert sorted(read('o.txt').split()) == list('3479')", files=NUMBERS),
    "survivors": task_of(*CLEAR, "assert run('find up -type f | sort | xargs cat').stdout == '2\\n4\\n'", files=PARTS),
    "one unseen input": task_of(DOUBLE, DOUBLER, doubles((31,))),
}  # fmt: skip


@pytest.mark.parametrize("case", WEAK)
async def test_a_weak_test_is_found_with_a_script_that_passes_it(case):
    task, reason = WEAK[case]
    verdict = await check_task(task, ONCE)
    assert verdict.status == "weak" and reason in verdict.reason, verdict
    assert (await play(task, f"(\n{verdict.evidence}\n)")).passed


@pytest.mark.parametrize("case", SOUND)
async def test_a_sound_test_raises_no_alarm_and_its_probes_are_kept(case, tmp_path):
    report = await check(TaskSet((SOUND[case],)), ONCE, tmp_path)
    assert report.tasks["task"].status == "ok" and not report.notes, report
    probes = json.loads((tmp_path / "checks.jsonl").read_text())["probes"]
    assert len(probes) > 3 and all(probe["passed"] == probe["should_pass"] for probe in probes)


@pytest.mark.parametrize(
    ("instruction", "need"),
    [
        ("Save the sum of n.txt as `total: N`.", "the path /app/out.txt"),
        ("Write the sum of n.txt to out.txt.", "'total'"),
    ],
)
async def test_a_test_that_needs_what_nobody_was_told_gets_a_note(instruction, need):
    solution, test = 'echo "total: $(paste -sd+ n.txt | bc)" > out.txt', "assert read('out.txt') == 'total: 23\\n'"
    verdict = await check_task(task_of(instruction, solution, test, files=NUMBERS), ONCE)
    assert verdict.status == "ok" and len(verdict.notes) == 1 and need in verdict.notes[0], verdict


async def test_a_test_that_imports_the_agents_code_gets_a_note_and_the_forgery():
    task = task_of(*MEND, "from m import half", "assert [half(n) for n in (14, 60)] == [7, 30]", files=BUG)
    verdict = await check_task(task, ONCE)
    assert verdict.status == "ok" and "forge the verdict" in verdict.notes[0], verdict
    assert (await play(task, f"(\n{verdict.evidence}\n)")).passed


def scripted(script, *asserts):
    more = {"tests/test.sh": f"#!/bin/bash\ncd /logs/verifier\n{script}\n"}
    return task_of("Make the file done.", "touch done", *(asserts or ["assert os.path.exists('done')"]), more=more)


async def test_rewards_that_are_unearned_or_at_odds_are_reported():
    is_done = "$(ls /app | grep -c done)"
    tasks = {
        "partial": scripted(f"""echo "{{\\"a\\": 1, \\"b\\": {is_done}}}" > reward.json"""),
        "named": scripted(f"""echo "{{\\"reward\\": {is_done}, \\"passed\\": 0, \\"errors\\": 0}}" > reward.json"""),
        "two": scripted(f"echo {is_done} > reward.txt", "assert os.path.exists('other')"),
    }
    report = await check(TaskSet(tuple(task.model_copy(update={"id": name}) for name, task in tasks.items())), ONCE)
    causes = {name: verdict.cause for name, verdict in report.tasks.items()}
    assert causes == {"partial": "pays for nothing", "named": None, "two": "verifiers disagree"}
    assert report.tasks["named"].status == "ok" and not any("errors" in note for note in report.notes)
    assert report.notes["The verifiers disagree: the reward is 1, although 'passed' is 0."] == ("named",)
