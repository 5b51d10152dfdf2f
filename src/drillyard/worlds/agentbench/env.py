"""One episode of an AgentBench OS problem: init scripts, a login shell with the start script typed in, then checks."""

import re
import shlex
from collections.abc import AsyncIterator, Mapping
from typing import Any

from drillyard.core.errors import TaskError
from drillyard.core.records import Grade, Message, Reply, Step, Task
from drillyard.core.settings import EnvSettings
from drillyard.core.text import strip_reasoning
from drillyard.core.tools import BASH, FunctionEnv, calling
from drillyard.sandbox.backends.choose import open_sandbox, require
from drillyard.sandbox.backends.shell import Shell, ShellLost
from drillyard.sandbox.images.agent_layer import with_agent
from drillyard.worlds.agentbench import images
from drillyard.worlds.agentbench.judge import Judge, failure
from drillyard.worlds.agentbench.problem import NAME, AgentBenchOptions, Problem, ProblemScript
from drillyard.worlds.agentbench.protocol import Action, TextProtocol, ToolProtocol, observation, opening_for_calls

_LOGIN = (
    ". /etc/profile; if [ -r ~/.bash_profile ]; then . ~/.bash_profile; elif [ -r ~/.profile ]; then . ~/.profile; fi"
)
_ENDS_WITH_SU = re.compile(r"(?:^|[\n;&])[ \t]*su +(?P<login>(?:-|-l|--login) +)?(?P<user>\w[\w.-]*)\s*\Z")
_ADDS_USERS = re.compile(r"\b(useradd|adduser|groupadd|addgroup)\b")


class AgentBenchEnv(FunctionEnv):
    tools = (BASH,)

    def __init__(self, task: Task, settings: EnvSettings) -> None:
        super().__init__(task, settings)
        self._problem, self._options = Problem.model_validate(task.spec), settings.options_for(NAME, AgentBenchOptions)
        as_text = self._options.protocol == "text"
        self._protocol = TextProtocol(long_answers=self._options.scoring == "sound") if as_text else ToolProtocol()
        self._command_timeout_s = settings.sandbox.command_timeout_s
        self._answer: str | None = None
        self._output = ""
        self.instruction, self.agent_time_s = self._problem.description, settings.limits.episode_timeout_s

    async def reset(self) -> list[Message]:
        problem, options = self._problem, self._options
        if any(script and _ADDS_USERS.search(script.code) for script in (*problem.init, problem.start)):
            require("several users", self.settings.sandbox)
        image, init = await images.prepare(problem, options, self.settings.sandbox, self.shared)
        image = await with_agent(image, self.settings, self.shared)
        self.sandbox = await self.resources.enter_async_context(open_sandbox(image, self.settings.sandbox))
        for script in init:
            if (done := await self.sandbox.exec(script.argv(), timeout_s=options.script_timeout_s)).code:
                raise TaskError(failure("An init script", done))
        try:
            await self._log_in()
            if problem.start:
                await self._start(problem.start.code)
        except ShellLost as error:
            raise TaskError(f"The agent's shell does not start: {error}") from None
        self._judge = Judge(problem, options, self.sandbox)
        await self._judge.prepare()
        opening = opening_for_calls if self.settings.protocol == "tools" else self._protocol.opening
        return opening(problem.description, self.settings.limits.max_turns or 0)

    async def step(self, text: str) -> Step:
        if (action := self._protocol.parse(text)) is None:
            return Step(observation=(reminder,)) if (reminder := self._protocol.reminder) else Step(done=True)
        return await self._act(action)

    async def call(self, name: str, values: Mapping[str, Any]) -> Step:
        return await self._act(Action("bash", values["command"]))

    async def finish(self, text: str) -> Step:
        answer = strip_reasoning(text).strip()
        return await self._act(Action("answer", answer) if answer else Action("finish"))

    async def as_calls(self, text: str) -> Reply:
        action = self._protocol.parse(text) or Action("finish")
        if action.kind == "bash":
            return calling("bash", command=action.text)
        return Reply(text=action.text if action.kind == "answer" else "")

    async def _act(self, action: Action) -> Step:
        if action.kind != "bash":
            self._answer = action.text
            return Step(done=True, action=f"answer({action.text})" if action.kind == "answer" else "finish")
        try:
            result = await self.shell.run(action.text, timeout_s=self._command_timeout_s)
        except ShellLost as error:
            return Step(done=True, wrecked=True, action=action.text, info={"error": str(error)})
        self._output = result.output
        shown = observation(result.output.removesuffix("\n"), killed=bool(result.killed))
        return Step(observation=(shown,), action=action.text, info={"exit_code": result.code})

    async def grade(self) -> Grade:
        return await self._judge.grade(self._answer)

    def core_wait_s(self) -> float:
        return self.sandbox.core_wait_s()

    def solution(self) -> AsyncIterator[str] | None:
        return self._solve(self._problem.example) if self._problem.example else None

    def give_up(self) -> str:
        return self._protocol.write(Action("finish"))

    def spell_out(self, typed: str) -> str:
        if not typed.strip() or self._protocol.parse(typed):
            return typed
        word, _, rest = typed.strip().partition(" ")
        if word in ("finish", "done") and not rest:
            return self.give_up()
        return self._protocol.write(Action("answer", rest.strip()) if word == "answer" else Action("bash", typed))

    async def _log_in(self, user: str | None = None, folder: str = ".") -> None:
        self.shell = await self.resources.enter_async_context(Shell(self.sandbox, user=user))
        await self.shell.run(f"cd {folder}; {_LOGIN}", timeout_s=self._options.script_timeout_s)

    async def _start(self, code: str) -> None:
        """A command gets no input, so a closing `su` would return at once. The agent gets that user's shell instead."""
        result = await self.shell.run(code, timeout_s=self._options.script_timeout_s)
        if not result.code and (su := _ENDS_WITH_SU.search(code)):
            here = (await self.shell.run("pwd", timeout_s=self._options.script_timeout_s)).output.strip()
            await self._log_in(su["user"], "~" if su["login"] else shlex.quote(here))

    async def _solve(self, example: ProblemScript) -> AsyncIterator[str]:
        """Runs the example in the agent's shell and answers what it printed. It never looks at the expected answer."""
        command = shlex.join(example.argv())
        if None in self._problem.check:  # as a check runs it, which is without the login shell's variables
            variables = {"HOME": "/root", "USER": "root", "LOGNAME": "root", **self.sandbox.image.env}
            clean = shlex.join(f"{name}={value}" for name, value in variables.items())
            command = f"cd {self._options.workdir}; env -i {clean} {command}"
        elif example.language == "bash":  # it may need what the start script set
            command = example.code
        self._command_timeout_s = max(self._command_timeout_s, self._options.script_timeout_s)
        yield self._protocol.write(Action("bash", f"{{\n{command}\n}} 2>/dev/null"))
        yield self._protocol.write(Action("answer", self._output.strip()))


def constant_policies(task: Task, settings: EnvSettings) -> dict[str, list[str]]:
    env = AgentBenchEnv(task, settings)
    return {typed: [env.spell_out(typed)] for typed in ("answer 0", "answer 1", "answer yes", "answer no")}
