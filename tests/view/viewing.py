import io
import json
import signal
import subprocess
from contextlib import contextmanager

import PIL.Image
from fastapi.testclient import TestClient
from support import PROGRAM

from drillyard import Episode, Fault, Grade, Image, Message, Reply, Step, Task, Text
from drillyard.core.files import Journal
from drillyard.core.records import Turn
from drillyard.rollout.run_folder import RunFolder, Slot
from drillyard.rollout.task_sets import TaskSet
from drillyard.view.server import make_app
from drillyard.view.study import Study

MARKUP = (
    "</pre></title>\"'><img id=planted src=x onerror=\"document.title='owned'\"><script>document.title='owned'</script>"
)


def screenshot():
    buffer = io.BytesIO()
    PIL.Image.new("RGB", (200, 400), "skyblue").save(buffer, "PNG")
    return Image(png=buffer.getvalue())


def episode_of(task, passed, said=MARKUP):
    step = Step(observation=(Message.of("user", said),), action=said, done=True, info={"tap": [0.25, 0.5], "x": MARKUP})
    opening = Message(role="user", content=(Text(text="Tap it."), screenshot()))
    outcome = Fault(error=MARKUP) if passed is None else Grade(passed=passed, reward=float(passed), evidence=MARKUP)
    turns = [Turn(reply=Reply(text=said), step=step)]
    return Episode(task=task, opening=[opening], turns=turns, stop="done", outcome=outcome, seconds={"step": 1})


def add_step(run, step):
    """Two groups: `odd` passes one attempt of two, and the other has a failure and a fault."""
    for group, (family, results) in enumerate({"odd": (True, False), MARKUP: (False, None)}.items()):
        task = Task(id=f"{family}-task", env="made-up", spec={"group": group}, labels={"family": family})
        for attempt, passed in enumerate(results):
            slot = Slot.of(task, attempt, phase="train", step=step, group=group)
            run.save(slot, episode_of(task, passed, f"Zürich {step} {MARKUP}"))
            if not group:
                turns = [{"tokens": ["tap", MARKUP], "advantages": [1 if passed else -1] * 2}]
                Journal(run.path / "credit.jsonl").append({"slot": slot.model_dump(), "turns": turns})
    run.metrics.append({"step": step, "pass_rate": 1 / 3, "reward_mean": step / 10, "loss": float("nan")})


@contextmanager
def viewing(*paths):
    with subprocess.Popen([*PROGRAM, "view", *paths, "--port", "0", "--json"], stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def evaluation(path, results, **settings):
    """A finished run of `eval`. `results` gives each task's attempts as True, False or None for a fault."""
    tasks = [Task(id=name, env="made-up", spec={"n": name}, labels={"family": name[0]}) for name in results]
    most = max(map(len, results.values()))
    with RunFolder.writing(path, "eval", {"model": "m", "num_solutions": most, **settings}) as run:
        run.record(TaskSet(tuple(tasks)))
        for task in tasks:
            for attempt, passed in enumerate(results[task.id]):
                run.save(Slot.of(task, attempt), episode_of(task, passed, f"{path.name} said {passed}"))
    return path


def client_of(*paths):
    """The viewer in this process."""
    study = Study(paths)
    study.read_all()
    return TestClient(make_app(study), base_url="http://127.0.0.1")
