"""A terminal task as the files of a Harbor or an Endless Terminals folder."""

import dataclasses
import json
import re
import tomllib
from collections.abc import Mapping, Sequence

import tomli_w

from drillyard.core.errors import TaskError
from drillyard.core.records import Episode, Task
from drillyard.core.stats import pass_at_k
from drillyard.core.world import Exporter, ExportJob
from drillyard.sandbox.file import File
from drillyard.sandbox.images.recipe import Recipe
from drillyard.worlds.terminal import endless
from drillyard.worlds.terminal.export import recipes, sif
from drillyard.worlds.terminal.files import read_files, text_files, write_files
from drillyard.worlds.terminal.folder import find, harbor_test_script
from drillyard.worlds.terminal.spec import DEFINITION, FINAL_TESTS, TEST_SCRIPT, Spec


async def _write_harbor(job: ExportJob) -> None:
    write_files(job.folder, harbor_files(job.task, job.settings.sandbox.base_image))


async def _write_endless(job: ExportJob) -> None:
    files = endless_files(job.task, job.settings.sandbox.base_image)
    files |= read_files(job.origin, ("solutions",)) if job.origin else {}
    files |= summary_file(job.model, job.episodes) if job.episodes else {}
    if job.build_sif:
        await sif.write_with_sif(job.task, files, job.folder, job.settings)
    else:
        write_files(job.folder, files)


EXPORTERS = {
    "harbor": Exporter(_write_harbor, find, beside={"base.Dockerfile": recipes.BASE_DOCKERFILE}),
    "endless": Exporter(_write_endless, find, require_sif=sif.require_apptainer),
}


def harbor_files(task: Task, base_image: str | None = None) -> dict[str, File]:
    """`base_image` replaces the base of an image that has to be converted."""
    spec = _spec(task)
    script = {TEST_SCRIPT: harbor_test_script()} if spec.reward_file == FINAL_TESTS else {}
    files = text_files({"task.toml": "", **script}) | dict(spec.files)
    if spec.recipe_file == DEFINITION:
        files = {path: file for path, file in files.items() if not path.startswith("environment/")}
        files |= {f"environment/{p}": file for p, file in recipes.dockerfile_of(_recipe(spec, base_image)).items()}
    return files


def endless_files(task: Task, base_image: str | None = None) -> dict[str, File]:
    spec = _spec(task)
    if FINAL_TESTS not in spec.files or spec.config.steps:
        raise TaskError(f"Endless Terminals grades with {FINAL_TESTS}, and this task has none. Use --format harbor.")
    names = {theirs: ours for ours, theirs in endless.RENAMED.items()}
    files = {"test_initial_state.py": File(endless.NO_INITIAL_TESTS.encode())}
    files |= {names.get(path, path): f for path, f in spec.files.items() if path.startswith(("tests/", "solution/"))}
    config = tomllib.loads(spec.text("task.toml"))
    if spec.recipe_file == DEFINITION:
        files |= spec.under("environment")
        if (text := spec.text(DEFINITION)).startswith(short := "Bootstrap: docker\nFrom: drillyard/base\n\n%post\n"):
            files["container.def"] = File(text.replace(short, recipes.header_of("builtin"), 1).encode())
        workdir = spec.config.environment.workdir or "/"
    else:
        files |= recipes.definition_of(recipe := _recipe(spec, base_image))
        workdir = spec.config.environment.workdir or recipe.workdir
    config.setdefault("environment", {})["workdir"] = workdir
    about = {
        "name": task.id,
        "description": spec.instruction.removesuffix("\n")
        + ("" if workdir == endless.HOME else endless.START_IN.format(workdir)),
        "truth": config.get("metadata", {}).pop("truth", ""),
    }
    texts = {
        "task.json": json.dumps(about, indent=2),
        "task.toml": tomli_w.dumps(config),
        "solutions/summary.json": "{}",
    }
    return files | text_files(texts)


def summary_file(model: str, episodes: Sequence[Episode]) -> Mapping[str, File]:
    """Graded episodes of one task, as Endless Terminals records them."""
    runs, passed = len(episodes), sum(episode.passed for episode in episodes)
    results = []
    for episode in episodes:
        assert episode.grade
        messages = [{"role": message.role, "content": message.text} for message in episode.opening]
        for turn in episode.turns:
            messages.append({"role": "assistant", "content": turn.reply.text})
            messages += [{"role": message.role, "content": message.text} for message in turn.step.observation]
        grade = episode.grade
        results.append(
            {"success": grade.passed, "messages": messages, "output": grade.evidence, "reward": grade.reward}
        )
    rates = {k: pass_at_k(runs, passed, k) for k in range(1, runs + 1)}
    summary = {"num_runs": runs, "num_success": passed, "pass_at_k": rates, "results": results}
    name = re.sub(r"[^\w.-]", "_", model).lstrip("._")[-100:]
    return {f"solutions/{name}_summary.json": File(json.dumps(summary, indent=1).encode())}


def _spec(task: Task) -> Spec:
    if (spec := Spec.from_task(task)).is_terminal_bench:
        raise TaskError("A Terminal-Bench 1 task has no folder in another layout. Use --format parquet or index.")
    return spec


def _recipe(spec: Spec, base_image: str | None) -> Recipe:
    recipe = spec.recipe()
    return dataclasses.replace(recipe, base=base_image or recipe.base)
