import signal
import subprocess
import sys

from support import PROGRAM, cli, write_task


def test_a_person_sees_what_the_agent_would_and_gets_the_grade(tmp_path):
    task = write_task(tmp_path / "a task é")
    typed = "printf '\\033[2Jsaid %s\\n' so\r\nif true; then\\\ntouch /tmp/done; fi\ndone\n"
    shown = cli("play", task, input=typed).stdout
    assert "Create /tmp/done." in shown and "said so\n[exit code 0]" in shown and "\x1b" not in shown
    assert shown.endswith("Passed, with reward 1.\n1 of 1 tests passed.\n")


def test_the_end_of_input_gives_up_and_is_graded(tmp_path):
    write_task(tmp_path / "first", solution=None)
    write_task(tmp_path / "second")
    result = cli("play", tmp_path, "--task", "second", "--json", input="<command>ls</command>\n").json
    assert (result["task"], result["passed"], result["stop"]) == ("second", False, "done")
    assert "Did you mean 'second'" in cli("play", tmp_path, "--task", "secnod", code=2).stderr


def test_ctrl_c_does_not_wait_for_a_line(tmp_path):
    argv = [*PROGRAM, "play", write_task(tmp_path / "task")]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        next(line for line in process.stdout if b"Create" in line)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130


def test_typed_commands_are_spelled_out_on_a_host_with_many_cores(tmp_path):
    many = "from drillyard.rollout import runners; runners._usable_cores = lambda: 64"
    argv = [sys.executable, "-c", f"{many}; from drillyard.cli.main import main; main()", "play", write_task(tmp_path)]
    assert "Passed" in subprocess.run(argv, input="touch /tmp/done\n", capture_output=True, text=True).stdout
