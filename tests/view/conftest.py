import shutil

import pytest
from view.viewing import MARKUP, add_step

from drillyard.rollout.run_folder import RunFolder


@pytest.fixture
def run(tmp_path):
    with RunFolder.writing(tmp_path / "a run é", "train", {"model": MARKUP}) as folder:
        for step in (1, 2):
            add_step(folder, step)
        yield folder


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "Run .ci/prepare/browser."
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page()
        page.set_default_timeout(90_000)
        page.requested = []
        page.on("request", lambda request: page.requested.append(request.url))
        yield page
