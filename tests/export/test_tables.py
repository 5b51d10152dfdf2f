import dataclasses
import json

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, make_task, write_task

from drillyard.core.errors import DrillyardError
from drillyard.core.records import Task
from drillyard.core.settings import EnvSettings
from drillyard.export import tables
from drillyard.export.splits import SplitSettings, split
from drillyard.rollout import task_sets
from drillyard.rollout.rows import read_row
from drillyard.worlds import registry


def numbered(numbers, **labels):
    return [Task(id=f"t{n}", env="other", spec={"n": n}, labels=labels) for n in numbers]


def sides_of(tasks, earlier=None, **settings):
    found = split(tasks, SplitSettings(**settings), earlier=earlier or {})
    return {task.id: side for side in found for task in found[side]}


def write_tasks(folder, count):
    for n in range(count):
        write_task(folder / f"t{n}", more={"instruction.md": f"Task {n}."}, toml=f"[metadata]\nfamily = 'f{n % 3}'")
    return folder


@given(st.sets(st.integers(0, 99)), st.sets(st.integers(100, 199)), st.floats(0, 1), st.integers())
def test_adding_tasks_moves_none(old, new, ratio, seed):
    before = sides_of(numbered(old), train_ratio=ratio, seed=seed)
    assert before.items() <= sides_of(numbered(new | old), train_ratio=ratio, seed=seed).items()


def test_the_ratio_and_the_seed_are_obeyed():
    first, second = (sides_of(numbered(range(2000)), train_ratio=0.8, seed=seed) for seed in (0, 1))
    assert 1540 < list(first.values()).count("train") < 1660
    assert first != second


def test_a_counted_split_stays_as_it_was():
    before = sides_of(numbered(range(10)), validation_count=3)
    after = sides_of(numbered(range(200)), earlier=before, validation_count=3)
    assert before.items() <= after.items() and list(after.values()).count("validation") == 3


def test_a_held_out_family_takes_its_composed_tasks_along():
    composed = make_task("t2", toml="[metadata]\ncategory = 'composed'\nparts = 'b a'")
    tasks = numbered([0], family="a") + numbered([1], family="b") + [composed]
    assert sides_of(tasks, hold_out=["a"]) == {"t0": "validation", "t1": "train", "t2": "validation"}


def test_a_duplicate_across_splits_is_refused():
    train, copy = make_task("one"), make_task("two", solution="true", toml="[metadata]\nseed = 1")
    with pytest.raises(DrillyardError, match=r"two \(validation\) is a duplicate of one"):
        split([train], SplitSettings(), validation=[copy])
    assert split([train], SplitSettings(drop_duplicates=True), validation=[copy]) == {
        "train": [train],
        "validation": [],
    }


def test_parquet_rows_carry_their_tasks_and_a_bad_task_is_reported(tmp_path):
    source = write_tasks(tmp_path / "tasks é", 12)
    write_task(source / "bad", toml="=")
    flags = ["--format", "parquet", "--output_dir", tmp_path / "out", "--train_ratio", 0.5, "--random_seed", 1]
    report = cli("export", source, *flags, "--max-turns", 5, "--json").json
    assert report["exported"] == 12 and list(report["skipped"]) == ["bad"]
    train, validation = (pyarrow.parquet.read_table(tmp_path / f"out/{s}.parquet") for s in ("train", "validation"))
    assert (len(train), len(validation)) == (
        report["train"],
        report["validation"],
    ) and train.schema == validation.schema
    rows = train.to_pylist() + validation.to_pylist()
    assert {row["extra_info"]["task_id"]: read_row(row)[0] for row in rows} == {
        t.id: t for t in task_sets.load_tasks(source).tasks
    }
    assert read_row(rows[0])[1].limits.max_turns == 5
    assert rows[0]["env_class"] == "terminal" and rows[0]["prompt"][1]["content"].startswith("Task ")


async def test_a_world_without_a_prompt_column_is_asked_for_its_opening(monkeypatch, runner):
    plain = dataclasses.replace(registry.world("terminal"), columns=lambda task: {"size": 3})
    monkeypatch.setattr(registry, "world", lambda name: plain)
    row = await tables.row_of(make_task(), EnvSettings(), runner)
    assert row["size"] == 3 and row["prompt"][1] == {"role": "user", "content": "Create /tmp/done."}


def test_index_files_name_each_task_once(tmp_path):
    cli("export", write_tasks(tmp_path / "tasks", 6), "--format", "index", "--out-dir", tmp_path, "--hold-out", "f0")
    train, valid = ((tmp_path / f"{name}_indices.jsonl").read_text().splitlines() for name in ("train", "valid"))
    assert [json.loads(line) for line in valid] == [{"index": name, "messages": []} for name in ("t0", "t3")]
    assert [json.loads(line)["index"] for line in train] == ["t1", "t2", "t4", "t5"]


def test_a_worlds_own_evaluation_splits_never_go_to_training():
    names = ("train", "eval_in_distribution", "eval_out_of_distribution")
    tasks = [Task(id=name, env="android", spec={"name": name}, labels={"split": name}) for name in names]
    assert [task.id for task in split(tasks, SplitSettings(train_ratio=1))["train"]] == ["train"]
