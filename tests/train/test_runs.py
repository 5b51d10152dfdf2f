import json
import signal
import subprocess

import pytest
import torch
from safetensors.torch import load_file
from support import EXAMPLES, MODEL, PROGRAM, cli, make_task, wait_until
from tokenizers import Tokenizer, models
from toy_world import Toy, toy
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from drillyard import DrillyardError, FaultError, evaluate_model, generate_tasks, load_tasks, read_episodes, train_model
from drillyard.core.files import Journal
from drillyard.rollout.run_folder import RunFolder
from drillyard.train.credit import Batch
from drillyard.train.curriculum import Curriculum
from drillyard.train.learner import Learner
from drillyard.train.settings import TrainSettings

EASY = [toy(f"easy-{n}") for n in range(3)]
NEVER = [toy(f"never-{n}", "window", "never") for n in range(3)]


@pytest.fixture
def run(tiny_model, tmp_path):
    def train(tasks=EASY, name="run", **settings):
        defaults = {"model": tiny_model, "tasks_per_step": 2, "learning_rate": 3e-3, "limits": {"max_tokens": 1}}
        report = train_model(tasks, out_dir=tmp_path / name, **defaults | settings)
        return report, list(Journal(tmp_path / name / "metrics.jsonl"))

    return train


def toy_file(path, *lines):
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return str(path)


def same_weights(*runs):
    first, second = (load_file(run / "model/model.safetensors") for run in runs)
    return all(torch.equal(first[name], second[name]) for name in first)


def without_times(metrics):
    return [{k: pytest.approx(v, abs=1e-5) for k, v in line.items() if "seconds" not in k} for line in metrics]


@pytest.fixture(scope="module")
def speller(tmp_path_factory):
    """A random model with a vocabulary of a few letters, so that it tries each of them often."""
    folder = tmp_path_factory.mktemp("speller")
    letters = Tokenizer(models.BPE({letter: n for n, letter in enumerate("?.$abcde")}, [], unk_token="?"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=letters, eos_token="$")
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }}${% endfor %}"
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=8, initializer_range=0.1, **sizes)).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    "settings", [{}, {"algorithm": "ppo", "epochs": 2}, {"lora_rank": 8}, {"shuffle_rewards": True}]
)
def test_a_tiny_model_learns_from_true_rewards_only(run, speller, settings):
    tasks = [toy("e", "e"), toy("b", "b")]
    report, metrics = run(tasks, model=speller, steps=40, group_size=16, **settings)
    after = evaluate_model(tasks, model=report["model"], num_solutions=32, limits={"max_tokens": 1})["pass_at_k"]["1"]
    assert metrics[0]["pass_rate"] < 0.3
    assert after < 0.4 if "shuffle_rewards" in settings else after > 0.7


@pytest.mark.parametrize("settings", [{}, {"algorithm": "ppo", "lora_rank": 2, "curriculum": True, "guide": True}])
def test_two_and_two_steps_equal_four_across_an_epoch(run, tmp_path, settings):
    tasks = [*EASY[:2], *NEVER[:2]]
    _, unbroken = run(tasks, "unbroken", steps=4, **settings)
    run(tasks, steps=2, **settings)
    assert not same_weights(tmp_path / "run", tmp_path / "unbroken")
    report, resumed = run(tasks, steps=4, **settings)
    assert report["steps"] == 4 and same_weights(tmp_path / "run", tmp_path / "unbroken")
    assert without_times(resumed) == without_times(unbroken)


@pytest.mark.slow
def test_a_killed_run_ends_where_an_unbroken_one_does(tiny_model, tmp_path, with_toy):
    tasks = toy_file(tmp_path / "tasks.toy", *({"name": name, "turns": 2} for name in "abc"))
    args = ["train", tasks, "--model", tiny_model, "--steps", "12", "--max-tokens", "1", "--warm-start", "1"]
    args += ["--set", "checkpoint_every=3", "--set", "tasks_per_step=2", "--out-dir"]
    cli(*args, tmp_path / "unbroken", env=with_toy)
    with subprocess.Popen([*PROGRAM, *args, tmp_path / "killed"], env=with_toy, stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if line.startswith(b"step 4/"))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert cli(*args, tmp_path / "killed", "--json", env=with_toy).json["steps"] == 12
    assert same_weights(tmp_path / "killed", tmp_path / "unbroken")
    metrics = list(Journal(tmp_path / "killed/metrics.jsonl"))
    assert [line["step"] for line in metrics] == list(range(1, 13))
    assert all({"reward_mean", "loss", "grad_norm"} <= line.keys() for line in metrics)


