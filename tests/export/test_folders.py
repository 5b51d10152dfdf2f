import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import DONE_TEST, EXAMPLES, ROOT, cli, make_task, play, seen, write_task

from drillyard.core.errors import TaskError
from drillyard.core.settings import CheckSettings
from drillyard.evaluate.checking import check
from drillyard.export.exporting import ExportSettings, export
from drillyard.rollout.task_sets import load_tasks
from drillyard.sandbox.file import File
from drillyard.worlds.terminal.export.folders import endless_files, harbor_files
from drillyard.worlds.terminal.files import write_files
from drillyard.worlds.terminal.spec import Spec

DEFINITION = """Bootstrap: docker
From: drillyard/base

%files
    seed.txt /srv/seed.txt

%post
    mkdir -p /home/user
    cat > /home/user/notes <<EOF
$(cat /srv/seed.txt) grown
EOF
"""


def episode(success, *commands):
    replies = [{"role": "assistant", "content": f"<think>hm</think><command>{c}</command>"} for c in commands]
    return {"success": success, "messages": [{"role": "user", "content": "Do it."}, *replies]}


def write_endless(folder, **changes):
    results = [
        episode(False, "ls"),
        episode(True, "ls", "pwd", "touch /tmp/done"),
        episode(True, "ls", "touch /tmp/done"),
    ]
    texts = {
        "task.json": json.dumps({"name": "x", "description": "Create /tmp/done.", "truth": "It exists."}),
        "container.def": DEFINITION,
        "seed.txt": "seed",
        "container.sif": "not read",
        "test_initial_state.py": "def test_notes(): assert open('/home/user/notes').read() == 'seed grown\\n'",
        "test_final_state.py": DONE_TEST,
        "solutions/m_summary.json": json.dumps({"results": results}),
    }
    write_files(folder, {name: File(text.encode()) for name, text in (texts | changes).items() if text is not None})
    return folder


async def test_an_endless_folder_is_read_with_its_shortest_recorded_success(tmp_path):
    (task,) = load_tasks(write_endless(tmp_path / "t")).tasks
    spec = Spec.from_task(task)
    assert spec.text("solution/solve.sh") == "#!/bin/bash\n# step\nls\n# step\ntouch /tmp/done\n"
    assert "It exists." in spec.text("task.toml") and "environment/container.sif" not in spec.files
    assert seen(await play(task, "echo ~ $PWD; cat notes")) == "/home/user /home/user\nseed grown\n[exit code 0]"


def test_bom_and_crlf_change_no_endless_folder(tmp_path):
    clean, saved = (write_endless(tmp_path / name / "t") for name in "ab")
    for path in (*saved.glob("*.py"), *saved.rglob("*.json"), saved / "container.def"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_tasks(saved) == load_tasks(clean)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"container.def": "\n"}, "container.def is missing or empty"),
        ({"task.json": None}, "task.json is missing"),
        ({"task.json": "{\n,"}, "task.json, line 2"),
        ({"task.json": "[]"}, "description"),
        ({"solutions/m_summary.json": '{"results": [3]}'}, "not a summary"),
    ],
)
def test_a_malformed_endless_folder_is_named(tmp_path, changes, reason):
    assert reason in load_tasks(write_endless(tmp_path / "t", **changes)).unreadable[0].reason


async def test_a_round_trip_keeps_every_verdict(tmp_path):
    source = tmp_path / "0"
    write_endless(source / "native")
    write_task(source / "unproven", solution=None)
    write_task(source / "weak", solution="echo 1 > /tmp/done")
    write_task(source / "broken", setup="RUN false")
    shutil.copytree(EXAMPLES / "recover-deleted-file", source / "example")
    wanted = {"native": "ok", "example": "ok", "unproven": "unproven", "weak": "weak", "broken": "broken"}
    for number, name in enumerate(("endless", "harbor"), 1):
        await export(load_tasks(source), ExportSettings(format=name), tmp_path / str(number))
        source = tmp_path / str(number)
        report = await check(load_tasks(source), CheckSettings(repeats=1))
        assert {name: verdict.status for name, verdict in report.tasks.items()} == wanted, report
    assert (tmp_path / "1/native/solutions/m_summary.json").exists() and (tmp_path / "2/native/tests/test.sh").exists()
    assert json.loads((tmp_path / "1/native/task.json").read_text())["truth"] == "It exists."


async def test_conversion_unpacks_an_added_archive_and_refuses_a_second_stage(tmp_path):
    write_files(tmp_path / "in", {"sub/a": File(b"packed\n", 0o640)})
    packed = Path(shutil.make_archive(tmp_path / "pack", "gztar", tmp_path / "in")).read_bytes()
    spec = Spec.from_task(make_task(setup="ADD --chown=nobody pack.tgz /srv/new/"))
    write_files(tmp_path / "t", {**spec.files, "environment/pack.tgz": File(packed)})
    for _ in ("as written", "as a definition", "as a Dockerfile again"):
        (task,) = load_tasks(tmp_path / "t").tasks
        look = "cd /srv/new/sub; cat a; stat -c '%U %a' a"
        assert seen(await play(task, look)) == "packed\nnobody 640\n[exit code 0]"
        convert = harbor_files if (tmp_path / "t/container.def").exists() else endless_files
        write_files(tmp_path / "t", {path: File(file.data, file.mode) for path, file in convert(task).items()})
    with pytest.raises(TaskError, match="cannot take files from a stage"):
        endless_files(make_task(setup="FROM drillyard/base\nCOPY --from=0 /etc/issue /"))


