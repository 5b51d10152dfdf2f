"""The routes of AgentBench's task server, and those that drillyard's own client adds to them."""

from collections.abc import Sequence
from typing import Any, Literal

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, PositiveFloat, PositiveInt, StrictInt, StrictStr

from drillyard.core.chat import as_chat, as_text, images_in, tools_of
from drillyard.core.records import Grade, Message, ToolCall
from drillyard.core.tools import ToolEnv
from drillyard.rollout.runners.server.wire import Listing, Opened, Stepped
from drillyard.serve.catalog import Catalog
from drillyard.serve.live import LiveEpisode
from drillyard.serve.pool import Pool, end
from drillyard.serve.reference import errors

_STATUS = {"done": "completed", "max_turns": "task limit reached"}


class Config(BaseModel):
    split: str | None = None
    max_turns: PositiveInt | None = None
    episode_timeout_s: PositiveFloat | None = None
    digest: str | None = None
    records: bool = False
    protocol: Literal["text", "tools"] | None = None


class StartRequest(BaseModel):
    sample_id: StrictInt | StrictStr
    config: Config | None = None


class EpisodeRequest(BaseModel):
    episode_id: str


class Action(BaseModel):
    type: Literal["text"] = "text"
    content: str
    tool_calls: list[ToolCall] = []


class StepRequest(EpisodeRequest):
    action: Action


class Observation(BaseModel):
    type: Literal["text", "messages"]
    content: str | list[dict[str, Any]]


class EpisodeState(BaseModel):
    episode_id: str
    observation: Observation | None
    reward: float
    done: bool
    info: dict[str, Any]
    record: Opened | Stepped | None = None


def routes(catalog: Catalog, pool: Pool, *, solutions: bool) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["AgentBench"])

    def disclosed(grade: Grade) -> Grade:
        """Evidence names the right answer, which an agent that reaches us could fetch for another episode."""
        return grade if solutions else Grade(passed=grade.passed, reward=grade.reward)

    @router.get("/task/info", responses=errors(404))
    async def task_info(split: str | None = None) -> dict[str, Any]:
        tasks = catalog.split(split)
        return {
            "name": catalog.name,
            "num_samples": len(tasks),
            "max_episode_length": catalog.max_turns,
            "observation_type": "text",
            "action_type": "text",
            "description": f"{len(tasks)} tasks of {', '.join(sorted({task.env for task in tasks}))}",
            "splits": {name: len(ids) for name, ids in catalog.listing.splits.items()},
        }

    @router.get("/tasks")
    async def tasks() -> Listing:
        """Every task, in the order of their positions."""
        return catalog.listing

    @router.post("/episode/start", responses=errors(404, 409, 429, 500, 503))
    async def start(body: StartRequest, request: Request) -> EpisodeState:
        """`sample_id` is a task's id, or its position in `config.split` or else among all tasks."""
        config = body.config or Config()
        task = catalog.find(body.sample_id, config.split)
        if config.digest not in (None, task.digest):
            raise HTTPException(409, f"This server has another version of {task.id}. Give all servers the same data.")
        episode = await pool.start(task, config.max_turns, config.episode_timeout_s, config.protocol)
        if await request.is_disconnected():  # nobody will ever learn its id
            episode.cancel()
        env, opening, episode.wants_records = episode.session.env, episode.session.opening, config.records
        info: dict[str, Any] = {
            "max_turns": env.settings.limits.max_turns,
            "sample_id": body.sample_id,
            "task_id": task.id,
            "turn": 0,
        }
        info |= {"tools": tools} if (tools := tools_of(opening)) else {}
        state = EpisodeState(episode_id=episode.id, observation=None, reward=0, done=False, info=info)
        if config.records:
            state.record = Opened(
                opening=opening,
                opening_brief=episode.session.opening_brief,
                give_up=env.give_up(),
                has_solution=episode.solution is not None,
                idle_timeout_s=pool.settings.idle_timeout_s,
                limits=episode.session.fitted_limits,
            )
        else:
            state.observation = _chat(opening)
        return state

    @router.post("/episode/step", responses=errors(404, 409, 500))
    async def step(body: StepRequest) -> EpisodeState:
        """An episode's rewards add up to its grade. Once `done`, it is gone."""
        episode = pool.get(body.episode_id)
        step, reward = await episode.step(body.action.content, body.action.tool_calls)
        done, info = episode.grade is not None, {"turn": episode.turns, **final_info(episode)}
        state = EpisodeState(episode_id=episode.id, observation=None, reward=reward, done=done, info=info)
        if episode.wants_records:
            state.record = Stepped(step=step, grade=episode.grade and disclosed(episode.grade))
        elif not done:
            seen = step.observation
            is_text = not (images_in(seen) or body.action.tool_calls)
            state.observation = _chat(seen) if not is_text else Observation(type="text", content=as_text(seen))
        return state

    @router.post("/episode/cancel", responses=errors(404))
    async def cancel(body: EpisodeRequest) -> dict[str, str]:
        await end(pool.get(body.episode_id))
        await pool.ledger.catch_up()
        return {"status": "cancelled", "episode_id": body.episode_id}

    @router.post("/episode/grade", responses=errors(404, 409, 500))
    async def grade(body: EpisodeRequest) -> Grade:
        """End the episode and grade it as it stands, as when the model's context is full. `reward` is its total."""
        return disclosed(await pool.grade(body.episode_id))

    @router.post("/episode/touch", responses=errors(404))
    async def touch(body: EpisodeRequest) -> dict[str, str]:
        """Start the episode's idle time anew."""
        pool.get(body.episode_id).touch()
        return {"status": "alive", "episode_id": body.episode_id}

    @router.post("/episode/solution", responses=errors(403, 404, 409, 500))
    async def solution(body: EpisodeRequest) -> dict[str, Any]:
        """The reference solution's next reply, or null. Send it as a step before asking again."""
        if not solutions:
            raise HTTPException(403, "This server gives no solutions. Start it with --set solutions=true.")
        episode = pool.get(body.episode_id)
        env, reply = episode.session.env, await episode.next_solution()
        if reply is not None and isinstance(env, ToolEnv) and env.settings.protocol == "tools":
            return {"reply": reply, "as_calls": await env.as_calls(reply)}
        return {"reply": reply}

    return router


def final_info(episode: LiveEpisode) -> dict[str, Any]:
    """What `info` gains when an episode is over."""
    if not (grade := episode.grade):
        return {}
    stop = episode.session.stop or "done"
    status = _STATUS.get(stop, stop)
    return {"status": status, "success": grade.passed, "answer": grade.info.get("answer"), "num_turns": episode.turns}


def _chat(messages: Sequence[Message]) -> Observation:
    return Observation(type="messages", content=[as_chat(message) for message in messages])
