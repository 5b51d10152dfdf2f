from drillyard.core.settings import SandboxSettings
from drillyard.core.shared import Shared
from drillyard.sandbox.backends.choose import open_sandbox
from drillyard.sandbox.file import File
from drillyard.sandbox.grading.grader import judge
from drillyard.sandbox.guard import Guard
from drillyard.sandbox.images.build import build_image


async def test_a_later_grader_runs_the_code_that_the_first_compiled():
    """This rests on a private function of pytest, and fails if the base image's pytest stops calling it."""
    settings, compiled, outcomes = SandboxSettings(), bytearray(), []
    image = await build_image("FROM drillyard/base", {}, settings, shared=Shared())
    for source in (b"def test_first(): assert 1 + 1 == 3", b"def test_second(): pass"):
        async with open_sandbox(image, settings) as sandbox:
            guard = Guard({"test_a.py": File(source)})
            outcomes.append(judge(await sandbox.preloaded_pytest("test_a.py", guard, compiled, timeout_s=60, env={})))
    assert outcomes[0] == outcomes[1] and "(1 + 1) == 3" in outcomes[1].evidence
