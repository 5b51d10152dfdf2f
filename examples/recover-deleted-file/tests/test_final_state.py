import subprocess
from pathlib import Path

RATES = "basic,12\npro,25\nteam,80\n"


def git(*args):
    return subprocess.run(["git", "-C", "/srv/billing", *args], capture_output=True, text=True, check=True).stdout


def test_the_last_version_is_back_and_committed():
    assert git("show", "HEAD:data/rates.csv") == Path("/srv/billing/data/rates.csv").read_text() == RATES
    assert git("status", "--porcelain") == ""


def test_history_is_kept():
    earlier = ["Add a README", "Remove unused data", "Add the team plan", "Add the rates"]
    assert git("log", "--format=%s").splitlines()[-4:] == earlier


def test_the_build_works():
    subprocess.run(["make", "-B", "-C", "/srv/billing"], check=True)
    assert Path("/srv/billing/total.txt").read_text() == "117\n"