@pytest.mark.parametrize("size", [10, 200_000])
async def test_conversion_keeps_awkward_files_users_and_variables(tmp_path, size):
    awkward = "it's\r\n%post\n{{ x }} $HOME `id` \\ é"
    setup = (
        'ENV GREETING="a b"\nCOPY data/ "/srv/data/"\nRUN useradd -m guest\nUSER guest\nWORKDIR /work/in\n'
        "ENV PATH=/opt/bin:$PATH\nCOPY --chown=guest data/big /opt/deep/er/\n"
        "RUN <<'EOF'\ncat > made <<END\n%files $GREETING\nEND\nEOF"
    )
    task = make_task(setup=setup, more={"environment/data/a b": awkward, "environment/data/big": "x" * size})
    look = (
        "pwd; echo $GREETING $PATH; cat made; stat -c '%U %a' made /opt /opt/deep /work /srv/data/*; md5sum /srv/data/*"
    )
    before = seen(await play(task, look))
    assert "%files a b\nguest" in before
    for files_of in (endless_files, harbor_files):
        write_files(tmp_path / "t", files_of(task))
        (task,) = load_tasks(tmp_path / "t").tasks
        assert seen(await play(task, look)) == before
        assert Spec.from_task(task).text("instruction.md") == "Create /tmp/done.\n"


def test_a_definitions_variables_are_converted_or_refused_but_never_dropped():
    def converted(lines):
        text = f"Bootstrap: docker\nFrom: drillyard/base\n%environment\n{lines}\n"
        task = make_task(more={"environment/Dockerfile": None, "environment/container.def": text})
        return harbor_files(task)["environment/Dockerfile"].data.decode()

    assert converted("  # both\n  chmod 755 .\n  export A=1 B='x y'").endswith("ENV A=1\nENV B='x y'\n")
    for line in (". /opt/venv/bin/activate", 'A="$(date)"', "%post\necho A=1 >> $APPTAINER_ENVIRONMENT"):
        with pytest.raises(TaskError, match="A Dockerfile"):
            converted(line)


def test_a_data_file_beside_a_definition_keeps_its_bytes(tmp_path):
    (task,) = load_tasks(write_endless(tmp_path / "t", **{"seed.txt": "\ufeffa\r\n"})).tasks
    assert Spec.from_task(task).files["environment/seed.txt"].data == b"\xef\xbb\xbfa\r\n"


def test_a_runs_episodes_are_recorded_and_a_task_that_does_not_fit_is_skipped(tmp_path):
    write_task(tmp_path / "in/good")
    write_task(tmp_path / "in/script", tests=None, more={"tests/test.sh": "echo 1 > /logs/verifier/reward.txt"})
    cli("eval", tmp_path / "in", "--model", "oracle", "--num-solutions", 2, "--out-dir", tmp_path / "run")
    flags = ["--format", "endless", "--out-dir", tmp_path / "out", "--filter-run", tmp_path / "run", "--json"]
    assert list(cli("export", tmp_path / "in", *flags).json["skipped"]) == ["script"]
    summary = json.loads((tmp_path / "out/good/solutions/oracle_summary.json").read_text())
    assert (summary["num_runs"], summary["num_success"], summary["pass_at_k"]) == (2, 2, {"1": 1, "2": 1})


async def test_folders_are_split_on_request_and_nothing_is_written_over(tmp_path):
    for name in "ab":
        write_task(tmp_path / "in" / name, toml=f"[metadata]\nfamily = '{name}'", more={"instruction.md": name})
    tasks = load_tasks(tmp_path / "in")
    for _ in range(2):
        await export(tasks, ExportSettings(format="harbor", hold_out=["b"]), tmp_path / "out")
    assert [task.id for task in load_tasks(tmp_path / "out/validation").tasks] == ["b"]
    for folder in ("in", "out"):
        with pytest.raises(Exception, match="is not part of this export"):
            await export(tasks, ExportSettings(format="harbor", hold_out=["a"]), tmp_path / folder)


@pytest.mark.slow
def test_generate_writes_endless_folders(tmp_path):
    cli("generate", "terminal", "--num-tasks", 1, "--family", "copy-file", "--format", "endless", "--out-dir", tmp_path)
    (folder,) = tmp_path.glob("copy-file-*")
    assert {"task.json", "container.def", "test_initial_state.py", "test_final_state.py", "solutions"} <= set(
        os.listdir(folder)
    )
    assert cli("eval", tmp_path, "--model", "oracle", "--json").json["passed"] == 1


@pytest.mark.slow
def test_a_sif_holds_the_tasks_image(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join([os.environ["PATH"], *map(str, ROOT.glob(".venv-apptainer/bin"))]))
    write_endless(tmp_path / "in/t")
    cli("export", tmp_path / "in", "--format", "endless", "--build-sif", "--out-dir", tmp_path / "out")
    with (tmp_path / "root.squashfs").open("wb") as file:
        listed = subprocess.check_output(["apptainer", "sif", "list", tmp_path / "out/t/container.sif"], text=True)
        number = next(line.split()[0] for line in listed.splitlines() if "Squashfs" in line)
        subprocess.run(["apptainer", "sif", "dump", number, tmp_path / "out/t/container.sif"], stdout=file, check=True)
    assert (
        subprocess.check_output(["unsquashfs", "-cat", tmp_path / "root.squashfs", "home/user/notes"])
        == b"seed grown\n"
    )
