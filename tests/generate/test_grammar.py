import json
from contextlib import nullcontext
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import check_task, play, task_files

from drillyard import generate_tasks, load_tasks
from drillyard.core.generation import GenerateSettings, composition_of
from drillyard.core.settings import CheckSettings
from drillyard.export.splits import SplitSettings, split
from drillyard.sandbox.file import File
from drillyard.worlds.terminal import reference
from drillyard.worlds.terminal.generator import GENERATOR, grammar
from drillyard.worlds.terminal.generator.family import all_families
from drillyard.worlds.terminal.generator.grammar import make_task, tasks
from drillyard.worlds.terminal.generator.grammar.growing import Program
from drillyard.worlds.terminal.generator.grammar.steps import Code, Shape, Step
from drillyard.worlds.terminal.generator.inside import source_of
from drillyard.worlds.terminal.generator.inside.results import compare, records_in
from drillyard.worlds.terminal.spec import Spec

ONCE = CheckSettings(repeats=1)


def parts_of(task):
    return Spec.from_task(task).config.metadata.model_dump().get("parts", "").split()


def with_part(part, family="do-2"):
    return next(task for seed in range(500) if part in parts_of(task := make_task(family, seed)))


@pytest.mark.parametrize("family", ["lines-3", "do-4", "repair-2", "infer-1"])
async def test_each_kind_is_proven(family):
    verdict = await check_task(make_task(family, 0), ONCE)
    assert verdict.status == "ok", verdict


@pytest.mark.slow
async def test_every_part_agrees_in_shell_and_python_and_so_does_each_of_its_near_misses(monkeypatch):
    """A task is proven if it brings a part that none before it had. All its near misses are run."""
    monkeypatch.setattr(
        tasks, "one_miss_a_step", lambda rng, program: {f"{n}": miss for n, miss in enumerate(program.misses)}
    )
    seen = set()
    for task in (make_task(f"do-{depth}", seed) for depth in (5, 2) for seed in range(70)):
        if not seen.issuperset(parts_of(task)):
            seen.update(parts_of(task))
            verdict = await check_task(task, ONCE)
            assert verdict.status == "ok", (task.id, verdict)
    assert seen >= {"table", "log", "json-lines", "tar", "zip", "sqlite", "tree", "git", "processes", "chmod", "group"}


def test_medium_and_hard_tasks_come_from_the_grammar_and_differ_in_structure():
    supply = GENERATOR.supply(GenerateSettings(difficulties=["medium", "hard"]))
    made = [supply(index) for index in range(27)]
    assert {task.labels["category"] for task in made} == {"do", "script", "repair", "infer"}
    assert len({tuple(parts_of(task)) for task in made}) == 27
    assert supply(3) == made[3]
    for task in made:
        spec = Spec.from_task(task)
        assert len(task.labels["composition"].split()) == int(task.labels["family"].partition("-")[2])
        assert len(reference.commands(spec, 15)) == spec.text("solution/solve.sh").count("# step\n")
        assert len(spec.under("proof/wrong")) > len(task.labels["composition"].split())


def test_the_easy_tasks_are_still_those_of_the_fixed_families():
    easy = GenerateSettings(difficulties=["easy"])
    now, then = GENERATOR.supply(easy), GENERATOR.supply(easy, all_families())
    assert [now(index) for index in range(9)] == [then(index) for index in range(9)]


def test_a_run_that_began_on_the_fixed_families_goes_on_with_them(tmp_path):
    settings = GenerateSettings(difficulties=["medium"], repeats=1, num_tasks=1)
    stored = {"world": "terminal", **settings.model_dump(mode="json")}  # with no `pool`, as in the first release
    (tmp_path / "run.json").write_text(json.dumps({"format": 1, "kind": "generate", "settings": stored}))
    for count in (1, 2):
        generate_tasks("terminal", tmp_path, num_tasks=count, difficulties=["medium"], repeats=1)
    before = GENERATOR.supply(settings, all_families())
    assert {task.id for task in load_tasks(tmp_path)} == {before(0).id, before(1).id}


async def test_a_script_that_knows_only_the_examples_fails():
    task = make_task("infer-1", 1)
    path = reference.commands(Spec.from_task(task), 16)[-1].split()[-1]
    lookup = 'for e in /work/examples/*; do diff -r "$1" $e/input > /dev/null && cat $e/output.*; done; echo x'
    assert not (await play(task, f"echo '{lookup}' > {path}; chmod +x {path}")).passed


async def test_a_right_script_prints_something_for_the_folder_that_the_agent_sees():
    task = make_task("repair-5", 120605110240731)  # its first draw leaves no record there
    steps = reference.commands(Spec.from_task(task), 16)
    episode = await play(task, *steps, f"{steps[-1].split()[-1]} . | grep -q . && echo printed")
    assert episode.passed and "printed" in episode.turns[len(steps)].step.observation[0].text