def test_other_tasks_or_settings_do_not_resume_a_run(run, tmp_path):
    run(steps=1)
    with pytest.raises(DrillyardError, match="was run with tasks"):
        run(NEVER, steps=2)
    with pytest.raises(DrillyardError, match="was run with seed"):
        run(steps=2, seed=1)
    (tmp_path / "run/checkpoint.pt").write_bytes(b"torn")
    with pytest.raises(DrillyardError, match="is damaged"):
        run(steps=2)


def test_one_faulty_task_in_eight_leaves_seven_to_train(run):
    _, [line] = run([*(toy(str(n)) for n in range(7)), toy("bad", fault=True)], steps=1, tasks_per_step=8)
    assert (line["faults"], line["faulted_share"]) == (8, 1 / 8) and line["grad_norm"] > 0
    with pytest.raises(DrillyardError, match=r"16 of 16 episodes were faults.*grader is down"):
        run([toy("bad", fault=True)], "all")


def test_a_run_that_faults_stop_resumes_from_its_last_step(run, tmp_path, monkeypatch):
    async def grade(self, grade=Toy.grade):
        if len(list(Journal(tmp_path / "run/metrics.jsonl"))) == 2:
            raise FaultError("the grader is down")
        return await grade(self)

    run(EASY, "unbroken", steps=3, max_fault_share=0.1)
    with monkeypatch.context() as patch, pytest.raises(DrillyardError, match="to resume"):
        patch.setattr(Toy, "grade", grade)
        run(steps=3, max_fault_share=0.1)
    assert torch.load(tmp_path / "run/checkpoint.pt")["position"]["step"] == 2
    run(steps=3, max_fault_share=0.1)
    assert same_weights(tmp_path / "run", tmp_path / "unbroken")


def test_a_run_without_signal_says_so_and_stops(run):
    report, metrics = run(NEVER, steps=100, refills=2)
    assert report["steps"] == 5 and "no learning signal" in report["error"]
    assert all((m["all_fail_share"], m["equal_reward_share"], m["episodes"]) == (1, 1, 48) for m in metrics)
    report, metrics = run([toy("free", "")], "solved", steps=100)
    assert (report["steps"], report["error"], metrics[0]["all_pass_share"]) == (5, None, 1)


@pytest.mark.parametrize("how", ["guide", "references", "episodes"])
def test_a_reference_teaches_what_sampling_never_finds(run, tmp_path, how):
    settings = {"guide": True, "steps": 20}
    if how != "guide":
        settings = {"warm_start": {"steps": 20, "learning_rate": 0.01}, "steps": 0}
    if how == "episodes":
        evaluate_model(NEVER, model="oracle", out_dir=tmp_path / "passing")
        settings["warm_start"]["run"] = str(tmp_path / "passing")
    held_out = toy_file(tmp_path / "held-out.toy", {"name": "other", "want": "window"})
    report, _ = run(NEVER, eval_tasks=held_out, learning_rate=0.01, train_embeddings=True, **settings)
    assert report["eval_pass_rate"] == 1
    evaluations = [(line["step"], line["pass_rate"]) for line in Journal(tmp_path / "run/evaluations.jsonl")]
    assert how != "guide" or (evaluations[0] == (0, 0) and [step for step, _ in evaluations] == [0, 10, 20])


def test_a_reference_that_fails_is_never_imitated(run):
    with pytest.raises(DrillyardError, match="no solution that passes"):
        run([make_task(solution="true")], warm_start={"steps": 1})


def test_a_reference_that_runs_a_file_which_no_agent_has_is_skipped_and_counted(run, tmp_path, caplog):
    typed, hidden = make_task(), make_task(solution='dirname "$0"; touch /tmp/done').model_copy(update={"id": "hidden"})
    assert evaluate_model([hidden], model="oracle")["passed"] == 1
    limits = {"max_tokens": 1, "max_turns": 2}
    _, [line] = run([typed, hidden], steps=1, group_size=1, guide=True, warm_start={"steps": 2}, limits=limits)
    assert (line["guided_share"], line["skipped_demonstrations"]) == (0.5, 1)
    assert "skipped 1 solutions that do not pass when the agent types them: hidden" in caplog.text
    with pytest.raises(DrillyardError, match="no solution that passes"):
        run([hidden], "hidden", warm_start={"steps": 1})


def test_a_held_out_task_may_not_be_trained_on(run, tmp_path):
    with pytest.raises(DrillyardError, match="easy-1 is both a training and a held-out task"):
        run(eval_tasks=toy_file(tmp_path / "held-out.toy", {"name": "easy-1"}))


