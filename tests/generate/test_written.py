"""A scripted server stands in for the model. The sandboxes are real."""

import json
import re
import subprocess
import threading
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PROGRAM, chat_server, cli, completion, wait_until, write_task

from drillyard.core.errors import DrillyardError
from drillyard.core.generation import GenerateSettings
from drillyard.core.records import Reply
from drillyard.generate.generation import generate
from drillyard.rollout.task_sets import load_tasks
from drillyard.worlds.terminal.author.novelty import Novelty
from drillyard.worlds.terminal.author.replies import Unusable, parts_of
from drillyard.worlds.words import WORDS

GOOD = {
    "initial_tests": "import os\ndef test_input(): assert os.path.exists('/app/numbers')",
    "dockerfile": "FROM drillyard/base\nRUN mkdir /app && seq 9 > /app/numbers\nWORKDIR /app",
    "final_tests": "def test_total(): assert open('/app/total').read() == '45\\n'",
    "solution": "# step\ncat numbers\n# step\npaste -sd+ numbers | bc > total",
}


def tagged(**parts):
    return "".join(f"<{name}>\n{text}\n</{name}>" for name, text in parts.items())


def description(number):
    return f"Sum /app/numbers into /app/total. {' '.join(WORDS[20 * number : 20 * number + 20])}"


class Model:
    """Replies well, once it has used up the replies that are given for a stage. Each description is new."""

    def __init__(self, **scripts):
        self.scripts, self.calls, self.prompts = scripts, Counter(), []

    def __call__(self, body):
        self.prompts.append(prompt := body["messages"][0]["content"])
        stage = "repair" if "<problem>" in prompt else re.findall(r"Reply with <(\w+)>", prompt)[-1]
        number = self.calls[stage]
        self.calls[stage] += 1
        if number < len(self.scripts.get(stage, ())):
            return self.scripts[stage][number]
        if stage == "task":
            return tagged(task=description(number % 5), truth="The total is 45.")
        return tagged(**GOOD) if stage == "repair" else tagged(**{stage: GOOD[stage]})


async def write(model, folder, **settings):
    with chat_server(model) as server:
        given = {"num_tasks": 1, "repeats": 1, "model": "scripted", "base_url": server.url} | settings
        return await generate("terminal", GenerateSettings(**given), folder)


def attempts(folder):
    return [json.loads(line) for line in (folder / "generation.jsonl").read_text().splitlines()]


async def test_a_mistake_at_every_stage_is_repaired(tmp_path):
    model = Model(
        task=[completion("<think>Let me see. <task>no</task>", "length"), tagged(task=description(0))],
        initial_tests=[
            "def test(:",
            f"<think>```\nx\n```</think>Here:\n```python\n{GOOD['initial_tests']}\n```\nEnjoy",
        ],
        dockerfile=["FROM ubuntu", tagged(dockerfile="```dockerfile\nFROM drillyard/base\nRUN no-such-tool\n```")],
        final_tests=[
            completion("```python\ndef test_a():\n    assert 1", "length"),
            "import os\ndef test_a(): assert os.path.exists('/app/total')",
        ],
        solution=["true"],
        repair=[
            tagged(dockerfile="FROM drillyard/base"),
            tagged(dockerfile=GOOD["dockerfile"]),
            "Sorry about that.",
            tagged(solution=GOOD["solution"]),
            tagged(final_tests=GOOD["final_tests"]),
        ],
    )
    report = await write(model, tmp_path)
    assert (report.generated, report.rejected) == (1, 0)
    assert [stage.replies for stage in report.stages.values()] == [3, 0, 2, 4, 2, 1, 3]
    assert (report.stages["container"].prompt_tokens, report.stages["container"].completion_tokens) == (40, 20)
    said = "\n".join(model.prompts)
    for finding in (
        "was cut off",
        "no <truth>",
        "not valid Python",
        "no-such-tool: not found",
        "initial tests fail",
        "reference solution fails",
        "/app/total is emptied",
    ):
        assert finding in said
    (task,) = load_tasks(tmp_path).tasks
    assert task.labels["category"] in model.prompts[0]
    assert (tmp_path / task.id / "tests/test_final_state.py").read_text().strip() == GOOD["final_tests"]
    assert "45" not in (tmp_path / task.id / "instruction.md").read_text()


async def test_rejects_are_kept_with_their_reasons(tmp_path):
    write_task(tmp_path / "benchmark/secret", more={"instruction.md": f"First, {description(4)}, and much else."})
    same = tagged(task=description(1), truth="t")
    model = Model(
        task=[same, same, same, same.replace("Sum", "Add"), tagged(task=description(4), truth="t")],
        dockerfile=["FROM drillyard/base\nRUN false"],
        final_tests=["def test_a(): pass"],
    )
    report = await write(model, tmp_path / "out", num_tasks=2, jobs=1, repair_rounds=0, avoid=[tmp_path / "benchmark"])
    lines = attempts(tmp_path / "out")
    wanted = [
        "does not build",
        "Doing nothing passes",
        "every stage",
        "near duplicate",
        "benchmark/secret",
        "every stage",
    ]
    assert all(words in line["reason"] for words, line in zip(wanted, lines, strict=True)), lines
    assert [(stage.entered, stage.passed) for stage in report.stages.values()] == [
        (6, 6),
        (6, 4),
        (4, 4),
        (4, 3),
        (3, 3),
        (3, 3),
        (3, 2),
    ]
    assert (tmp_path / "out/.rejected" / lines[0]["id"] / "environment/Dockerfile").exists()
    assert len(load_tasks(tmp_path / "out").tasks) == 2


