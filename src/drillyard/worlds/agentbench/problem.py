"""An AgentBench OS problem with its script files read in, so that it can travel as a task's spec."""

import re
from typing import Literal

from pydantic import PositiveFloat, field_validator

from drillyard.core.records import Frozen
from drillyard.core.settings import Settings

NAME = "agentbench-os"
_COMPILERS = {"c": "gcc -x c", "c++": "g++ -x c++"}


class AgentBenchOptions(Settings):
    """The settings under `[options.agentbench-os]`."""

    protocol: Literal["text", "tools"] = "text"
    scoring: Literal["sound", "upstream"] = "sound"
    branch: Literal["main", "v0.2"] = "main"
    """Whose harness to follow where the two differ: the working folder, the image, and what a check passes on."""
    script_timeout_s: PositiveFloat = 120

    @property
    def workdir(self) -> str:
        return "/root" if self.branch == "main" else "/"


class ProblemScript(Frozen):
    language: Literal["bash", "python", "c", "c++"] = "bash"
    code: str

    @property
    def is_compiled(self) -> bool:
        return self.language in _COMPILERS

    def argv(self, *arguments: str) -> list[str]:
        if self.language == "python":
            return ["python3", "-c", self.code, *arguments]
        if self.is_compiled:
            build = f'program=$(mktemp) && {_COMPILERS[self.language]} -o "$program" - <<<"$0" && "$program" "$@"'
            return ["bash", "-c", f'{build}; code=$?; rm -f "$program"; exit $code', self.code, *arguments]
        return ["bash", "-c", self.code, *(("--", *arguments) if arguments else ())]


class Match(Frozen):
    answer: str | None = None
    regex: str | None = None
    strip: bool = True

    @field_validator("regex")
    @classmethod
    def _compiles(cls, regex: str | None) -> str | None:
        try:
            re.compile(regex or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"not a regular expression ({error})") from None
        return regex

    def accepts(self, answer: str) -> bool:
        answer = answer.strip() if self.strip else answer
        if self.answer is not None:
            return answer == self.answer
        return self.regex is not None and re.search(self.regex, answer) is not None


class Problem(Frozen):
    description: str
    image: Literal["default", "packages", "ubuntu"] = "default"
    init: tuple[ProblemScript, ...] = ()
    start: ProblemScript | None = None
    match: Match | None = None
    check: tuple[ProblemScript | None, ...] = ()
    """Empty if there is a `match`. None stands for the example, whose output is then the expected answer."""
    example: ProblemScript | None = None
