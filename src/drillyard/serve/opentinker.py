"""The routes of an OpenTinker environment server, where the client names its episodes."""

from collections.abc import Sequence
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


def routes(catalog: Catalog, pool: Pool, port: int) -> APIRouter:
    """`port` tells this catalog's statistics from another's."""
    router = APIRouter(tags=["OpenTinker"])
    instances: dict[tuple[str, str], LiveEpisode] = {}
    ledger = pool.ledger

    def settle(key: tuple[str, str], episode: LiveEpisode, final_reward: float = 0) -> None:
        """Forget an instance and count its episode, once."""
        if instances.get(key) is episode:
            del instances[key]
            ledger.count(port, key[0], episode.turns, episode.grade, final_reward)

    async def drop(key: tuple[str, str]) -> None:
        while episode := instances.get(key):
            settle(key, episode)
            await end(episode)

    async def choose(body: ResetRequest) -> Task:
        if body.sample_id is not None:
            return catalog.find(body.sample_id, body.split)
        tasks = catalog.split(body.split)
        if kind := body.task_type:
            kinds = {task.labels.get("family", task.id) for task in tasks}
            if not (tasks := [task for task in tasks if kind in (task.id, task.labels.get("family"))]):
                raise HTTPException(404, f"There is no task_type {kind!r:.200}. {suggest(kind[:200], kinds):.500}")
        return tasks[(await ledger.next_in_turn(port) if body.seed is None else body.seed) % len(tasks)]

    @router.post("/reset", responses=errors(404, 429, 500, 503))
    async def reset(body: ResetRequest) -> dict[str, Any]:
        """Start `sample_id`; or else the task that `seed` picks, or the next in turn, from `split` and `task_type`."""
        task = await choose(body)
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
            await ledger.catch_up()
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
        await ledger.catch_up()
        return {"status": "finalized", "reward": reward, "info": final_info(episode)}

    @router.get("/stats")
    async def stats(job_id: str = "default") -> dict[str, Any]:
        job, active = await ledger.job(port, job_id), await ledger.places_taken()
        return {**job.step.report(), "cumulative": job.cumulative.report(), "active_episodes": active}

    @router.get("/stats/step")
    async def step_stats(job_id: str = "default") -> dict[str, float]:
        """Of the episodes that ended since the last `/stats/reset`."""
        return (await ledger.job(port, job_id)).step.report()

    @router.get("/stats/cumulative")
    async def cumulative_stats(job_id: str = "default") -> dict[str, float]:
        return (await ledger.job(port, job_id)).cumulative.report()

    @router.get("/stats/jobs")
    async def list_jobs() -> dict[str, list[str]]:
        return {"jobs": await ledger.jobs(port)}

    @router.post("/stats/reset")
    async def reset_step_stats(job_id: str = "default") -> dict[str, str]:
        await ledger.reset_step(port, job_id)
        return {"status": "reset", "job_id": job_id}

    @router.post("/stats/reset_all")
    async def forget_job(job_id: str = "default") -> dict[str, str]:
        await ledger.forget(port, job_id)
        return {"status": "reset", "job_id": job_id}

    @router.delete("/stats/job/{job_id}")
    async def delete_job(job_id: str) -> dict[str, str]:
        return await forget_job(job_id)

    return router


def _observation(messages: Sequence[Message]) -> dict[str, Any]:
    images = [data_url(image) for image in images_in(messages)]
    return {"observation": as_text(messages), **({"images": images} if images else {})}