async def test_candidates_wait_on_the_model_together_and_use_the_given_topics(tmp_path):
    model, together = Model(), threading.Barrier(3, timeout=60)
    (tmp_path / "topics.toml").write_bytes(b'\xef\xbb\xbfcategories = ["Bee keeping"]\r\n')

    def answer(body):
        if "Invent one task" in body["messages"][0]["content"]:
            return tagged(task=description(together.wait()), truth="t")
        return model(body)

    assert (await write(answer, tmp_path / "out", num_tasks=3, topics=tmp_path / "topics.toml")).generated == 3
    assert {task.labels["family"] for task in load_tasks(tmp_path / "out").tasks} == {"bee-keeping"}


async def test_a_spent_budget_stops_the_run_and_a_larger_one_resumes_it(tmp_path):
    model = Model()
    report = await write(model, tmp_path, num_tasks=2, jobs=1, token_budget=7 * 15)
    assert (report.generated, report.error) == (1, None) and "tokens is spent" in report.stopped
    assert (await write(model, tmp_path, num_tasks=2)).generated == 2 and len(model.prompts) == 10


def test_a_killed_run_pays_for_no_reply_twice(tmp_path):
    model, killed = Model(), threading.Event()

    def answer(body):
        if "Write the reference solution" in body["messages"][0]["content"] and not killed.is_set():
            killed.wait(120)
            return "too late"
        return model(body)

    with chat_server(answer) as server:
        args = [
            "generate",
            "terminal",
            "--num-tasks",
            "1",
            "--model",
            "scripted",
            "--base-url",
            server.url,
            "--out-dir",
            tmp_path,
        ]
        with subprocess.Popen([*PROGRAM, *args]) as first:
            try:
                wait_until(lambda: len(server.requests) == 5)
            finally:
                first.kill()
        killed.set()
        assert cli(*args, "--json").json["generated"] == 1
    assert model.calls == dict.fromkeys(["task", *GOOD], 1)


def test_accepting_nothing_is_a_failure(tmp_path):
    with chat_server(lambda _: "I cannot help with that.") as server:
        flags = ["--model", "scripted", "--base-url", server.url, "--out-dir", tmp_path, "--max-attempts", 2]
        done = cli("generate", "terminal", *flags, code=1)
    assert "0 tasks" in done.stdout and "no <task>" in done.stderr and len(server.requests) == 8


async def test_a_failing_server_rejects_nothing(tmp_path):
    report = await write(lambda _: (400, {"error": "bad"}), tmp_path)
    assert (report.generated, report.rejected) == (0, 0) and "faults in a row" in report.error
    assert (await write(Model(), tmp_path)).generated == 1 and attempts(tmp_path)[0]["index"] == 0


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"base_url": None}, "--base-url"), ({"avoid": ["nowhere"]}, "--avoid"), ({"difficulties": ["esy"]}, "'easy'")],
)
async def test_wrong_settings_cost_no_reply(tmp_path, settings, words):
    with pytest.raises(DrillyardError, match=words):
        await write(model := Model(), tmp_path, **settings)
    assert not model.prompts


code = st.lists(st.text("abc $'#", min_size=1).map(str.strip).filter(bool), min_size=1).map("\n".join)
prose = st.text("xyz .\n")


@given(
    code,
    prose,
    st.sampled_from(["<solution>{}</solution>", "\n```bash\n{}\n```\n", "<solution>\n```\n{}\n```\n</solution>"]),
    st.booleans(),
)
def test_a_part_is_found_in_any_wrapping(script, talk, wrapping, truncated):
    text = f"<think><solution>no</solution></think>{talk}{wrapping.format(script)}{talk}"
    assert parts_of(Reply(text=text, truncated=truncated), ["solution"]) == {"solution": f"{script}\n"}


@given(code, st.sampled_from(["<think>x</think><solution>{}</solution>", "```bash\n{}\n```", "{}  "]), st.data())
def test_a_cut_off_part_is_never_used(script, wrapping, data):
    text = wrapping.format(script)
    with pytest.raises(Unusable):
        parts_of(Reply(text=text[: data.draw(st.integers(0, len(text) - 1))], truncated=True), ["solution"])


def test_a_fence_within_a_file_is_kept():
    script = "cat > README <<E\n```sh\nmake\n```\nE\n"
    for text in (f"```bash\n{script}```", f"<solution>```bash\n{script}```</solution>"):
        assert parts_of(Reply(text=text), ["solution"]) == {"solution": script}


@given(st.permutations(WORDS), st.integers(0, 49))
def test_one_changed_word_is_a_near_duplicate_and_other_words_are_not(words, place):
    novelty = Novelty(0.5)
    novelty.add("first", " ".join(words[:50]))
    assert "first" in novelty.objection(" ".join([*words[:place], "CHANGED", *words[place + 1 : 50]]))
    assert novelty.objection(" ".join(words[40:90])) is None
