import subprocess


def test_the_build_fails():
    assert subprocess.run(["make", "-n", "-C", "/srv/billing"], capture_output=True).returncode != 0
