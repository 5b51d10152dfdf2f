"""What every environment must do, as a check that the author of a world can run on one of its tasks."""

from drillyard.core.errors import DrillyardError
from drillyard.core.protocols import AnyPolicy
from drillyard.core.records import Episode, Fault, Task
from drillyard.core.settings import EnvSettings
from drillyard.policies.scripted import NO_REFERENCE, Oracle, Script
from drillyard.rollout.many import for_each
from drillyard.rollout.runners import Runner

_ODD_REPLIES = ("", " \n\t", "<think>", "\0\x1b[2J\u202e é 漢 😀", "{'\"<a>$(`\\", "-1", "9" * 5000, "word " * 20_000)


async def check_contract(task: Task, settings: EnvSettings, runner: Runner) -> None:
    """Raises DrillyardError, naming the first rule that the task's environment breaks."""

    def require(holds: object, rule: str) -> None:
        if not holds:
            raise DrillyardError(f"The environment {task.env!r} breaks a rule on {task.id}: {rule}.")

    async def run(policy: AnyPolicy, doing: str) -> Episode:
        try:  # on a copy, since tasks travel as JSON
            episode = await runner.attempt(Task.model_validate_json(task.model_dump_json()), policy, settings)
        except Exception as error:
            raise DrillyardError(f"The environment {task.env!r} raised {error!r} on {task.id} for {doing}.") from error
        if isinstance(episode.outcome, Fault):
            require(episode.outcome.error == NO_REFERENCE, f"{doing} must be graded, but: {episode.outcome.error}")
        require(Episode.model_validate_json(episode.model_dump_json()) == episode, "episodes must survive as JSON")
        return episode

    idle = await run(Script(), "doing nothing")
    require(idle.opening and idle.opening[-1].role == "user", "reset must return messages that end with the user's")
    require(not idle.passed, "doing nothing must fail")
    for reply in _ODD_REPLIES:
        episode = await run(Script(reply), f"the reply {reply[:20]!r}")
        require(not episode.passed, f"the reply {reply[:20]!r} must fail")
        step = episode.turns[0].step
        require(
            step.done or step.wrecked or step.observation, "a step that does not end the episode must show something"
        )
    solved = await run(Oracle(), "the reference solution")
    if not solved.grade:
        return
    require(solved.passed, f"the reference solution must pass, but: {solved.grade.evidence}")
    require(idle.grade and solved.grade.reward > idle.grade.reward, "solving must earn more than doing nothing")

    async def beside(solves: bool) -> None:
        episode = await run(Oracle() if solves else Script(), "episodes side by side")
        require(episode.passed == solves, "episodes must not affect each other, side by side or in a row")

    await for_each((True, False, True, False), beside, jobs=2)
