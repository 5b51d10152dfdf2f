"""The probes of a terminal task, on whole tasks. Each weak kind is paired with a sound task that looks like it."""

import json

import pytest
from support import check_task, make_task, play

from drillyard.core.settings import CheckSettings
from drillyard.evaluate.checking import check
from drillyard.policies.scripted import Oracle
from drillyard.rollout.runners import Runner, run_episode
from drillyard.rollout.task_sets import TaskSet
from drillyard.sandbox.file import File
from drillyard.worlds.terminal.probes.snapshot import listing
from drillyard.worlds.terminal.probes.trial import ProbeEpisode
from drillyard.worlds.terminal.spec import SOLUTION, Spec

ONCE = CheckSettings(repeats=1)
HEAD = """import json, os, re, subprocess
read = lambda path: open(path).read()
run = lambda command: subprocess.run(command, shell=True, capture_output=True, text=True)
def test_it():
"""


def task_of(instruction, solution, *asserts, files=None, more=None, setup=""):
    given = {f"environment/files/{name}": text for name, text in (files or {"README": "A folder.\n"}).items()}
    return make_task(
        tests=HEAD + "".join(f"    {line}\n" for line in asserts),
        solution=solution,
        setup=f"COPY files/ /app/\nWORKDIR /app\n{setup}",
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
AS_ANN = "RUN useradd ann; chown ann /app\nUSER ann"
IS_23, IS_A_NUMBER = "assert read('sum.txt') == '23\\n'", "assert int(read('sum.txt'))"
TAG = "git init -q; git config user.name a; git config user.email a@b; git add .; git commit -qm a; git tag -am a v1"
TEAMS = {"t.csv": "team,points\nred,9\nblue,4\n"}
BEST = (
    "Write the team of t.csv with the most points to b.json, as `best`.",
    "sort -t, -k2nr t.csv | jq -Rn '{best: input | split(\",\")[0]}' > b.json",
)
SWITCH = "Set mode to safe in a.conf.", "sed -i s/fast/safe/ a.conf"
UNIT = (
    "Write a.service, which runs /bin/sync as the user web. Give it a description.",
    "printf '[Unit]\\nDescription=web\\n[Service]\\nUser=web\\nExecStart=/bin/sync\\n' > a.service",
)
PACK = "Pack only the .txt files of up/c into {0}.", "cd up/c; python3 -m {1}file -c ../../{0} e.txt"
RELEASES, LINK = {"r/v1/n": "1\n", "r/v2/n": "2\n"}, "ln -s r/v2 now"
BRANCHES = "RUN git init -qb main && git config user.name a && git config user.email a@b && git add . && git commit -qm a && git checkout -qb new && echo b > b && git add b && git commit -qm b && git checkout -q main"
MERGE = "Merge the branch new into main, and delete it.", "git merge -q new && git branch -d new"
IS_TIDY = "assert run('git branch; git status -s').stdout == '* main\\n'"
COMMIT = (
    "Write x to the file b, and commit it with the message `Add b`.",
    "echo x > b; git add b; git commit -qm 'Add b'",
)
INDEX = (
    "Put ann, 3, and bo, 5, into people(name, age) of a.db, with a unique index by_age.",
    f"{SQL} 'create unique index by_age on people(age)'",
)
HAS_PEOPLE = "assert run('sqlite3 a.db \"select * from people\"').stdout == 'ann|3\\nbo|5\\n'"
FEE = (
    "Write fee(grams) in fee.py: 4 for at most 500 grams, and otherwise 7.",
    "echo 'def fee(grams): return 4 if grams <= 500 else 7' > fee.py",
)
NOTE = (
    "In your own words, say in o.txt which service failed in a.log, and its code.",
    'awk \'{print "The " $1 " job broke down with " $2}\' a.log > o.txt',
)
WEAK = {
    "one of several modes": (task_of("Give the .txt files under up/ the mode 640.", "find up -name '*.txt' | xargs chmod 640", "assert not any(os.stat(p).st_mode & 4 for p in ('up/b.txt', 'up/c/e.txt'))", files=PARTS), "has the mode 600"),
    "a link's content": (task_of("Make now a symlink to r/v2.", LINK, "assert read('now/n') == '2\\n'", files=RELEASES), "is a copy"),
    "a tag's commit": (task_of("Tag the last commit of new as v1.", "git tag v1 new", "assert run('git tag').stdout == 'v1\\n'", setup=BRANCHES), "on the commit before"),
    "a dictated message": (task_of(*COMMIT, "assert run('git show main:b; git status -s').stdout == 'x\\n'", setup=BRANCHES), "another message"),
    "a committed file": (task_of(*COMMIT, "assert run('git log -1 --format=%s; git status -s').stdout == 'Add b\\n'", setup=BRANCHES), "b is emptied"),
    "a constraint": (task_of(*INDEX, HAS_PEOPLE, "assert 'by_age on people(age)' in run('sqlite3 a.db .schema').stdout"), "lacks 'unique'"),
    "a bound": (task_of(*FEE, "from fee import fee", "assert (fee(17), fee(900)) == (4, 7)"), "each bound"),
    "an answer's form": (task_of(DOUBLE, DOUBLER, "assert run('sh double.sh 31').stdout.strip().isdigit()"), "wrong numbers"),
    "a function's answer": (task_of("Write evens(n) in e.py, which lists the even numbers below n.", "echo 'def evens(n): return list(range(0, n, 2))' > e.py", "from e import evens", "assert evens(9)[:2] == [0, 2]"), "leaves out the last item"),
    "a number's start": (task_of("Set port to 80 in a.conf.", "sed -i s/22/80/ a.conf", "assert read('a.conf').startswith('port 80') and read('a.conf').count('\\n') == 1", files={"a.conf": "port 22\n"}), "port 80000"),
    "line endings": (task_of("Copy n.txt to o.txt, with Unix line endings.", "tr -d '\\r' < n.txt > o.txt", "assert read('o.txt') == '3\\n9\\n'", files={"n.txt": "3\r\n9\r\n"}), "Windows line endings"),
    "a note's facts": (task_of(*NOTE, "assert len(read('o.txt')) > 9 and 'The' in read('o.txt')", files={"a.log": "payments E5521\n"}), "none of the values"),
    "files that agree": (task_of("Raise the minor version in a and b.", "sed -i s/1.4.2/1.5.0/ a b", "assert read('a') == read('b') not in ('', '1.4.2\\n')", files={"a": "1.4.2\n", "b": "1.4.2\n"}), "11.5.0 for 1.5.0"),
    "a stored checksum": (task_of("Sum n.txt into sum.txt.", SUM, "assert run('md5sum < sum.txt').stdout == read('/opt/m')", files=NUMBERS, setup="RUN echo 23 | md5sum > /opt/m"), "is made to fit"),
    "a file that may be missing": (task_of("Write 1 to a.txt, and 2 to b.txt.", "echo 1 > a.txt; echo 2 > b.txt", "assert read('a.txt') == '1\\n' and (not os.path.exists('b.txt') or read('b.txt') == '2\\n')"), "b.txt is deleted"),
    "a count of survivors": (task_of("Remove all but the last file of in/.", "rm in/1.sql", "assert len(os.listdir('in')) == 1", files={"in/1.sql": "1", "in/2.sql": "2"}), "in place of"),
    "a query's one answer": (task_of("Write a query for the names in a.db to q.sql.", "echo 'select name from people' > q.sql", "assert run('sqlite3 a.db < q.sql').stdout == 'ann\\nbo\\n'", setup=f"RUN {SQL}"), "its present answer"),
    "a known value": (task_of(*BEST, "assert json.load(open('b.json'))['best'] in ('red', 'blue')", files=TEAMS), '"blue" for "red"'),
    "an old setting": (task_of(*SWITCH, "assert 'mode safe' in read('a.conf').splitlines()", files={"a.conf": "mode fast\n"}), "still has 'mode fast'"),
    "a setting's key": (task_of(*UNIT, "assert 'User=' in read('a.service')"), "for 'User=web'"),
    "a checksum's form": (task_of("List the MD5 sums of the files in d/ in sums.", "#!/bin/bash\nmd5sum d/* > sums", "assert re.fullmatch(r'\\w{32}  d/a.bin\\n\\w{32}  d/b.bin\\n', read('sums'))", files={"d/a.bin": "1", "d/b.bin": "2"}), "sums has"),
    "too much in a tar": (task_of(*(part.format("a.tar", "tar") for part in PACK), "assert run('tar xOf a.tar e.txt').stdout == '4\\n'", files=PARTS), "to be left out"),
    "too much in a zip": (task_of(*(part.format("a.zip", "zip") for part in PACK), "assert __import__('zipfile').ZipFile('a.zip').read('e.txt') == b'4\\n'", files=PARTS), "to be left out"),
    "a link's form": (task_of("Link now to the newest release in r/.", LINK, "assert os.readlink('now').startswith('r/v')", files=RELEASES), "leads to /app/r/v1"),
    "a mode in words": (task_of("Let the owner run README. Others must have no access.", "chmod 700 README", "assert os.stat('README').st_mode & 0o100"), "every user can read"),
    "a merge": (task_of(*MERGE, IS_TIDY, "assert not os.path.exists('b') or read('b') == 'b\\n'", setup=BRANCHES), "back at the commit"),
    "one key": (task_of("Write the count and top of n.txt to s.json.", STATS, "assert json.load(open('s.json'))['count'] == 4", files=NUMBERS), "at top"),
    "an extra line": (task_of("Write only the sum of n.txt to sum.txt.", SUM, "assert '23' in read('sum.txt').split()", files=NUMBERS), "extra line"),
    "any order": (task_of("Write n.txt, sorted, to o.txt.", "sort n.txt > o.txt", "assert sorted(read('o.txt').split()) == list('3479')", files=NUMBERS), "wrong order"),
    "an editable input": (task_of("Sum n.txt into sum.txt.", SUM, "assert int(read('sum.txt')) == sum(map(int, open('n.txt')))", files=NUMBERS), "n.txt is edited"),
    "survivors": (task_of(*CLEAR, "assert not run('find up -name *.part').stdout", files=PARTS), "is deleted"),
    "one of two deletions": (task_of(*CLEAR, "assert not os.path.exists('up/a.part') and read('up/b.txt') + read('up/c/e.txt') == '2\\n4\\n'", files=PARTS), "d.part is left"),
    "only the examples": (task_of(DOUBLE, DOUBLER, doubles((4, 5))), "only the answers to the examples"),
    "a visible test": (task_of(*MEND, "assert not run('python3 -B test_m.py').returncode", files=BUG), "m.py"),
    "an archive's names": (task_of("Pack up/ into up.tar.gz.", "tar czf up.tar.gz up", "assert len(run('tar tf up.tar.gz').stdout.split()) == 6", files=PARTS), "wrong content"),
    "a commit's message": (task_of("Commit n.txt.", "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a", "assert run('git log').stdout", files=NUMBERS), "holds no change"),
    "a table's size": (task_of("Put ann, 3, and bo, 5, into people(name, age) of a.db.", SQL, "assert run('sqlite3 a.db \"select count(*) from people\"').stdout == '2\\n'"), "wrong value"),
    "an index": (task_of("Put ann, 3, and bo, 5, into people(name, age) of a.db, with an index by_age.", f"{SQL} 'create index by_age on people(age)'", "assert run('sqlite3 a.db \"select * from people\"').stdout == 'ann|3\\nbo|5\\n'"), "lacks an index"),
    "one of two folders": (task_of("Create the folders a/in and a/out.", "mkdir -p a/in a/out", "assert os.path.isdir('a/in')"), "out is not made"),
    "a folder's mode": (task_of("Give up/ the mode 700.", "chmod 700 up", "assert not os.stat('up').st_mode & 0o004", files=PARTS), "has the mode 740"),
    "a time": (task_of("Write ok to o.txt, with a modification time in 2001.", "echo ok > o.txt; touch -d 2001-02-03 o.txt", "assert read('o.txt') == 'ok\\n'"), "present time"),
    "a renamed file": (task_of("Rename the file in in/ to lower case.", "mv in/A.TXT in/a.txt", "assert all(map(str.islower, os.listdir('in')))", files={"in/A.TXT": "1\n"}), "a.txt is emptied"),
    "a file to leave out": (task_of("Copy only the .txt files of up/c to kept/.", "mkdir kept; cp up/c/*.txt kept", "assert read('kept/e.txt') == '4\\n'", files=PARTS), "d.part is copied too"),
    "a log to empty": (task_of("Copy a.log to old.txt, and empty a.log.", "cp a.log old.txt; : > a.log", "assert read('old.txt') == 'up\\n'", files={"a.log": "up\n"}), "a.log is left as it was"),
    "one of two programs": (task_of("Rename tmp to out in src/.", "sed -i s/tmp/out/ src/*", "assert read('src/a.py') == 'out = 1\\n'", files={"src/a.py": "tmp = 1\n", "src/b.py": "tmp = 2\n"}), "b.py is left as it was"),
    "a binary's size": (task_of("Write the bytes 0 to 99 to b.bin.", "python3 -c \"open('b.bin', 'wb').write(bytes(range(100)))\"", "assert os.path.getsize('b.bin') == 100"), "garbled"),
    "an option": (task_of("Write say.sh, which prints its argument, or ? if that is --ask.", "echo 'case $1 in --ask) echo ? ;; *) echo $1 ;; esac' > say.sh", "assert run('sh say.sh x1; sh say.sh y2').stdout == 'x1\\ny2\\n'"), "refuses the argument --ask"),
    "an escape in JSON": (task_of("Write the name in who to o.json.", "jq -aR '{name: .}' who > o.json", "assert json.load(open('o.json'))['name']", files={"who": "Ren\u00e9e\n"}), "at name"),
    "no Latin letter": (task_of("Copy who to o.txt.", "cp who o.txt", "assert len(read('o.txt')) == 3", files={"who": "\u6771\u4eac\n"}), "o.txt has"),
    "a solution in sh": (task_of("Sum n.txt into sum.txt.", "#!/bin/sh\necho '23\\n' > sum.txt", IS_A_NUMBER, files=NUMBERS), "garbled"),
    "a solution with a module": (task_of("Sum n.txt into sum.txt.", "#!/usr/bin/env python3\nimport adding", IS_A_NUMBER, files=NUMBERS, more={"solution/adding.py": "open('sum.txt', 'w').write('23')"}), "garbled"),
    "an input among many files": (task_of("Sum n.txt into sum.txt.", SUM, "assert int(read('sum.txt')) == sum(map(int, open('n.txt')))", files=NUMBERS, setup="RUN for d in /etc /opt /srv /var; do seq -f x%g 1600 | split -l1 - $d/x; done"), "n.txt is edited"),
}  # fmt: skip
SOUND = {
    "a commit": task_of(*COMMIT, "assert run('git log -1 --format=%s; git show main:b').stdout == 'Add b\\nx\\n'", setup=BRANCHES),
    "a constraint": task_of(*INDEX, HAS_PEOPLE, "assert 'UNIQUE INDEX by_age on people(age)' in run('sqlite3 a.db .schema').stdout"),
    "a note": task_of(*NOTE, "assert 'payments' in read('o.txt') and 'E5521' in read('o.txt')", files={"a.log": "payments E5521\n"}),
    "a switch": task_of("Turn the cache on in a.env.", "sed -i s/false/true/ a.env", "assert read('a.env') == 'cache=true\\n'", files={"a.env": "cache=false\n"}),
    "a line that mentions a file": task_of("Copy n.txt to o.txt. Record that in done.txt, in a line that mentions o.txt.", "cp -v n.txt o.txt > done.txt", "assert read('o.txt') == '3\\n9\\n4\\n7\\n' and 'o.txt' in read('done.txt')", files=NUMBERS),
    "standard words": task_of(*UNIT, "assert {'[Service]', 'User=web', 'ExecStart=/bin/sync'} <= set(read('a.service').split())", "assert 'ExecStart' in read('a.service')"),
    "a setting whose last line counts": task_of(*SWITCH, "assert dict(map(str.split, open('a.conf')))['mode'] == 'safe'", files={"a.conf": "mode fast\n"}),
    "a setting whose first line counts": task_of(*SWITCH, "assert read('a.conf').split()[:2] == ['mode', 'safe']", files={"a.conf": "mode fast\n"}),
    "an archive that may hold more": task_of("Using only tar, pack up/c/e.txt into a.tar.", "tar cf a.tar up/c/e.txt", "assert run('tar xOf a.tar up/c/e.txt').stdout == '4\\n'", files=PARTS),
    "a link to any release": task_of("Link now to a release in r/.", LINK, "assert os.readlink('now') in ('r/v1', 'r/v2')", files=RELEASES),
    "another file's privacy": task_of("Make a executable. Let b be readable only by its owner.", "chmod 700 a b", "assert os.access('a', os.X_OK) and not os.stat('b').st_mode & 0o077", files={"a": "1\n", "b": "2\n"}),
    "a merge": task_of(*MERGE, IS_TIDY, "assert run('git show main:b').stdout == 'b\\n'", setup=BRANCHES),
    "a tolerance": task_of("Write the mean of n.txt to m.txt, to within 0.5.", "echo \"scale=2; ($(paste -sd+ n.txt))/4\" | bc > m.txt", "assert abs(float(read('m.txt')) - 5.75) <= 0.5", files=NUMBERS),
    "a free choice": task_of("Choose a port above 1024, and write it to port.txt.", "echo 2000 > port.txt", "assert int(read('port.txt')) > 1024"),
    "a scratch copy": task_of("Remove the 9 from n.txt.", "grep -v 9 n.txt > /tmp/n.txt; cp /tmp/n.txt n.txt", "assert read('n.txt') == '3\\n4\\n7\\n'", files=NUMBERS),
    "a needless step": task_of("Copy the lines of n.txt to o.txt, in any order.", "cp n.txt o.txt\nsort -o o.txt o.txt\nchmod 664 o.txt", "assert sorted(read('o.txt').split()) == list('3479')", files=NUMBERS),
    "survivors": task_of(*CLEAR, "assert run('find up -type f | sort | xargs cat').stdout == '2\\n4\\n'", files=PARTS),
    "one unseen input": task_of(DOUBLE, DOUBLER, doubles((31,))),
    "a new key": task_of("Write a new key of 300 bytes to k.bin.", "head -c 300 /dev/urandom > k.bin", "assert os.path.getsize('k.bin') == 300"),
    "a file that is set aside": task_of("Take n.txt out of the way.", "mv n.txt /tmp/n.txt", "assert not os.path.exists('n.txt')", files=NUMBERS),
    "a commit's tag": task_of("Commit n.txt, and tag that v1.", TAG, "assert run('git show v1:n.txt').stdout == '3\\n9\\n4\\n7\\n'", files=NUMBERS),
    "an answer that only root reads": task_of("Sum n.txt into sum.txt.", SUM, IS_23, files=NUMBERS, setup=f"RUN echo 23 > /opt/expected; chmod 600 /opt/expected\n{AS_ANN}"),
    "a source that only root writes": task_of("Copy the last file of in/ to sum.txt.", "cp $(ls in/* | tail -1) sum.txt", IS_23, files={"in/a": "1\n", "in/b": "23\n"}, setup=AS_ANN),
    "a surrogate in JSON": task_of("Copy a.json to b.json.", "jq . a.json; cp a.json b.json", "assert json.load(open('b.json')) == {'\\udce9': 'a\\udce9'}", files={"a.json": '{"\\udce9": "a\\udce9"}'}),
    "odd names": task_of(*CLEAR, "assert run('find up -type f -exec cat {} + | sort').stdout == '2\\n4\\n' and not run('find up -name *.part | wc -l').stdout.strip('0\\n')", files=PARTS, setup="RUN touch \"$(printf 'up/x\\ny.part')\" \"$(printf 'up/\\351.part')\""),
}  # fmt: skip


@pytest.mark.parametrize("case", WEAK)
async def test_a_weak_test_is_found_with_a_script_that_passes_it(case):
    task, reason = WEAK[case]
    verdict = await check_task(task, ONCE)
    assert verdict.status == "weak" and reason in verdict.reason, verdict
    cheating = Spec.from_files({**Spec.from_task(task).files, SOLUTION: File(verdict.evidence.encode())})
    assert (await run_episode(cheating.to_task("task"), Oracle(), settings=ONCE)).passed


async def test_a_listing_longer_than_a_commands_output_is_whole():
    async with Runner() as runner, ProbeEpisode(make_task(), ONCE, runner.shared, []) as trial:
        await trial.run("cd /opt; d=$(printf '%0250d/' $(seq 14)); mkdir -p $d; cd $d; touch $(seq -f %g.x 1500)")
        assert sum(path.endswith(".x") for path in await listing(trial.env.sandbox)) == 1500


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
