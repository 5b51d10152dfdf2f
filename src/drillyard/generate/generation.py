"""`generate` without a model: draws tasks from a maker until enough have passed `check`."""

from collections.abc import Iterator
from pathlib import Path

from drillyard.core.files import Journal
from drillyard.core.progress import Progress
from drillyard.core.records import Frozen
from drillyard.evaluate.checking import check_task
from drillyard.generate.maker import GenerateSettings, maker
from drillyard.rollout.many import for_each
from drillyard.rollout.run_folder import RunFolder


class GenerateReport(Frozen):
    generated: int
    rejected: int
    error: str | None = None


async def generate(kind: str, settings: GenerateSettings, out_dir: Path) -> GenerateReport:
    supply, write = maker(kind).tasks(settings), maker(kind).write
    saved = {"world": kind, **settings.model_dump(mode="json")}
    with RunFolder.writing(out_dir, "generate", saved, may_change={"jobs", "num_tasks"}):
        journal = Journal(out_dir / "generation.jsonl")
        kept = {line["index"]: line["status"] == "ok" for line in journal}
        accepted, running = sum(kept.values()), 0
        progress = Progress("generate", settings.num_tasks - accepted)

        def indices() -> Iterator[int]:
            """Never more than are still needed, so the outcome does not depend on which check ends first."""
            for index in range(2 * settings.num_tasks + 20):
                if accepted + running >= settings.num_tasks:
                    return
                if index not in kept:
                    yield index

        async def make(index: int) -> None:
            nonlocal accepted, running
            running += 1
            task = supply(index)
            verdict = await check_task(task, settings)
            kept[index] = verdict.status == "ok"
            if kept[index]:
                write(task, out_dir)
                accepted += 1
                progress.advance()
            journal.append({"index": index, "id": task.id, **verdict.model_dump()})
            running -= 1

        while accepted < settings.num_tasks and next(indices(), None) is not None:
            await for_each(indices(), make, jobs=settings.jobs)
    error = f"Too many tasks were rejected. See {journal.path}." if accepted < settings.num_tasks else None
    return GenerateReport(generated=accepted, rejected=len(kept) - accepted, error=error)