def test_the_curriculum_turns_to_what_is_sometimes_solved(run, tmp_path):
    run([*EASY, *NEVER, toy("free", "", "free")], steps=12, tasks_per_step=6, curriculum=True, learning_rate=1e-9)
    late = [e.task.labels["family"] for slot, e in RunFolder(tmp_path / "run").episodes() if slot.step > 6]
    assert late.count("toy") > 0.7 * len(late)


def test_one_run_mixes_worlds_and_draws_fresh_tasks(run, tmp_path):
    generate_tasks("terminal", tmp_path / "tasks", num_tasks=1, families=["make-file"])
    [given] = load_tasks(tmp_path / "tasks")
    settings = {"curriculum": True, "fresh_share": 1, "limits": {"max_tokens": 1, "max_turns": 1}, "group_size": 2}
    run(steps=1, tasks_per_step=6, mix=[str(tmp_path / "tasks")], **settings)
    tasks = {episode.task.id: episode.task for episode in read_episodes(tmp_path / "run")}
    fresh = [task for task in tasks.values() if task.env == "terminal"]
    assert 0 < len(fresh) < len(tasks) and given.id not in tasks
    assert {task.labels["family"] for task in fresh} == {"make-file"}


async def test_each_epoch_uses_every_task_once(runner):
    curriculum = Curriculum(EASY, TrainSettings(model="m"))
    drawn = [task.id for step in (1, 2, 3) for task in await curriculum.draw(step, 2, runner)]
    assert sorted(drawn[:3]) == sorted(drawn[3:]) == [task.id for task in EASY]


def test_a_saved_step_reproduces_its_loss_and_credit(run, tmp_path):
    _, [line] = run([toy("a", turns=2)], steps=1, tasks_per_step=1, reduction="token", limits={"max_tokens": 2})
    folder = RunFolder(tmp_path / "run")
    learner = Learner(TrainSettings(**{k: v for k, v in folder.header["settings"].items() if k != "tasks"}))
    episodes = [episode for _, episode in sorted(folder.episodes(), key=lambda pair: pair[0].attempt)]
    again = learner.update(Batch([episodes], learner.settings).rows())
    assert (again["loss"], again["grad_norm"]) == (pytest.approx(line["loss"]), pytest.approx(line["grad_norm"]))
    credits = list(Journal(tmp_path / "run/credit.jsonl"))
    assert len(credits) == 8
    for credit in credits:
        episode = episodes[credit["slot"]["attempt"]]
        assert [len(turn["tokens"]) for turn in credit["turns"]] == [2, 2]
        assert (credit["turns"][0]["advantages"][0] > 0) == episode.passed


def test_metrics_reach_tensorboard(run, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    _, metrics = run(steps=2, loggers=["tensorboard"])
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Scalars("entropy")
    assert [(event.step, event.value) for event in events] == [
        (m["step"], pytest.approx(m["entropy"])) for m in metrics
    ]


@pytest.mark.slow
def test_metrics_reach_wandb(tiny_model, tmp_path, with_toy):
    tasks = toy_file(tmp_path / "tasks.toy", {"name": "a"})
    offline = {"WANDB_MODE": "offline", "WANDB_BASE_URL": "http://127.0.0.1:9", "HOME": str(tmp_path)}
    args = ("--model", tiny_model, "--steps", 1, "--max-tokens", 1, "--logger", "wandb", "--out-dir", tmp_path / "run")
    cli("train", tasks, *args, env=with_toy | offline)
    wait_until(lambda: any(b"all_fail_share" in path.read_bytes() for path in tmp_path.glob("run/wandb/*/*.wandb")))


@pytest.mark.slow
def test_the_real_model_trains_on_the_examples(tmp_path):
    args = ("--model", MODEL, "--max-turns", 8, "--max-tokens", 4, "--json")
    more = ("--guide", "--steps", 1, "--set", "group_size=2", "--set", "tasks_per_step=3", "--lora-rank", 4)
    trained = cli("train", EXAMPLES, *args, *more, "--out-dir", tmp_path).json
    [line] = Journal(tmp_path / "metrics.jsonl")
    assert line["guided_share"] == 1 and line["grad_norm"] > 0 and (tmp_path / "adapter/adapter_config.json").exists()
    result = cli("eval", EXAMPLES, "--model", trained["model"], "--max-turns", 1, "--max-tokens", 4, "--json").json
    assert (result["episodes"], result["faults"]) == (3, 0)
