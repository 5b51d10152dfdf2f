"""The `android` environment. It is the same on every kind of device."""

import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, NoReturn

from pydantic import JsonValue

from drillyard.core.errors import UsageError
from drillyard.core.records import Grade, Message, Reply, Step, Task, Verdict
from drillyard.core.settings import EnvSettings
from drillyard.core.shared import Shared
from drillyard.core.tools import FunctionEnv, calling
from drillyard.worlds.android import actions, protocol, solver
from drillyard.worlds.android.actions import Invalid
from drillyard.worlds.android.device import Device, DeviceScore
from drillyard.worlds.android.options import AndroidOptions
from drillyard.worlds.android.phone.device import SimulatedPhone
from drillyard.worlds.android.screen import Screen
from drillyard.worlds.android.spec import ENV, AndroidWorldSpec, Move, PhoneSpec, spec_of
from drillyard.worlds.android.tools import tools_for
from drillyard.worlds.android.trace import Trace


class AndroidEnv(FunctionEnv):
    def __init__(self, task: Task, settings: EnvSettings) -> None:
        super().__init__(task, settings)
        self.options = settings.options_for(ENV, AndroidOptions)
        self.tools = tools_for(self.options.observation)
        self._steps, self._reward = 0, 0.0
        self._score: DeviceScore | None = None
        """Set when the episode's last reward has been paid."""
        self._trace: Trace | None = None

    async def __aexit__(self, *raised: Any) -> None:
        if self._trace:
            self.resources.callback(self._trace.close, raised[1])
        await super().__aexit__(*raised)

    async def reset(self) -> list[Message]:
        options = self.options
        self.spec = spec_of(self.task.spec)
        self.device, self._where = await self._open_device()
        if options.trace_dir:
            self._trace = Trace(options.trace_dir, options.job, self.task, self._where)
        self.goal, budget = await self.device.start()
        self._fit_limits(options.max_steps or budget)
        self.screen = await self._observe()
        first = protocol.shown("first_turn", self.screen, options, goal=self.goal, steps_left=self._max_steps)
        rules = protocol.rules("tool" if self.settings.protocol == "tools" else options.prompt, options.observation)
        self.opening_brief = [rules, protocol.brief(self.screen, options, goal=self.goal)]
        if self._trace:
            self._trace.begin(self.goal, [rules, first], self.screen)
        return [rules, first]

    async def step(self, text: str) -> Step:
        return await self._step(text, lambda: actions.parse(text))

    async def call(self, name: str, values: Mapping[str, Any]) -> Step:
        fields = {**values, "action_type": name}
        return await self._step(json.dumps(fields), lambda: actions.checked(fields))

    async def refuse(self, problem: str) -> Step:
        def invalid() -> NoReturn:
            raise Invalid(problem)

        return await self._step("", invalid)

    async def finish(self, text: str) -> Step:
        return await self._step(text, lambda: actions.parse(solver.DONE if text.strip() else solver.GIVE_UP))

    async def as_calls(self, text: str) -> Reply:
        action = actions.parse(text)
        return calling(action.action_type, **action.model_dump(exclude_none=True, exclude={"action_type"}))

    async def _step(self, text: str, read: Callable[[], actions.Action]) -> Step:
        if self._score:
            return Step(done=True)
        step = await self._carry_out(read)
        self._reward += step.reward
        if self._trace:
            self._trace.add(text, step, None if step.done else self.screen)
        return step

    async def grade(self) -> Grade:
        """Success counts only if the agent declared it, as in AndroidWorld."""
        score = self._score or DeviceScore(0.0, "The episode stopped before the agent declared the task complete.")
        grade = Grade(
            passed=score.value >= 1,
            reward=self._reward + (0.0 if self._score else self.options.rewards.failure),
            evidence=score.evidence,
            info={**self._where, "score": score.value, "steps": self._steps},
        )
        if self._trace:
            self._trace.grade = grade
        return grade

    def solution(self) -> AsyncIterator[str] | None:
        moves = None if isinstance(self.spec, AndroidWorldSpec) else self.spec.solution
        return None if moves is None else self._solve(moves)

    def give_up(self) -> str:
        return solver.GIVE_UP

    def spell_out(self, typed: str) -> str:
        return actions.spell_out(typed)

    async def _solve(self, moves: Sequence[Move]) -> AsyncIterator[str]:
        for reply in solver.solve(moves, lambda: self.screen):
            yield self._in_points(reply) if self.options.observation == "screenshot" else reply

    def _in_points(self, reply: str) -> str:
        return f"Action: {actions.parse(reply).aimed_at(self.screen)}"

    async def _open_device(self) -> tuple[Device, dict[str, JsonValue]]:
        if isinstance(self.spec, PhoneSpec):
            if self.options.shards:
                raise UsageError(
                    f"{self.task.id} is a task for the simulated phone, but options.android.shards names real devices. "
                    "Leave that out, or make tasks with `drillyard emulators tasks`."
                )
            return SimulatedPhone(self.spec), {"device": SimulatedPhone.name}
        from drillyard.worlds.android.leasing import lease_device

        leased = await self.resources.enter_async_context(lease_device(self.spec, self.options))
        return leased, {"device": leased.name, "shard": leased.address}

    def _fit_limits(self, budget: int) -> None:
        """The task's budget bounds the turns. A slow device is not the agent's doing, so only its deadlines time it."""
        limits = self.settings.limits
        self._max_steps = min(budget, limits.max_turns or budget)
        timeout_s = max(limits.episode_timeout_s, 3 * self._max_steps * self.options.call_timeout_s)
        self.settings = self.settings.with_limits(max_turns=self._max_steps, episode_timeout_s=timeout_s)

    async def _observe(self) -> Screen:
        return await self.device.observe(pixels=self.options.observation != "elements" or bool(self._trace))

    async def _carry_out(self, read: Callable[[], actions.Action]) -> Step:
        rewards, before = self.options.rewards, self.screen
        self._steps += 1
        info: dict[str, JsonValue] = {}
        understood, problem = None, ""
        try:
            action = read()
            if action.action_type == "status":
                return await self._end(action)
            if action.index is not None and self.options.observation == "screenshot":
                raise Invalid("No elements are listed. Give 'x' and 'y'.")
            aimed = action.aimed_at(before)
            await self.device.act(aimed)
            understood = str(action)
            if aimed.point:
                info["tap"] = [round(aimed.point[0] / before.width, 4), round(aimed.point[1] / before.height, 4)]
        except Invalid as error:
            info["invalid"] = problem = str(error)
        self.screen = await self._observe()
        reward, steps_left = rewards.invalid if problem else rewards.step, self._max_steps - self._steps
        if not steps_left:
            reward = rewards.failure
            self._score = DeviceScore(0.0, f"The agent did not declare the task complete in {self._max_steps} steps.")
        values = {"goal": self.goal, "steps_left": steps_left, "problem": problem}
        return Step(
            observation=(protocol.shown("later_turn", self.screen, self.options, **values),),
            brief=(protocol.brief(self.screen, self.options, problem=problem),),
            reward=reward,
            done=not steps_left and self.settings.protocol == "tools",  # a reply may have taken several steps
            action=understood,
            info=info,
        )

    async def _end(self, action: actions.Action) -> Step:
        complete = action.goal_status == "complete"
        self._score = await self.device.score() if complete else DeviceScore(0.0, "The agent gave up.")
        reward = self.options.rewards.success if self._score.value >= 1 else self.options.rewards.failure
        return Step(reward=reward, done=True, action=str(action), info={"score": self._score.value})


def constant_policies(task: Task, settings: EnvSettings) -> dict[str, list[str]]:
    """None for a real device, where each episode takes many seconds."""
    moves = [[f"click {index}"] for index in range(6)] + [["click 0", "click 0"], ["back"], ["home"]]
    moves += [[f"answer {text}"] for text in ("0", "1", "yes", "no")]
    policies = {", ".join([*own, "done"]): [*map(actions.spell_out, own), solver.DONE] for own in moves}
    return policies if task.spec.get("device") == SimulatedPhone.name else {}


async def probe(task: Task, settings: EnvSettings, shared: Shared) -> Verdict | None:
    """`nop` gives up, so it cannot show that a task is already solved when it starts."""
    async with AndroidEnv(task, settings) as env:
        await env.reset()
        await env.step(solver.DONE)
        passed = (await env.grade()).passed
    return Verdict(status="weak", reason="A bare claim of success passes.") if passed else None
