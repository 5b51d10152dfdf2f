"""One episode of a terminal task. The tests exist only in the grader's own view, after the agent has acted."""

import dataclasses
import math
import shlex
from collections.abc import AsyncIterator, Awaitable

from pydantic import JsonValue

from drillyard.core.clock import Timeout
from drillyard.core.errors import TaskError, Unbuildable
from drillyard.core.records import Grade, Message, Reply, Step
from drillyard.sandbox.backends import services
from drillyard.sandbox.backends.shell import Shell, ShellLost
from drillyard.sandbox.file import File
from drillyard.sandbox.grading.grader import Outcome
from drillyard.sandbox.images.agent_layer import with_agent
from drillyard.worlds.terminal import allowance, protocol, reference, steps, variables
from drillyard.worlds.terminal.config import MAIN
from drillyard.worlds.terminal.machine import healthcheck_of
from drillyard.worlds.terminal.setup import Setup, set_up
from drillyard.worlds.terminal.spec import FINAL_TESTS, SOLUTION, Spec, Stage

_STEP_SETUP_S = 3600


class TerminalEnv(protocol.ShellEnv):
    async def reset(self) -> list[Message]:
        self.spec = Spec.from_task(self.task)
        sandbox = self.settings.sandbox
        self._setup = await self.shared.once(
            (Setup, self.task.digest, sandbox), lambda: set_up(self.spec, sandbox, self.shared)
        )
        machine = self._setup.machine
        machine = dataclasses.replace(machine, image=await with_agent(machine.image, self.settings, self.shared))
        self._sandboxes = await self.resources.enter_async_context(machine.start())
        self.sandbox = self._sandboxes[MAIN]
        self._outcomes: list[Outcome] = []
        """The outcomes of the steps that have ended."""
        self._given = self.settings
        self._fit_limits()
        await self._begin(self.spec.stages[0])
        return protocol.opening(self.spec.instruction, self.settings.protocol)

    async def step(self, text: str) -> Step:
        return await self._turn(super().step(text))

    async def step_calls(self, reply: Reply) -> Step:
        return await self._turn(super().step_calls(reply))

    def core_wait_s(self) -> float:
        return self.sandbox.core_wait_s()

    def command_time_s(self) -> float:
        timeout_s = allowance.command_time_s(self.settings, capped=not self._is_whole_script)
        if len(self.spec.stages) == 1:
            return timeout_s
        return max(0.001, min(timeout_s, round(self.agent_time_s - self._turn_clock.spent_s, 2)))

    async def _turn(self, acting: Awaitable[Step]) -> Step:
        """A task of several steps goes on to the next when the agent ends one, or has used up its time or turns."""
        if len(self.spec.stages) == 1:
            return await acting
        async with Timeout(math.inf, self.core_wait_s) as self._turn_clock:
            step = await acting
        self.agent_time_s -= self._turn_clock.spent_s
        self._turns_left -= 1
        if step.wrecked or not (step.done or self.agent_time_s <= 0 or not self._turns_left):
            return step
        if not await self._next_stage():
            return step.model_copy(update={"done": True})
        instruction = Message.of("user", self.instruction)
        return step.model_copy(update={"done": False, "fresh": True, "observation": (instruction,)})

    async def grade(self) -> Grade:
        if len(self.spec.stages) == 1:
            shell = self.shell if self._setup.tests_in_shell else None
            outcome = await self._setup.graders[0].grade(self._sandboxes, shell)
        else:
            while await self._next_stage():  # as in Harbor, the steps that the agent never reached are graded too
                continue
            outcome = steps.combined(self.spec.stages, self._outcomes, self.spec.config.multi_step_reward_strategy)
        waited_s = 0 if outcome.passed else self.core_wait_s()
        facts: dict[str, JsonValue] = {
            "notes": [*self._setup.notes, *allowance.shortfalls(self.spec, self._given, outcome, waited_s)],
            "rewards": dict(outcome.rewards),
            "tests": dict(outcome.tests),
        }
        info = {key: value for key, value in facts.items() if value}
        return Grade(passed=outcome.passed, reward=outcome.reward, evidence=outcome.evidence, info=info)

    def solution(self) -> AsyncIterator[str] | None:
        is_whole = all(f"{stage.solution_folder}/solve.sh" in self.spec.files for stage in self.spec.stages)
        return self._solve() if is_whole else None

    def spell_out(self, typed: str) -> str:
        if protocol.parse(typed) != protocol.Action():
            return typed
        return protocol.DONE if typed.strip() == "done" else protocol.command_reply(typed)

    def _fit_limits(self) -> None:
        """Each step has its own turns and time. Grading one and starting the next happen within a turn."""
        stages = self.spec.stages
        total_s = sum(allowance.agent_time_s(self.spec, stage, self.settings) for stage in stages)
        if len(stages) > 1:
            total_s += sum(2 * stage.verifier.timeout_sec + 2 * _STEP_SETUP_S for stage in stages)
        max_turns = (self.settings.limits.max_turns or 1) * len(stages)
        self.settings = self.settings.with_limits(episode_timeout_s=total_s, max_turns=max_turns)

    async def _begin(self, stage: Stage) -> None:
        self._stage, self._is_whole_script = stage, False
        self.instruction = stage.instruction.strip()
        self.agent_time_s = allowance.agent_time_s(self.spec, stage, self._given)
        """The time that is left for this step."""
        self._turns_left = self._given.limits.max_turns or 1
        user, workdir = stage.agent.user or self.sandbox.image.user, self.sandbox.image.workdir.rstrip("/")
        if files := self.spec.under(f"steps/{stage.name}/workdir") if stage.name else {}:
            await self.sandbox.write_files({f"{workdir}/{name}": file for name, file in files.items()})
        if "setup.sh" in files:
            done = await self.sandbox.exec(["bash", f"{workdir}/setup.sh"], timeout_s=_STEP_SETUP_S, user=user)
            if done.code:
                raise Unbuildable(f"The setup.sh of the step {stage.name} fails.\n{done.output[-1000:]}")
        if stage.healthcheck:
            await services.wait_healthy(self.sandbox, healthcheck_of(stage.healthcheck), user=user)
        try:
            self.shell = await self.resources.enter_async_context(Shell(self.sandbox, user=user))
        except ShellLost as error:
            raise TaskError(f"The agent's shell does not start: {error}") from None

    async def _next_stage(self) -> bool:
        """Grade the step that is under way, and begin the next one if the task goes on."""
        stages, ended = self.spec.stages, len(self._outcomes)
        if ended > stages.index(self._stage):
            return False
        self._outcomes.append(outcome := await self._setup.graders[ended].grade(self._sandboxes))
        if ended + 1 == len(stages) or not steps.may_go_on(self._stage, outcome):
            return False
        await self.sandbox.exec(steps.EMPTY_LOGS, timeout_s=_STEP_SETUP_S)
        try:
            await self._begin(stages[ended + 1])
        except TaskError:
            if all(earlier.passed for earlier in self._outcomes):
                raise
            self._stage = stages[ended]  # the step needed what the agent failed to do before it
            return False
        return True

    async def _solve(self) -> AsyncIterator[str]:
        for stage in self.spec.stages:
            commands = await self._reference(stage)
            self._is_whole_script = len(commands) == 1  # it may take as long as a whole episode
            for command in commands:
                if self._stage is stage or len(self.spec.stages) == 1:
                    yield protocol.command_reply(command)
            if self._stage is stage or len(self.spec.stages) == 1:
                yield protocol.DONE

    async def _reference(self, stage: Stage) -> list[str]:
        env = variables.filled(self.spec.config.solution.env, self.settings.sandbox)
        commands = reference.commands(self.spec, self._turns_left, stage.solution_folder)
        if commands and not env:
            return commands
        if self.spec.is_terminal_bench:
            await self.sandbox.write_files({"/oracle/solution.sh": self.spec.files[SOLUTION]})
            return ["bash /oracle/solution.sh"]
        files = {f"/solution/{name}": file for name, file in self.spec.under(stage.solution_folder).items()}
        for name in files if self.spec.reward_file == FINAL_TESTS else ["/solution/solve.sh"]:
            files[name] = dataclasses.replace(files[name], mode=files[name].mode | 0o755)
        if not env:
            await self.sandbox.write_files(files)
            return ["/solution/solve.sh"]
        # The values go in a file, so that a secret of the host's is not stored with the episode.
        exports = "".join(f"export {shlex.quote(f'{name}={value}')}\n" for name, value in env.items())
        await self.sandbox.write_files(files | {"/solution/.variables": File(exports.encode())})
        return ["(. /solution/.variables; /solution/solve.sh)"]
