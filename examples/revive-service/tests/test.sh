#!/bin/bash
# For Harbor. drillyard runs test_final_state.py itself, by the same rule: a skipped test is no pass.
mkdir -p /logs/verifier
echo 0 > /logs/verifier/reward.txt
python3 -I -c '
import os, sys, pytest

class Skips:
    seen = False
    def pytest_runtest_logreport(self, report):
        Skips.seen |= report.skipped

sys.path += [os.getcwd(), *filter(None, os.environ.get("PYTHONPATH", "").split(":"))]
options = ["-q", "-c", "/dev/null", "--rootdir=/tests", "--confcutdir=/tests", "-p", "no:cacheprovider"]
sys.exit(pytest.main([*options, "/tests/test_final_state.py"], plugins=[Skips()]) or Skips.seen)
' && echo 1 > /logs/verifier/reward.txt
exit 0
