"""Leaves one step or one SQL clause out of the reference solution at a time, to see whether the tests notice."""

import re
import shlex
import textwrap
from itertools import islice

from drillyard.core.records import Verdict
from drillyard.worlds.terminal import reference
from drillyard.worlds.terminal.probes import queries, wording
from drillyard.worlds.terminal.probes.cheats import finding
from drillyard.worlds.terminal.probes.mutants import means_the_same
from drillyard.worlds.terminal.probes.reference_run import ReferenceRun
from drillyard.worlds.terminal.probes.snapshot import State
from drillyard.worlds.terminal.probes.trial import ProbeEpisode
from drillyard.worlds.terminal.spec import SOLUTION

MAX_STEPS = 16
_MAX_LINES, _MAX_SLIPS = 500, 6
# Prints each top-level statement of a script, followed by NUL. Bash itself says where one ends.
_STATEMENTS = r"""
while IFS= read -r line || [[ $line ]]; do
    part+=$line$'\n'
    if [[ $line != *\\ && -z $(bash -n 2>&1 <<< "$part") ]]; then printf '%s\0' "$part"; part=; fi
done
printf %s "$part"
"""
_LOOKING = re.compile(
    r"(cat|cd|cut|diff|du|echo|file|grep|head|id|jq|ls|nl|printf|ps|pwd|readlink|set|sleep|stat|tail|tree|true|wc|which"
    r"|zcat|tar -t\w*|unzip -l|git (diff|log|reflog|show|status)|sqlite3 \S+ \.\w+$)( |$)"
)


async def steps_of(trial: ProbeEpisode) -> list[str]:
    """The reference solution in pieces that join up to it again: its marked steps, or else its statements."""
    script = trial.env.spec.text(SOLUTION)
    if len(marked := re.split(rf"(?m)^(?={reference.STEP_MARK}$)", script)) > 1:
        return marked
    if not reference.is_shell(script) or not 0 < script.strip().count("\n") <= _MAX_LINES:
        return [script]
    done = await trial.env.sandbox.exec(["bash", "-c", _STATEMENTS], stdin=script.encode(), timeout_s=120)
    statements = done.stdout.decode(errors="replace").split("\0")
    return statements if "".join(statements).strip() == script.strip() else [script]


def only_looks(step: str) -> bool:
    """True only for a step that plainly changes nothing. It saves a run, and decides no verdict."""
    code = re.sub(r"(?m)^\s*#.*|2>&1|2?> ?/dev/null", "", step)
    if re.search(r"[>`]|\$\(|<[(<]", code):
        return False
    lexer = shlex.shlex(code.replace("\n", " ; "), posix=True, punctuation_chars=";|&")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        commands = re.split(r"[;|&]", " ".join(w if set(w) <= set(";|&") else re.sub(r"[;|&]", "", w) for w in lexer))
    except ValueError:
        return False
    return all(_LOOKING.match(command.strip()) for command in commands if command.strip())


async def probe(solved: ReferenceRun, steps: list[str]) -> Verdict | None:
    acting = [index for index, step in enumerate(steps) if not only_looks(step)]
    for index in acting[-MAX_STEPS:] if len(acting) > 1 else ():  # without its only step, a solution does nothing
        script = "".join(steps[:index] + steps[index + 1 :])
        step = re.sub(r"(?m)^\s*#.*", "", steps[index]).strip()
        name = f"the reference solution without the step {step.partition(chr(10))[0][:80]!r}"
        if paths := await _unnoticed(solved, name, script):
            reason = f"The tests still pass without a step of the reference solution that changes {paths[0]}."
            left_out = textwrap.indent(f"The step that is left out:\n{step[:1000]}", "# ", lambda _: True)
            return finding(reason, solved.as_command(script), left_out)
    return None


async def probe_slips(solved: ReferenceRun) -> Verdict | None:
    for what, script in islice(
        queries.of_a_solution(solved.trial.env.spec.text(SOLUTION), solved.instruction), _MAX_SLIPS
    ):
        if paths := await _unnoticed(solved, f"the reference solution {what}", script):
            return finding(f"The tests still pass when what is done to {paths[0]} {what}.", solved.as_command(script))
    return None


async def _unnoticed(solved: ReferenceRun, name: str, script: str) -> list[str]:
    """What a script gets wrong, if the tests pass it."""
    async with solved.trial.again() as trial:
        if not (await trial.solves_in_time(solved.trial.solve_s, script) and await trial.passes(name, script)):
            return []
        without = await trial.snapshot(solved.before)
    if not (paths := await _lacking(solved, without)):
        solved.trial.excuse(name, "nothing that was asked for differs")
    return paths


def _is_as_good(solved: ReferenceRun, path: str, without: State) -> bool:
    """Whether the two runs differ at this path only in what the instruction leaves open."""
    ours, theirs, said = solved.after.get(path), without.get(path), solved.said_of(path)
    if not (ours and theirs) or (ours.kind, ours.owner, ours.link) != (theirs.kind, theirs.owner, theirs.link):
        return False
    if ours.mode != theirs.mode and wording.MODES.search(solved.instruction):
        return False
    one, other = solved.text(path), solved.text(path, without)
    if one is None or other is None or other == solved.text(path, solved.before) or solved.is_program(path):
        return ours.content == theirs.content
    return means_the_same(one, other, said) or bool(other.strip() and wording.leaves_a_choice(said))


async def _lacking(solved: ReferenceRun, without: State) -> list[str]:
    """What matters and differs from the reference's result, other than by chance, as a timestamp does."""

    def value(state: State, path: str) -> object:
        return state[path].value if path in state else None

    def matters(path: str) -> bool:
        given = path in solved.before and not solved.trial.is_from_base(path) and not path.endswith(".log")
        return given or solved.is_named(path)

    paths = [
        path
        for path in sorted({*solved.after, *without})
        if value(without, path) != value(solved.after, path) and matters(path)
        if not _is_as_good(solved, path, without)
    ]
    if not paths:
        return []
    async with solved.trial.again() as trial:
        await trial.solve()
        await trial.env.grade()  # as in the other run, the tests may leave traces
        second = await trial.snapshot(solved.before)
    return [
        path
        for path in paths
        if value(without, path) != value(second, path)
        if value(solved.after, path) == value(second, path) or value(without, path) == value(solved.before, path)
    ]