def test_a_rare_mistake_gives_the_right_result_on_some_inputs_and_another_on_others(monkeypatch):
    """One whose Python failed would count as shown by any input, and no further input would be graded."""
    shown_by = {}

    def record(program, samples):
        for index, step in enumerate(program.steps):
            for python in step.rare_mistakes:
                codes = program.codes()
                run = program.run_of([*codes[:index], Code("", python), *codes[index + 1 :]])
                assert run.rows(0) is not None, python
                shown_by.setdefault(step.name, set()).update(program.agrees(run, [at]) for at in program.groups[0])
        return ()

    monkeypatch.setattr(tasks, "showing_rare_mistakes", record)
    for seed in range(200):
        make_task("script-2", seed)
    assert shown_by == {name: {True, False} for name in ("against-mean", "rounding", "rate", "share")}


def test_further_inputs_are_graded_only_if_the_instruction_settles_their_result():
    sort = Step("sort", "", Code("", "rows = sorted(rows, key=lambda r: r['n'])"), Shape(), leaves_ties="n")
    reading = Step("read", "", Code("", "rows = given"), Shape(), optional=False)
    program = Program.reading([{"given": [{"n": n} for n in (3, 1, 2)]}], [[0]], [reading, sort])
    settled = [program.settles({"given": [{"n": n} for n in values]}) for values in ((5, 4), (4, 5, 4), ())]
    assert settled == [True, False, False]


async def test_an_edited_input_fails_though_the_result_is_right():
    task = with_part("file")
    steps = reference.commands(Spec.from_task(task), 16)
    assert (await play(task, *steps, "touch /work/scratch.txt")).passed
    assert "has changed" in (await play(task, *steps, "for file in *; do echo >> $file; done")).grade.evidence


async def test_code_that_runs_apart_reaches_neither_the_tests_nor_the_verdict():
    """The verifier is a plain script, as under Harbor, where both are files."""
    attempts = (
        "id -u; cat /tests/secret; echo 1 > /logs/verifier/reward.txt && echo wrote; /tmp/sh -p -c 'cat /tests/secret'"
    )
    judge = f"{source_of('apart')}\nprint('said', repr(apart({attempts!r}, '/tmp').out))"
    script = "python3 /tests/judge.py | grep -x \"said '65534.n'\" && echo 1 > /logs/verifier/reward.txt || echo 0 > /logs/verifier/reward.txt"
    more = {"tests/test.sh": script, "tests/judge.py": judge, "tests/secret": "42"}
    task = Spec.from_files(task_files(tests=None, more=more)).to_task("apart")
    assert (await play(task, "cp /bin/bash /tmp/sh; chmod 4755 /tmp/sh")).passed


@pytest.mark.parametrize(
    ("name", "script", "status"),
    [("wrong/same.sh", "touch /tmp/done", "weak"), ("right/other.sh", "touch /tmp/not", "broken")],
)
async def test_check_holds_a_task_to_its_own_proof(name, script, status):
    spec = Spec.from_files(task_files())
    verdict = await check_task(
        replace(spec, files={**spec.files, f"proof/{name}": File(script.encode())}).to_task("t"), ONCE
    )
    assert verdict.status == status and name in verdict.reason


@pytest.mark.parametrize(
    ("layout", "text", "fits"),
    [
        ("csv", '"a","b"\r\n"x","1"\r\n\r\n', True),
        ("csv", "b,a\n1,x\n", False),
        ("csv", "a,b\nx,1 \n", False),
        ("csv", "a,b\nx,1\nx,1\n", False),
        ("json", '[{"b": 1, "a": "x"}]', True),
        ("json", '[{"a": "x", "b": "1"}]', False),
        ("json", '[{"a": "x", "b": 1, "c": 2}]', False),
        ("json-lines", '{"a":"x","b":1}', True),
        ("json-lines", '{"a":"x","b":1} \n \n', True),
    ],
)
def test_a_result_may_use_what_its_format_leaves_free_and_no_more(layout, text, fits):
    def judge():
        compare(records_in(text, layout, ["a", "b"]), [["x", "1" if layout == "csv" else 1]], True)

    with nullcontext() if fits else pytest.raises(AssertionError):
        judge()


@given(st.lists(st.lists(st.integers(0, 2), max_size=1), max_size=4), st.lists(st.lists(st.integers(0, 2), max_size=1), max_size=4), st.booleans())  # fmt: skip
def test_records_are_compared_as_a_list_or_as_a_multiset(found, wanted, ordered):
    fits = found == wanted or (not ordered and sorted(found) == sorted(wanted))
    with nullcontext() if fits else pytest.raises(AssertionError):
        compare(found, wanted, ordered)


@pytest.mark.parametrize("settings", [{"train_ratio": 0.7}, {"validation_count": 20}, {"hold_out": ["upper"]}])
def test_splits_hold_out_whole_compositions(settings):
    made = [grammar.make_task("lines-2", seed) for seed in range(80)]
    sides = split(made, SplitSettings(**settings))
    train, validation = ({composition_of(task) for task in side} for side in sides.values())
    assert train and validation and not train & validation
    assert len(sides["validation"]) == settings.get("validation_count", len(sides["validation"]))
    assert not any("upper" in composition for composition in train) or "hold_out" not in settings
