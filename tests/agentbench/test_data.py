import io
import json
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from agentbench.problems import counting, write_data_set, write_problems
from support import cli

from drillyard.core.errors import DrillyardError
from drillyard.rollout.task_sets import load_tasks


@pytest.fixture
def data(tmp_path):
    return write_data_set(tmp_path / "my données/data/os_interaction")


def ids(path, split=None):
    return [task.id for task in load_tasks(path, split=split and str(split)).tasks]


def test_splits_have_their_sets_and_ids(data, caplog):
    assert ids(data, "os-eval") == ["eval-007-more-00000", "eval-007-more-00001"]
    assert ids(data, "os-dev") == ["dev-001-dev-00000"]
    assert ids(data, "os-train-0317") == ["train-0223-training-00000"]
    assert ids(data, "os-std")[2:4] == ["std-004-Q1-00000", "std-007-more-00000"]
    assert len(ids(data)) == 7 and "public test set" not in caplog.text
    assert ids(data, "os-train") == ["train-001-notes-00000", "train-001-notes-00001", "train-004-Q1-00000"]
    assert "public test set" in caplog.text
    with pytest.raises(DrillyardError, match="Did you mean 'os-eval'"):
        ids(data, "os-evl")


def test_the_data_set_is_found_from_above_and_below(data):
    assert ids(data.parent) == ids(data.parent.parent) == ids(data.parents[2]) == ids(data / "data") == ids(data)
    assert ids(data / "data/4/Q1.json") == ["std-004-Q1-00000"]


def test_files_as_people_save_them_give_the_same_tasks(data):
    clean = load_tasks(data)
    for path in [*data.rglob("*.json"), *data.rglob("*.py")]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    for stray in ("._notes.json", "notes.json.bak", ".DS_Store"):
        (data / "data/1" / stray).write_bytes(b"\xff\0")
    assert load_tasks(data) == clean


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"start": {"file": "../secret"}}, "lies outside"),
        ({"start": {"file": "link"}}, "lies outside"),
        ({"start": {"file": "absent.sh"}}, "no script"),
        ({"start": {"code": "x", "language": "ruby"}}, "start.language"),
        ({"start": "x" * 200_000}, "longer than"),
        ({"create": {"local": "alpine"}}, "image"),
        ({"description": None}, "description"),
        ({"evaluation": {"check": []}}, "needs a `match`"),
        ({"evaluation": {"check": [None, "true"]}}, "there is none"),
        ({"evaluation": {"match": {"regex": "("}}}, "regular expression"),
    ],
)
def test_a_malformed_problem_is_named_and_the_others_load(tmp_path, change, cause):
    (tmp_path / "link").symlink_to("/etc/passwd")
    found = load_tasks(write_problems(tmp_path, counting() | change, counting() | {"create": [None]}))
    assert [task.id for task in found.tasks] == ["own-00001"]
    assert found.unreadable[0].id == "own-00000" and cause in found.unreadable[0].reason


def test_an_edited_index_file_selects_tasks(data, tmp_path):
    lines = ['{"index": "train-004-Q1-00000", "messages": []},', "", "# mine", '{"task_id": "dev-001-00000"}']
    lines += ["std-007-*", '{"index": 0}', '"std-004-Q1-00000"']
    (index := tmp_path / "mine.jsonl").write_text("\r\n".join(lines), encoding="utf-8-sig")
    rest = ["std-007-more-00000", "std-007-more-00001", "std-001-notes-00000"]
    assert ids(data, index) == ["train-004-Q1-00000", "dev-001-00000", *rest]
    index.write_text('[\n{"index": "std-004-Q1-00000"},\n0]')
    assert ids(data, index) == ["std-004-Q1-00000", "std-001-notes-00000"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\nstd-004-Q2-00000", "line 2: there is no task.*Did you mean 'std-004-Q1-00000'"),
        ('{"index": -1}', "no task -1"),
        ('{"index": true}', "expected an id"),
        ('{"index": "a', "line 1: not valid JSON"),
        ("# nothing", "lists no task"),
    ],
)
def test_a_wrong_index_file_is_refused(data, tmp_path, text, cause):
    (tmp_path / "bad.jsonl").write_text(text)
    with pytest.raises(DrillyardError, match=cause):
        ids(data, tmp_path / "bad.jsonl")


def test_exported_index_files_select_for_eval(data, tmp_path):
    splits = ("--split", "os-train", "--validation-split", "os-eval")
    cli("export", data, *splits, "--format", "index", "--out-dir", tmp_path / "out")
    first = (tmp_path / "out/train_indices.jsonl").read_text().splitlines()[0]
    assert json.loads(first) == {"index": "train-001-notes-00000", "messages": []}
    report = cli("eval", data, "--index", tmp_path / "out/valid_indices.jsonl", "--model", "oracle", "--json").json
    assert sorted(report["tasks"]) == ids(data, "os-eval") and report["passed"] == 2


def test_download_unpacks_the_folder_from_a_repository_archive(data, tmp_path):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("AgentBench-main/data/other/big.json", "{}")
        for path in data.rglob("*.*"):
            archive.write(path, f"AgentBench-main/data/os_interaction/{path.relative_to(data)}")
    (tmp_path / "main.zip").write_bytes(buffer.getvalue())
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/main.zip"
        report = cli("download", "agentbench-os", "--url", url, "--out-dir", tmp_path / "got", "--json").json
        server.shutdown()
    assert report["tasks"] == 7 and not list((tmp_path / "got").rglob("big.json"))
