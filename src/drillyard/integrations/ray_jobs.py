"""drillyard commands as Ray Jobs. Ray keeps the queue, the logs and the states."""

import logging
import os
import secrets
import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from drillyard.core.errors import DrillyardError, UsageError, suggest
from drillyard.rollout.runners.ray.pool import require_ray

RUNNABLE = ("eval", "generate", "quickstart", "train")


class Jobs:
    """Used with `with`, which turns Ray's errors into ours."""

    def __init__(self, url: str) -> None:
        if not url.startswith(("http://", "https://")):
            raise UsageError(f"--ray takes the dashboard's URL here, such as http://127.0.0.1:8265, not {url!r}.")
        require_ray()
        self._url = url

    def __enter__(self) -> Self:
        from ray.job_submission import JobSubmissionClient

        logging.getLogger("ray").setLevel(logging.ERROR)
        os.environ.pop("RAY_ADDRESS", None)  # Ray would prefer it to the address that was asked for
        try:
            self._client: Any = JobSubmissionClient(self._url)
        except Exception as error:
            raise DrillyardError(f"No Ray dashboard answers at {self._url} ({error}). Correct --ray.") from None
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, OSError | RuntimeError | ValueError):
            raise DrillyardError(f"Ray refused: {str(error)[-500:]}") from None

    def submit(self, words: Sequence[str], runs_dir: str, *, gpus: float, cpus: float, upload: Path | None) -> str:
        if not runs_dir.startswith(("/", "~/")):
            raise UsageError("--runs-dir must start with / or ~/, since Ray removes a job's working folder.")
        if upload and not upload.is_dir():
            raise DrillyardError(f"{upload} is not a folder. Correct --upload.")
        job = f"{words[0]}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        run = f"{runs_dir.rstrip('/')}/{job}"
        quoted = f"~/{shlex.quote(run[2:])}" if run.startswith("~/") else shlex.quote(run)
        self._client.submit_job(
            submission_id=job,
            entrypoint=f"python -m drillyard {shlex.join(words)} --out-dir {quoted}",
            entrypoint_num_gpus=gpus or None,
            entrypoint_num_cpus=cpus or None,
            runtime_env={"working_dir": str(upload)} if upload else None,
            metadata={"drillyard": shlex.join(words), "run": run, "gpus": f"{gpus:g}"},
        )
        return job

    def all(self) -> list[dict[str, Any]]:
        ours = [job for job in self._client.list_jobs() if "drillyard" in (job.metadata or {})]
        return [
            {
                "job": job.submission_id,
                "state": job.status.value.lower(),
                "gpus": float(job.metadata["gpus"]),
                "run": job.metadata["run"],
                "command": job.metadata["drillyard"],
                "node": job.driver_node_id,
            }
            for job in sorted(ours, key=lambda job: job.start_time or 0)
        ]

    def logs(self, job: str) -> str:
        return str(self._client.get_job_logs(self._known(job)))

    def cancel(self, job: str) -> None:
        self._client.stop_job(self._known(job))

    def _known(self, job: str) -> str:
        if job not in (names := [entry["job"] for entry in self.all()]):
            raise DrillyardError(f"There is no job {job!r}. {suggest(job, names) if names else 'Submit one first.'}")
        return job
