"""AgentBench's three images, built on `drillyard/base` or on the image that replaces it."""

import dataclasses
import itertools
import json
import re

from drillyard.core.settings import SandboxSettings
from drillyard.core.shared import Shared
from drillyard.sandbox.image import Image
from drillyard.sandbox.images.build import build_image
from drillyard.worlds.agentbench.problem import AgentBenchOptions, Problem, ProblemScript

_TOOLS = "python3 python3-pip git vim curl wget unzip zip tree"  # drillyard/base has them already
_INSTALL = "RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "
_OPENS_WITH_APT = re.compile(r"(\s*#.*\n)*\s*apt(-get)? +(-\S+ +)*(update|install)\b")
_BACKGROUND = re.compile(r"(?<![&>|])&(?![&>])")
_BUILD_S = 1800


async def prepare(
    problem: Problem, options: AgentBenchOptions, settings: SandboxSettings, shared: Shared
) -> tuple[Image, tuple[ProblemScript, ...]]:
    """The image, and the init scripts that are left to run in each episode.

    Leading ones that install packages become part of the image, since a build has the network and an episode has not.
    """
    name = problem.image if options.branch == "main" else "default"
    installs = list(itertools.takewhile(_installs, problem.init))
    scripts = (*problem.init, *problem.check, problem.example)
    packages = {
        _TOOLS: name != "ubuntu" and settings.base_image not in (None, "builtin"),
        "npm": name == "packages",
        "g++": any(script and script.is_compiled for script in scripts),
    }
    lines = ["FROM drillyard/base", *(_INSTALL + names for names, wanted in packages.items() if wanted)]
    lines += [f"RUN {json.dumps(['bash', '-c', f'cd {options.workdir}; {script.code}'])}" for script in installs]
    recipe = "\n".join(lines)
    image = await shared.once(
        (prepare, recipe, settings), lambda: build_image(recipe, {}, settings, timeout_s=_BUILD_S, shared=shared)
    )
    return dataclasses.replace(image, workdir=options.workdir), problem.init[len(installs) :]


def _installs(script: ProblemScript) -> bool:
    return (
        script.language == "bash" and bool(_OPENS_WITH_APT.match(script.code)) and not _BACKGROUND.search(script.code)
    )
