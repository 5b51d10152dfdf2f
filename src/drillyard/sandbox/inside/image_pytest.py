"""Grades with the image's own Python, where the waiting pytest would be the wrong one. Runs in the grader's view.

Standard input is the job, in JSON. Standard output is the report, and what tests print goes to standard error.
"""

import json
import os
import site
import sys
from contextlib import suppress


def main() -> None:
    job = json.load(sys.stdin)
    results = os.dup(1)
    os.dup2(2, 1)
    with suppress(ImportError, OSError):
        import ctypes

        ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE: programs that tests run cannot reopen the report
    for folder in job["packages"]:
        site.addsitedir(folder)
    sys.executable = job["executable"]

    from . import report

    report.start(report.Once(results, job["test_file"]))
