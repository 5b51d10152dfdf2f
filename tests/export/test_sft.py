"""A run's passing episodes as rows, and training on them."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import make_task

from drillyard.core.errors import DrillyardError
from drillyard.core.records import Episode, Grade, Message, Reply, Step, Task, Turn
from drillyard.evaluate.evaluation import EvalSettings, evaluate
from drillyard.export.sft import conversations, export_sft, read_conversations
from drillyard.policies.scripted import Script
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.rollout.task_sets import TaskSet

TASKS = TaskSet((make_task(), make_task("unsolved", tests="def test_never(): assert False\n")))
SOLVES = Script("<command>echo '<|im_'end'|>'</command>", "<command>touch /tmp/done</command>", Reply(text="Done."))
ROW = {"messages": [{"role": "user", "content": "é"}, {"role": "assistant", "content": "b"}]}


@pytest.fixture
async def exported(tmp_path):
    await evaluate(TASKS, EvalSettings(model="teacher", protocol="tools"), tmp_path / "run", policy=SOLVES)
    return export_sft(tmp_path / "run", tmp_path / "sft")


async def test_only_passing_episodes_are_written_and_output_stays_text(exported):
    [row] = map(json.loads, Path(exported.file).read_text().splitlines())
    assert (exported.exported, row["task"], len(row["messages"])) == (1, "task", 7)
    assert row["messages"][3]["content"].startswith("<\u2060|im_end|>")
    assert read_conversations(Path(exported.file))[0].messages[3].text.startswith("<|im_end|>")


async def test_a_run_without_a_passing_episode_is_refused_and_nothing_is_lost(tmp_path):
    await evaluate(TASKS, EvalSettings(model="nop"), tmp_path / "run")
    with pytest.raises(DrillyardError, match="no passing episode"):
        export_sft(tmp_path / "run", tmp_path)
    (tmp_path / "train.jsonl").write_text(json.dumps(ROW))
    with pytest.raises(DrillyardError, match="not an export"):
        export_sft(tmp_path / "run", tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "train.jsonl"]


def test_a_rewritten_history_starts_a_new_row():
    steps = [Step(observation=[Message.of("user", "b")]), Step(observation=[Message.of("user", "c")], keeps=1), Step()]
    turns = [Turn(reply=Reply(text=str(n)), step=step) for n, step in enumerate(steps)]
    episode = Episode(
        task=TASKS.tasks[0],
        opening=[Message.of("user", "a")],
        turns=turns,
        stop="done",
        outcome=Grade(passed=True, reward=1),
    )
    assert ["".join(message.text for message in row) for row in conversations(episode)] == ["a0b1", "ac2"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_rows_read_alike_however_they_were_saved(tmp_path, encoding):
    (tmp_path / "rows.jsonl").write_bytes(f"{json.dumps(ROW, ensure_ascii=False)}\r\n\r\n".encode(encoding))
    assert [message.text for message in read_conversations(tmp_path / "rows.jsonl")[0].messages] == ["é", "b"]


@pytest.mark.parametrize(
    "row", [[], {"text": "a"}, {"messages": ROW["messages"][:1]}, {"messages": "ab"}, {**ROW, "tools": [1]}]
)
def test_a_bad_row_is_named_by_its_line(tmp_path, row):
    (tmp_path / "train.jsonl").write_text(f"{json.dumps(ROW)}\n{json.dumps(row)}")
    with pytest.raises(DrillyardError, match="line 2"):
        read_conversations(tmp_path)


async def test_the_warm_start_learns_the_replies_of_rows_but_none_of_a_held_out_task(exported, tiny_model, runner):
    from drillyard.train.demonstrations import warm_start
    from drillyard.train.learner import Learner
    from drillyard.train.settings import TrainSettings

    own = {"steps": 3, "run": str(Path(exported.file).parent), "learning_rate": 1e-2}
    learner = Learner(TrainSettings(model=tiny_model, warm_start=own))
    first, _, last = await warm_start([], learner, runner)
    assert last < first - 0.5
    with pytest.raises(DrillyardError, match="held-out"):
        await warm_start([], learner, runner, held_out=TASKS.tasks)


@pytest.mark.slow
async def test_trl_trains_on_the_file_as_it_is(exported, tiny_model, tmp_path):
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    model = shutil.copytree(tiny_model, tmp_path / "model")
    shutil.copy(
        Path(find_spec("trl").origin).with_name("chat_templates") / "qwen2_5.jinja", model / "chat_template.jinja"
    )
    rows = Dataset.from_json(exported.file, cache_dir=str(tmp_path / "cache"))
    config = SFTConfig(
        str(tmp_path / "out"), max_steps=1, use_cpu=True, bf16=False, report_to="none", save_strategy="no"
    )
    trainer = SFTTrainer(str(model), config, train_dataset=rows)
    assert trainer.train().training_loss > 0
    text = trainer.processing_class.decode(trainer.train_dataset[0]["input_ids"])
    assert (
        '{"name": "bash", "arguments": {"command": "touch /tmp/done"}}' in text and "Run a command in the shell" in text
    )


def test_held_out_episodes_stay_out_once_a_training_run_is_regraded(tmp_path):
    turns, grade = [Turn(reply=Reply(text="b"), step=Step())], Grade(passed=True, reward=1)
    with RunFolder.writing(tmp_path / "run", "eval", {"regraded_from": "training"}) as run:
        for task, phase in zip(TASKS.tasks, ("train", "eval"), strict=True):
            run.save(Slot.of(task, 0, phase=phase), Episode(task=task, turns=turns, stop="done", outcome=grade))
    report = export_sft(tmp_path / "run", tmp_path / "sft")
    assert (report.exported, report.skipped) == (1, {"held out from training": 1})


async def test_missing_rows_stop_training_before_a_model_is_loaded(tmp_path):
    from drillyard.train.settings import TrainSettings
    from drillyard.train.training import train

    settings = TrainSettings(model=str(tmp_path), warm_start={"steps": 1, "run": str(tmp_path / "rows.jsonl")})
    with pytest.raises(DrillyardError, match=r"Cannot read .*rows"):
        await train(TASKS, settings, tmp_path / "run")


def test_a_row_of_a_served_task_has_the_digest_of_its_files(tmp_path):
    served = Task(id="a", env="remote", spec={"digest": TASKS.tasks[0].digest}, servers=("http://127.0.0.1:1",))
    turns, grade = [Turn(reply=Reply(text="b"), step=Step())], Grade(passed=True, reward=1)
    with RunFolder.writing(tmp_path / "run", "eval", {}) as run:
        run.save(Slot.of(served, 0), Episode(task=served, turns=turns, stop="done", outcome=grade))
    assert json.loads(Path(export_sft(tmp_path / "run", tmp_path).file).read_text())["digest"] == TASKS.tasks[0].digest
