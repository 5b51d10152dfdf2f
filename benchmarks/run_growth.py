"""Do a run's time, memory and disk grow linearly? Each measure is taken at a tenth of its size too, as its own peer.

Turns: an episode with a local model's tokens, 200 more of them each turn, is stored and read. Tasks and episodes: a
finished run of one-turn episodes is resumed, which reads all of it and writes the report.
"""

import argparse
import json
import resource
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from drillyard import Episode, Grade, Reply, Step, Task, Tokens, evaluate_model, read_episodes
from drillyard.core.records import Turn
from drillyard.evaluate.evaluation import EvalSettings
from drillyard.rollout.episode_lines import stored
from drillyard.rollout.run_folder import RunFolder, Slot

PASSED = Grade(passed=True, reward=1)


def turns(count: int, run: Path) -> dict[str, float]:
    task, ids, played = Task(id="t", env="terminal", spec={}), tuple(range(1000, 1000 + 200 * count)), []
    for end in range(100, len(ids), 200):
        tokens = Tokens(prompt_ids=ids[:end], sampled_ids=ids[end : end + 100], logprobs=(-0.5,) * 100)
        played.append(
            Turn(reply=Reply(text="", tokens=tokens.after(played[-1].reply.tokens if played else None)), step=Step())
        )
    started = time.process_time()
    with RunFolder.writing(run, "eval", {}) as folder:
        folder.save(Slot.of(task, 0), Episode(task=task, turns=tuple(played), stop="done", outcome=PASSED))
    list(read_episodes(run))
    spent = time.process_time() - started
    tracemalloc.start()
    [episode] = read_episodes(run)
    assert len(episode.turns) == count
    return {"cpu_s": spent, "memory_mib": tracemalloc.get_traced_memory()[0] / 2**20}


def resuming(count: int, attempts: int, run: Path) -> dict[str, float]:
    tasks = [Task(id=f"t{n}", env="terminal", spec={"n": n}) for n in range(count)]
    episode = Episode(task=tasks[0], turns=(Turn(reply=Reply(text="ls"), step=Step()),), stop="done", outcome=PASSED)
    settings, line = EvalSettings(model="nop", num_solutions=attempts), json.dumps(stored(episode))
    with RunFolder.writing(run, "eval", settings.model_dump(mode="json")), (run / "episodes.jsonl").open("w") as file:
        (run / "tasks.jsonl").write_text(
            "".join(f'{{"digest": "{t.digest}", "task": {t.model_dump_json()}}}\n' for t in tasks)
        )
        for task in tasks:
            file.writelines(
                f'{{"slot": {Slot.of(task, n).model_dump_json()}, "episode": {line}}}\n' for n in range(attempts)
            )
    started = time.process_time()
    assert evaluate_model(tasks, model="nop", num_solutions=attempts, out_dir=run)["passed"] == count * attempts
    return {
        "cpu_s": time.process_time() - started,
        "memory_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def measure(job: Callable[..., dict[str, float]], *sizes: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as top, ProcessPoolExecutor(1) as pool:
        found = pool.submit(job, *sizes, Path(top)).result()
        return found | {"disk_mib": sum(path.stat().st_size for path in Path(top).iterdir()) / 2**20}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--attempts", type=int, default=10)
    args = parser.parse_args()
    for name, job, size, more in (("turns", turns, args.turns, ()), ("tasks", resuming, args.tasks, (args.attempts,))):
        tenth, whole = (measure(job, count, *more) for count in (size // 10, size))
        print(
            f"{size} {name}:",
            ", ".join(f"{k} {v:.3g} ({v / tenth[k]:.1f}x a tenth)" for k, v in whole.items()),
            flush=True,
        )


if __name__ == "__main__":
    main()
