import os

import pytest
from support import cli


@pytest.mark.slow
def test_the_quickstart_learns(tmp_path):
    result = cli("quickstart", "--out-dir", tmp_path, "--json", env=os.environ | {"OMP_NUM_THREADS": "2"}).json
    assert result["held_out_tasks"] >= 100
    assert result["after"] >= max(0.8, result["before"] + 0.25)
