"""The three environments. Two replay whole answers from the original input; the third keeps one Vim alive."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping
from typing import Any, ClassVar

from pydantic import JsonValue

from drillyard.core.records import Grade, Message, Reply, Step, Task, Verdict
from drillyard.core.settings import EnvSettings
from drillyard.core.shared import Shared
from drillyard.core.tools import FunctionEnv, calling, function
from drillyard.worlds.vimgolf import keys, protocol
from drillyard.worlds.vimgolf.challenge import GYM, MAX_TEXT_BYTES, Challenge
from drillyard.worlds.vimgolf.rewards import GolfOptions, RewardTracker, edit_score
from drillyard.worlds.vimgolf.screen import Screen
from drillyard.worlds.vimgolf.vim import State, open_vim, replay

MAX_KEYS = 2 * MAX_TEXT_BYTES
"""In one reply. Later ones are not pressed."""
_KEYS = {"type": "string", "description": "In Vim's notation, with <Esc>, <CR> and <C-a>."}
_SAVE_AND_QUIT = 2  # the keystrokes of ZZ


class _GolfEnv(FunctionEnv):
    retries: ClassVar[bool] = True

    def __init__(self, task: Task, settings: EnvSettings) -> None:
        super().__init__(task, settings)
        self.options = settings.options_for(task.env, GolfOptions)
        self.solved_in: int | None = None
        self.evidence = "No keys were given."
        self._has_tools, self._calls = settings.protocol == "tools", 0

    async def reset(self) -> list[Message]:
        self.challenge = Challenge.of(self.task.spec)
        self.ledger = RewardTracker(self.challenge, self.options, pays_progress=self.retries)
        return [protocol.statement(self.challenge)]

    async def grade(self) -> Grade:
        info: dict[str, JsonValue] = {"score_sum": self.ledger.score_sum}
        if self.solved_in is None:
            return Grade(passed=False, reward=self.ledger.total, evidence=self.evidence, info=info)
        evidence = f"Solved in {self.solved_in} keystrokes."
        info["keystrokes"] = self.solved_in
        info["measures"] = {"keystrokes": self.solved_in, "keystrokes_to_par": self.solved_in / self.ledger.par}
        return Grade(passed=True, reward=self.ledger.total, evidence=evidence, info=info)

    async def call(self, name: str, values: Mapping[str, Any]) -> Step:
        """Each call uses up a turn, or else one reply could make any number of attempts."""
        self._calls += 1
        if self._calls > (self.settings.limits.max_turns or 1):
            return Step(done=True)
        return await self._press(values["keys"], keys.from_notation(values["keys"])[:MAX_KEYS])

    @abstractmethod
    async def _press(self, written: str, pressed: list[bytes], /) -> Step: ...

    def solution(self) -> AsyncIterator[str] | None:
        return self._solve(self.challenge.solution) if self.challenge.solution else None

    async def _solve(self, notation: str) -> AsyncIterator[str]:
        yield protocol.answer_reply(notation)

    def _judge(self, state: State, keystrokes: int, *, must_quit: bool) -> float:
        """Note whether `state` solves the challenge, or else why not. Returns its edit score."""
        target = self.challenge.target.encode()
        if not state.stopped:
            if state.saved == target and (state.code == 0 or (state.code is None and not must_quit)):
                self.solved_in = keystrokes
            elif self.options.accept_unsaved and state.code is None and state.buffer == target:
                self.solved_in = keystrokes + _SAVE_AND_QUIT
        text = state.text.decode(errors="replace")
        diff = protocol.diff(self.challenge.target, text)
        self.evidence = protocol.message("user", "verdict", state=state, matches=state.text == target, diff=diff).text
        return edit_score(self.challenge.input, text, self.challenge.target)


class MultiTurnEnv(_GolfEnv):
    tools = (function("submit", "Press these keys in a new Vim that holds Input.", ["keys"], keys=_KEYS),)

    async def reset(self) -> list[Message]:
        attempts = self.settings.limits.max_turns if self.retries else 1
        return [
            protocol.message("system", "answer_rules", attempts=attempts, tools=self._has_tools),
            *await super().reset(),
        ]

    async def step(self, text: str) -> Step:
        answer = protocol.answer_of(text)
        return await self._press(answer, keys.from_notation(answer or "")[:MAX_KEYS])

    async def as_calls(self, text: str) -> Reply:
        return calling("submit", keys=protocol.answer_of(text) or "")

    async def _press(self, answer: str | None, pressed: list[bytes]) -> Step:
        edit, keystrokes, self.evidence = 0.0, 0, "The reply holds no keys. Put them on its last line."
        if answer is not None:
            state = await replay(
                self.challenge, pressed, self.settings.sandbox, self.shared, key_limit_s=self.options.key_limit_s
            )
            edit, keystrokes = self._judge(state, len(pressed), must_quit=False), len(pressed)
        solved = self.solved_in is not None
        credit = edit if self.retries else 0.0
        score = 1.0 if solved else credit
        done = solved or not self.retries
        feedback = protocol.message("user", "attempt", score=score, keystrokes=keystrokes, verdict=self.evidence)
        return Step(
            observation=() if done else (feedback,),
            reward=self.ledger.pay(score, edit=credit, solved_in=self.solved_in),
            done=done,
            action=answer,
            info={"score": score, "edit_score": edit, "keystrokes": self.solved_in or keystrokes},
        )


class SingleTurnEnv(MultiTurnEnv):
    retries = False


class GymEnv(_GolfEnv):
    tools = (function("press", "Press these keys, and see the screen.", ["keys"], keys=_KEYS),)

    def spell_out(self, typed: str) -> str:
        return typed if "<termexec>" in typed else f"<termexec>{typed}</termexec>"

    async def reset(self) -> list[Message]:
        opening = [protocol.message("system", "gym_rules", tools=self._has_tools), *await super().reset()]
        vim = open_vim(self.challenge, self.settings.sandbox, self.shared, key_limit_s=self.options.key_limit_s)
        self.vim = await self.resources.enter_async_context(vim)
        self.screen, self.keystrokes = Screen(), 0
        self.screen.draw(self.vim.state.drawn)
        # One user message, since many chat templates refuse two in a row.
        first = protocol.message("user", "screen", screen=self.screen, edit=0.0, stopped=False)
        return [opening[0], Message.of("user", f"{opening[1].text}\n\n{first.text}")]

    async def step(self, text: str) -> Step:
        typed = protocol.termexec_of(text)
        if typed is None:
            error = protocol.message("user", "gym_invalid")
            return Step(observation=(error,), reward=self.ledger.pay(0.0), info={"score": 0.0})
        return await self._press(typed, keys.from_terminal(typed)[:MAX_KEYS])

    async def as_calls(self, text: str) -> Reply:
        return calling("press", keys=keys.to_notation(keys.from_terminal(protocol.termexec_of(text) or "")))

    async def _press(self, typed: str, pressed: list[bytes]) -> Step:
        state = await self.vim.press(pressed)
        self.keystrokes += len(pressed)
        edit = self._judge(state, self.keystrokes, must_quit=True)
        score = 0.5 if self.solved_in is None else 1.0
        info: dict[str, JsonValue] = {"score": score, "edit_score": edit, "keystrokes": self.keystrokes}
        reward = self.ledger.pay(score, edit=edit, solved_in=self.solved_in)
        if state.code is not None or self.solved_in is not None:
            return Step(reward=reward, done=True, wrecked=state.stopped, action=typed, info=info)
        self.screen.draw(state.drawn)
        feedback = protocol.message("user", "screen", screen=self.screen, edit=edit, stopped=state.stopped)
        info |= {"screen": self.screen.text, "cursor": list(self.screen.cursor)}
        return Step(observation=(feedback,), reward=reward, action=typed, info=info)

    async def _solve(self, notation: str) -> AsyncIterator[str]:
        yield f"<termexec>{keys.to_terminal(keys.from_notation(notation))}</termexec>"
        yield r"<termexec>\x1b:qa!\r</termexec>"  # some published solutions save and stay


def constant_policies(task: Task, settings: EnvSettings) -> dict[str, list[str]]:
    def reply(typed: str) -> str:
        return f"<termexec>{typed}</termexec>" if task.env == GYM else typed

    return {typed: [reply(typed)] for typed in ("dGZZ", "xZZ", "=GZZ")}


async def probe(task: Task, settings: EnvSettings, shared: Shared) -> Verdict | None:
    """`nop` gives no keys at all, so it cannot show that a challenge needs no edit."""
    challenge = Challenge.of(task.spec)
    state = await replay(challenge, keys.from_notation(":wq<CR>"), settings.sandbox, shared)
    if state.saved == challenge.target.encode():
        return Verdict(status="weak", reason="Saving the input unchanged passes.")
    return None
