"""Scores an answer.

Sound scoring runs the example before the agent acts, and the other checks in the grader's view, whose programs are the
image's own. Upstream scoring runs them all afterwards, among whatever the agent has left.
"""

import re

from pydantic import JsonValue

from drillyard.core.errors import TaskError
from drillyard.core.records import Grade
from drillyard.core.text import printable
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.backends.interface import Exec, Sandbox
from drillyard.sandbox.guard import Guard
from drillyard.worlds.agentbench.problem import AgentBenchOptions, Problem, ProblemScript

MAX_ANSWER_BYTES = 100_000
_COMMENTS, _QUOTED = re.compile(r"(?m)(?:^|\s)#\s.*|^#.*"), re.compile(r"'[^']*'")
_REDIRECTS = re.compile(r">(?!&[\d-]|>? */dev/(null|stderr|stdout)\b)")
_WRITES = re.compile(
    r"(?<![\w.$-])(rm|rmdir|mv|cp|ln|dd|tee|touch|mkdir|mktemp|mkfifo|install|rename|truncate|c?split|ch(mod|own|grp)"
    r"|tar|\w*zip2?|(un)?xz|git|make|gcc|sqlite3|python3?|perl|eval|source|(user|group)(add|del|mod))(?![\w=.-])"
    r"|(^|[;&|(`])\s*((ba)?sh\s|[.~$\w]*/[\w./-]+(\s|$|\)))|\s-(delete|fprint\w*)\b|\b(sed|sort)\b.*\s-+\w*[io]|>>",
    re.MULTILINE,
)


def may_write(script: ProblemScript) -> bool:
    """Whether a script looks as if it changes files. In doubt, it does."""
    code = _COMMENTS.sub("", script.code)
    return script.language != "bash" or bool(_WRITES.search(code) or _REDIRECTS.search(_QUOTED.sub("''", code)))


def failure(what: str, done: Exec) -> str:
    cause = "ran past script_timeout_s" if done.timed_out else f"failed with exit code {done.code}"
    return f"{what} {cause}.\n{printable(done.output[-500:])}".rstrip()


class Judge:
    def __init__(self, problem: Problem, options: AgentBenchOptions, sandbox: Sandbox) -> None:
        self._problem, self._options, self._sandbox = problem, options, sandbox
        self._sound = options.scoring == "sound"
        self._expected = problem.match.answer if problem.match else None

    async def prepare(self) -> None:
        """Call this once the problem is set up, and before the agent acts."""
        if not (self._sound and None in self._problem.check and (example := self._problem.example)):
            return
        timeout_s = self._options.script_timeout_s
        if may_write(example):  # on a copy, so that the agent finds neither its results nor its damage
            async with self._sandbox.snapshot() as image, open_sandbox(image, self._sandbox.settings) as copy:
                done = await copy.exec(example.argv(), timeout_s=timeout_s)
        else:  # in place, which is quicker, and where the problem's processes are
            done = await self._sandbox.exec(example.argv(), timeout_s=timeout_s)
        if done.timed_out or (done.code and not done.stdout.strip()):  # `find /` prints its answer and exits with 1
            raise TaskError(failure("The example, which computes the expected answer,", done))
        self._expected = self._passed_on(done)

    async def grade(self, answer: str | None) -> Grade:
        if answer is None:
            objection = "No answer was given."
        elif "\0" in answer or len(answer.encode(errors="replace")) > MAX_ANSWER_BYTES:
            objection = f"The answer holds a NUL or is longer than {MAX_ANSWER_BYTES} bytes."
        elif match := self._problem.match:
            objection = "" if match.accepts(answer) else "The answer does not match."
        else:
            objection = await self._check(answer)
        info: dict[str, JsonValue] = {"answer": answer}
        facts = [] if answer is None else [f"Answered {answer[:200]!r}."]
        if self._expected is not None:
            info["expected"] = expected = self._expected.strip()[:1000]
            facts.append(f"Expected {expected[:200]!r}.")
        evidence = " ".join([*facts, objection]).strip()
        return Grade(passed=not objection, reward=float(not objection), evidence=evidence, info=info)

    async def _check(self, answer: str) -> str:
        """The message of the first check that fails, or an empty string if all pass."""
        problem, arguments = self._problem, [answer]
        # The view shows the agent's version of the paths under /usr that the problem or its checks name.
        named = "\n".join([problem.description, *(script.code for script in problem.check if script)])
        guard, env = (Guard(instruction=named), {"PYTHONSAFEPATH": "1"}) if self._sound else (None, None)
        for number, entry in enumerate(problem.check, 1):
            if entry is None and self._sound:
                arguments.append(self._expected or "")
                continue
            script = entry or problem.example
            assert script
            argv = script.argv(*arguments)
            done = await self._sandbox.exec(argv, timeout_s=self._options.script_timeout_s, guard=guard, env=env)
            if done.code:
                return failure(f"Check {number}", done)
            arguments.append(self._passed_on(done))
            if entry is None:
                self._expected = arguments[-1]
        return ""

    def _passed_on(self, done: Exec) -> str:
        both = self._options.branch == "v0.2" and not self._sound
        return done.output if both else done.stdout.decode(errors="replace")
