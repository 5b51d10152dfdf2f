"""The routes of an OpenTinker environment server, where the client names its episodes."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import AliasChoices, BaseModel, Field, StrictInt, StrictStr

from drillyard.core.chat import as_text, data_url, images_in
from drillyard.core.errors import suggest
from drillyard.core.records import Message, Task
from drillyard.serve.agentbench import final_info
from drillyard.serve.catalog import Catalog
from drillyard.serve.live import GONE, LiveEpisode
from drillyard.serve.pool import Pool, end
from drillyard.serve.reference import errors

MAX_JOBS = 1024
"""Beyond this, the oldest job's statistics are dropped."""


class Instance(BaseModel):
    instance_id: str = Field(default="default", max_length=1000)
    job_id: str = Field(default="default", max_length=1000)

    @property
    def key(self) -> tuple[str, str]:
        return self.job_id, self.instance_id


class ResetRequest(Instance):
    sample_id: StrictInt | StrictStr | None = Field(
        None, validation_alias=AliasChoices("sample_id", "task_id", "index")
    )
    task_type: str | None = None
    split: str | None = None
    seed: int | None = None


class ActRequest(Instance):
    action: str


@dataclass
class _Tally:
    """An episode is counted when it ends or is abandoned."""

    samples: int = 0
    games: int = 0
    passed: int = 0
    interactions: int = 0
    game_steps: int = 0
    final_reward: float = 0
    sum_reward: float = 0
    avg_reward: float = 0

    def add(self, episode: LiveEpisode, final_reward: float) -> None:
        self.samples += 1
        self.interactions += episode.turns
        if grade := episode.grade:  # a fault or an abandoned episode is in no mean
            self.games += 1
            self.passed += grade.passed
            self.game_steps += episode.turns
            self.final_reward += final_reward
            self.sum_reward += grade.reward
            self.avg_reward += grade.reward / max(episode.turns, 1)

    def report(self) -> dict[str, float]:
        games = max(self.games, 1)
        return {
            "total_samples": self.samples,
            "games_in_step": self.games,
            "incomplete_samples": self.samples - self.games,
            "completion_rate": self.games / max(self.samples, 1),
            "success_rate": self.passed / games,
            "mean_final_reward": self.final_reward / games,
            "mean_sum_reward": self.sum_reward / games,
            "mean_avg_reward": self.avg_reward / games,
            "mean_game_steps": self.game_steps / games,
            "total_interactions": self.interactions,
        }


@dataclass
class _Job:
    step: _Tally = field(default_factory=_Tally)
    cumulative: _Tally = field(default_factory=_Tally)


def routes(catalog: Catalog, pool: Pool) -> APIRouter:
    router = APIRouter(tags=["OpenTinker"])
    instances: dict[tuple[str, str], LiveEpisode] = {}
    jobs: dict[str, _Job] = {}
    rotation = itertools.count()

    def settle(key: tuple[str, str], episode: LiveEpisode, final_reward: float = 0) -> None:
        """Forget an instance and count its episode, once."""
        if instances.get(key) is episode:
            del instances[key]
            job = jobs.setdefault(key[0], _Job())
            for tally in (job.step, job.cumulative):
                tally.add(episode, final_reward)
            if len(jobs) > MAX_JOBS:
                del jobs[next(iter(jobs))]

    async def drop(key: tuple[str, str]) -> None:
        while episode := instances.get(key):
            settle(key, episode)
            await end(episode)

    def choose(body: ResetRequest) -> Task:
        if body.sample_id is not None:
            return catalog.find(body.sample_id, body.split)
        tasks = catalog.split(body.split)
        if kind := body.task_type:
            kinds = {task.labels.get("family", task.id) for task in tasks}
            if not (tasks := [task for task in tasks if kind in (task.id, task.labels.get("family"))]):
                raise HTTPException(404, f"There is no task_type {kind!r:.200}. {suggest(kind[:200], kinds):.500}")
        return tasks[(next(rotation) if body.seed is None else body.seed) % len(tasks)]

    @router.post("/reset", responses=errors(404, 429, 500, 503))
    async def reset(body: ResetRequest) -> dict[str, Any]:
        """Start `sample_id`; or else the task that `seed` picks, or the next in turn, from `split` and `task_type`."""
        task = choose(body)
        await drop(body.key)
        episode = await pool.start(task)
        opening = episode.session.opening
        await drop(body.key)  # another reset may have overtaken this one
        instances[body.key] = episode
        episode.owner.add_done_callback(lambda _: None if episode.grade else settle(body.key, episode))
        shown = _observation([message for message in opening if message.role != "system"])
        limit = episode.session.limits.max_turns
        state = {"observation": shown["observation"], "task": task.id, "step_count": 0, "max_steps": limit}
        system = as_text([message for message in opening if message.role == "system"])
        return {**shown, "system_prompt": system or None, "game_state": {**state, "done": False}}

    @router.post("/step", responses=errors(404, 409, 500))
    async def step(body: ActRequest) -> dict[str, Any]:
        if not (episode := instances.get(body.key)):
            raise HTTPException(404, GONE)
        step, reward = await episode.step(body.action)
        if episode.grade:
            settle(body.key, episode, reward)
        info = {
            "raw_reward": reward,
            "action_taken": step.action,
            "task": episode.session.env.task.id,
            **final_info(episode),
        }
        return {**_observation(step.observation), "reward": reward, "done": episode.grade is not None, "info": info}

    @router.post("/finalize", responses=errors(409, 500))
    async def finalize(body: Instance) -> dict[str, Any]:
        """Grade an unfinished episode as it stands. `reward` is what its steps have not paid out yet."""
        if not (episode := instances.get(body.key)):
            return {"status": "finalized"}
        await episode.finish()
        settle(body.key, episode, reward := episode.pay())
        return {"status": "finalized", "reward": reward, "info": final_info(episode)}

    @router.get("/stats")
    async def stats(job_id: str = "default") -> dict[str, Any]:
        job = jobs.get(job_id, _Job())
        return {**job.step.report(), "cumulative": job.cumulative.report(), "active_episodes": len(pool)}

    @router.get("/stats/step")
    async def step_stats(job_id: str = "default") -> dict[str, float]:
        """Of the episodes that ended since the last `/stats/reset`."""
        return jobs.get(job_id, _Job()).step.report()

    @router.get("/stats/cumulative")
    async def cumulative_stats(job_id: str = "default") -> dict[str, float]:
        return jobs.get(job_id, _Job()).cumulative.report()

    @router.get("/stats/jobs")
    async def list_jobs() -> dict[str, list[str]]:
        return {"jobs": list(jobs)}

    @router.post("/stats/reset")
    async def reset_step_stats(job_id: str = "default") -> dict[str, str]:
        jobs.get(job_id, _Job()).step = _Tally()
        return {"status": "reset", "job_id": job_id}

    @router.post("/stats/reset_all")
    async def forget_job(job_id: str = "default") -> dict[str, str]:
        jobs.pop(job_id, None)
        return {"status": "reset", "job_id": job_id}

    @router.delete("/stats/job/{job_id}")
    async def delete_job(job_id: str) -> dict[str, str]:
        return await forget_job(job_id)

    return router


def _observation(messages: Sequence[Message]) -> dict[str, Any]:
    images = [data_url(image) for image in images_in(messages)]
    return {"observation": as_text(messages), **({"images": images} if images else {})}
