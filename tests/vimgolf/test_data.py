import io
import json
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pyarrow.parquet
import pytest
from support import cli

from drillyard.core import download
from drillyard.core.errors import DrillyardError
from drillyard.rollout.task_sets import load_tasks

ID = "9v0000000000000000000001"
PUBLISHED = {
    f"challenges/{ID}/challenge.json": {"in": {"data": "é\r\nb", "type": "rb"}, "out": {"data": "b", "type": "rb"}, "client": "0.5.0"},
    f"challenges/{ID}/metadata.json": {"href": "/x", "title": "Cut", "detail": "Cut it.", "challenge_hash": ID},
    f"challenges/{ID}/worst_solution.json": {"rank": "9", "solution": "ddZZ", "header": "Score: 4"},
}  # fmt: skip
SPEC = {"input": "é\nb\n", "target": "b\n", "type": "rb", "title": "Cut", "detail": "Cut it.", "solution": "ddZZ"}


def archive(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, value in files.items():
            zipped.writestr(name, json.dumps(value))
    return buffer.getvalue()


def flat(path, rows):
    path.write_bytes(("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))).encode())
    return path


@pytest.fixture
def mirror(tmp_path):
    """Serves the folder `mirror.folder` on loopback."""
    (folder := tmp_path / "mirror").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        server.folder, server.url = folder, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_archive_and_its_folders_load_alike(tmp_path):
    data = archive(PUBLISHED | {f"__MACOSX/challenges/{ID}/challenge.json": 0})
    (tmp_path / "challenges.zip").write_bytes(data)
    zipfile.ZipFile(io.BytesIO(data)).extractall(top := tmp_path / "mes défis")
    for path in (tmp_path / "challenges.zip", top, top / "challenges", top / "challenges" / ID):
        (task,) = load_tasks(path).tasks
        assert (task.id, task.env, task.spec) == (ID, "vimgolf-single-turn", SPEC)
    assert load_tasks(top, env="vimgolf-gym").tasks[0].env == "vimgolf-gym"


def test_bad_lines_of_the_flat_form_are_named_and_the_rest_load(tmp_path):
    good = {"id": ID, "input": "a\rb\r\n", "target": "", "type": "../x y", "metadata": {"detail": None}}
    bad = [{"input": "a"}, [], {"input": "a" * 70_000, "target": ""}, {"input": "\ud800", "target": ""}]
    found = load_tasks(flat(tmp_path / "mine.jsonl", [good, *bad]))
    assert [(t.spec["input"], t.spec["target"], t.spec["type"]) for t in found.tasks] == [("a\rb\n", "\n", "x.y")]
    assert [item.id for item in found.unreadable] == ["mine-3", "mine-5", "mine-7", "mine-9"]
    assert "line 3" in found.unreadable[0].reason and "'target'" in found.unreadable[0].reason
    assert "64 KiB" in found.unreadable[2].reason


def test_a_challenge_cannot_reach_outside_or_swell(tmp_path):
    (tmp_path / "outside.json").write_text(json.dumps(next(iter(PUBLISHED.values()))))
    (tmp_path / "c").mkdir()
    (tmp_path / "c/challenge.json").symlink_to(tmp_path / "outside.json")
    assert "inside its folder" in load_tasks(tmp_path / "c").unreadable[0].reason
    (tmp_path / "big.zip").write_bytes(archive({"a/challenge.json": "x" * (2 << 20)}))
    assert "1 MiB" in load_tasks(tmp_path / "big.zip").unreadable[0].reason
    (tmp_path / "cut.zip").write_bytes(archive(PUBLISHED)[:99])
    with pytest.raises(DrillyardError, match="Download it again"):
        load_tasks(tmp_path / "cut.zip")


def test_export_splits_challenges_and_names_the_chosen_environment(tmp_path):
    rows = [{"id": f"c{n}", "input": f"{n}", "target": "x", "metadata": {"detail": "Do it."}} for n in range(10)]
    flags = "--format", "parquet", "--train_ratio", 0.8, "--random_seed", 42, "--env", "vimgolf-gym"
    cli("export", flat(tmp_path / "c.jsonl", rows), *flags, "--output_dir", tmp_path / "out")
    train, held = (pyarrow.parquet.read_table(tmp_path / f"out/{name}.parquet").to_pylist() for name in ("train", "validation"))  # fmt: skip
    assert (len(train), len(held)) == (8, 2)
    found = {(r["challenge_id"], r["input"], r["output"], r["detail"], r["env_class"]) for r in train + held}
    assert found == {(f"c{n}", f"{n}\n", "x\n", "Do it.", "vimgolf-gym") for n in range(10)}


def test_a_failed_download_is_mended_by_repeating_it(tmp_path, mirror):
    command = "download", "vimgolf", "--out-dir", tmp_path / "data", "--url", f"{mirror.url}/c.zip", "--json"
    (mirror.folder / "c.zip").write_bytes(archive(PUBLISHED)[:200])
    assert "not a whole zip" in cli(*command, code=1).stderr and not list((tmp_path / "data").iterdir())
    (mirror.folder / "c.zip").write_bytes(archive(PUBLISHED))
    assert cli(*command).json == {"path": str(tmp_path / "data/vimgolf"), "downloaded": True, "tasks": 1}
    (mirror.folder / "c.zip").unlink()
    assert cli(*command).json["downloaded"] is False
    assert load_tasks(tmp_path / "data").tasks[0].spec == SPEC


def test_the_next_mirror_is_tried_and_only_wanted_files_are_kept(tmp_path, mirror):
    link = zipfile.ZipInfo("a/link.json")
    link.external_attr = 0o120777 << 16
    (mirror.folder / "c.zip").write_bytes(archive({"a/b.json": 1, "a/c.txt": 2, link: ".."}))
    assert download.fetch_and_unpack([f"{mirror.url}/gone.zip", f"{mirror.url}/c.zip"], tmp_path / "d", only=".json")
    assert [path.name for path in (tmp_path / "d/a").iterdir()] == ["b.json"]


@pytest.mark.parametrize(("name", "size", "cause"), [("../x", 1, "outside"), ("{}/x", 1, "outside"), ("x", 9999, "more than")])  # fmt: skip
def test_an_unsafe_archive_leaves_nothing(tmp_path, mirror, monkeypatch, name, size, cause):
    monkeypatch.setattr(download, "MAX_BYTES", 5000)
    (mirror.folder / "c.zip").write_bytes(archive({"first": 1, name.format(tmp_path): "a" * size}))
    with pytest.raises(DrillyardError, match=cause):
        download.fetch_and_unpack([f"{mirror.url}/c.zip"], tmp_path / "d")
    assert [path.name for path in tmp_path.iterdir()] == ["mirror"]
