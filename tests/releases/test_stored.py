"""What a release stored still opens. `<commit>.tar.gz` holds each format, as that commit's commands wrote it."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet
import pytest
import torch
from support import cli

from drillyard import check_tasks, evaluate_model, export_tasks, generate_tasks, load_tasks, read_episodes, train_model
from drillyard.policies.scripted import Oracle
from drillyard.rollout.rows import read_row
from drillyard.rollout.runners import run_episode
from drillyard.rollout.runners.server.wire import Listing
from drillyard.serve.catalog import Catalog
from drillyard.serve.settings import ServeSettings


@pytest.fixture(autouse=True, params=sorted(Path(__file__).parent.glob("*.tar.gz")), ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)


def read(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize("folder", ["terminal", "endless", "vimgolf", "phone"])
def test_tasks_keep_their_meaning(folder):
    assert evaluate_model(folder, model="oracle")["pass_at_k"] == {"1": 1}
    assert evaluate_model(folder, model="nop")["pass_at_k"] == {"1": 0}


def test_an_evaluation_opens_resumes_and_keeps_the_keys_of_its_report():
    before, report = list(read_episodes("eval")), read("eval/report.json")
    assert [episode.passed for episode in before] == [True, True]
    now = evaluate_model("terminal", model="oracle", num_solutions=3, out_dir="eval")
    assert list(read_episodes("eval"))[:-1] == before and now["passed"] == 3
    assert report.keys() <= now.keys()


@pytest.mark.parametrize("run", ["eval", "train", "terminal"])
def test_runs_can_be_viewed(run):
    cli("view", run, "--out", "page.html")
    assert "drillyard" in Path("page.html").read_text()


def test_generation_goes_on_where_it_stopped():
    [first] = load_tasks("terminal")
    assert generate_tasks("terminal", "terminal", num_tasks=2, families=["count-lines"])["generated"] == 2
    assert first in load_tasks("terminal")
    assert check_tasks([first], repeats=1)["tasks"][first.id]["cause"] != "malformed"


def test_training_goes_on_from_its_checkpoint():
    old = torch.load("train/checkpoint.pt", weights_only=True)
    settings = {"group_size": 2, "tasks_per_step": 1, "guide": True, "limits": {"max_tokens": 2}}
    assert train_model("vimgolf", model="model", out_dir="train", steps=2, **settings)["steps"] == 2
    new = torch.load("train/checkpoint.pt", weights_only=True)
    assert new["version"] == old["version"] + 1
    assert len(Path("train/metrics.jsonl").read_text().splitlines()) == 2


async def test_a_parquet_row_runs():
    [row] = pyarrow.parquet.read_table("parquet/train.parquet").to_pylist()
    task, settings = read_row(row)
    assert (await run_episode(task, Oracle(), settings=settings)).passed


def test_an_index_selects_and_its_manifest_is_read():
    assert len(load_tasks("phone", split="index/train_indices.jsonl")) == 2
    before = read("index/manifest.json")
    assert export_tasks("phone", "index", format="index", train_ratio=1)["exported"] == 2
    assert read("index/manifest.json")["tasks"] == before["tasks"]


def test_a_servers_listing_is_the_same():
    now = Catalog("tasks", {"": load_tasks("phone")}, ServeSettings()).listing
    assert Listing(**read("listing.json")) == now


def test_a_trace_keeps_its_keys():
    evaluate_model(load_tasks("phone")[:1], model="oracle", options={"android": {"trace_dir": "new"}})
    [old], [new] = (list(Path(folder).glob("*/*/episode.json")) for folder in ("traces", "new"))
    assert read(old).keys() <= read(new).keys() and read(old)["format"] == read(new)["format"]
