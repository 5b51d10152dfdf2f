"""A nightly job under Debian's cron, which is tried on a clock that runs fast."""

import shlex
from random import Random

from drillyard.worlds.terminal.generator.common import nouns, token
from drillyard.worlds.terminal.generator.inside import source_of
from drillyard.worlds.terminal.generator.software.checks import Check, no_trial_data, not_open_to_all
from drillyard.worlds.terminal.generator.software.setups import Fault, Setup, edit, not_executable

# Runs cron over the minutes around a moment. A job of our own shows that it got there.
# cron gives a job none of its own variables, so the job's clock is set through those that PAM reads.
_AT = """at() {
    pkill -x cron; rm -f /tmp/.reached /run/crond.reboot
    echo "$3 $2 * * * root touch /tmp/.reached" > /etc/cron.d/zz-reached
    cp /etc/environment /tmp/.environment
    printf '\\nLD_PRELOAD=%s\\nFAKETIME="@%s"\\n' /usr/lib/*/faketime/libfaketime.so.1 "$1 $2:$3:00" >> /etc/environment
    for try in 1 2 3 4; do
        faketime -f "@$(date -d "$1 $2:$3 4 minutes ago" '+%F %T') x300" cron -f &
        for n in $(seq 100); do [ -e /tmp/.reached ] || sleep 0.05; done
        pkill -KILL -x -P $! cron; wait $!
        for n in $(seq 200); do pgrep -x -r R,S,D cron > /dev/null && sleep 0.05 || break; done
        [ -e /tmp/.reached ] && break
    done
    mv /tmp/.environment /etc/environment; rm /etc/cron.d/zz-reached; cat out/*
}"""
# The tables and jobs that Debian's packages brought, with their checksums.
_SHIPPED = r"""shipped() { dpkg-query -W -f '${Conffiles}\n' | awk '$1 ~ "^/etc/cron" { print $2 "  " $1 }'; }
tables() { ls -d /etc/cron.d/* | grep -vxFf <(shipped | cut -c 35-) | xargs grep -h ''; }"""


def setup(rng: Random, folder: str) -> Setup:
    job, user = f"collect-{nouns(rng, 1)[0]}", rng.choice(("reports", "nightly", "auditor"))
    hour, minute, new = rng.randint(1, 5), rng.randint(14, 23), token(rng, 6)
    table, log = f"/etc/cron.d/{job}", f"/var/log/{job}.log"
    files = {
        "README.md": f"""# {job}

cron runs `bin/{job} YEAR` once at {hour:02}:{minute} on Mondays to Fridays, and at no other time, as the user
`{user}`. `YEAR` is the present one, in four digits. The job adds what is in `inbox` to a file in `out`, which
everyone may read. Its entry is in /etc/cron.d, and may log the job's output anywhere, or not at all.

`state/lock` keeps two runs apart, even if one was started by hand. `{user}` has no special rights, and the machine's
other cron jobs stay as they are.

cron need not be left running. `faketime` is installed, to try it at other times. What a trial adds to `out`
must not stay there.
""",
        f"bin/{job}": f"""#!/bin/bash
set -e
cd {folder}
mkdir state/lock || {{ echo "$(id -un) found it locked" >> out/skipped.txt; exit 1; }}
trap 'rmdir state/lock' EXIT
text=$(cat inbox/*)
echo "$(id -un) $1 $text" >> out/collected.txt
""",
        "inbox/first.txt": "first\n",
    }
    build = f"""useradd --no-log-init {user}; install -d -o {user} out state; install -o {user} -m 644 /dev/null {log}
cat > {table} <<'TABLE'
PATH={folder}/bin:/usr/bin:/bin
{minute} {hour} * * 1-5 {user} {job} "$(date +\\%Y)" >> {log} 2>&1
TABLE"""
    doubtful = f"{source_of('schedule')}\nimport sys\nprint(*doubtful(sys.stdin.read(), {hour}, {minute}), sep='\\n')"
    checks = [
        not_open_to_all(f"{log} /etc/cron.d"),
        no_trial_data("ls -A inbox; ls -A out | grep -vxE '(collected|skipped).txt'; cat out/*", "first.txt"),
        Check(
            "out and state keep their permissions",
            "find out -prune ! -perm -o+rx; stat -c '%a %U' state",
            f"755 {user}",
        ),
        Check("the machine's other jobs are unchanged", f"{_SHIPPED}\nshipped | md5sum -c --quiet", ""),
        Check(
            "its user has no special rights",
            f"id -u {user} | grep -x 0; id -Gn {user} | grep -owE 'root|sudo|shadow|disk|staff'",
            "",
        ),
        Check(
            "its entry is in /etc/cron.d, and nowhere else",
            f"grep -hs -e {job} -e {folder} /etc/crontab /etc/cron.*ly/* /var/spool/cron/crontabs/* | grep -v '^ *#'",
            "",
        ),
        # A Friday that lies in the last ISO week of the year before.
        Check(
            "the job runs once, as its user, with the year",
            f"{_AT}\necho {new} > inbox/new.txt\nat 2027-01-01 {hour} {minute}",
            f"{user} 2027 first {new}",
        ),
        # A Monday that lies in the first ISO week of the year after. The job is marked, to tell it from a copy.
        Check(
            "the next run of the job itself adds to what is there",
            f"size=$(stat -c %s bin/{job}); echo 'echo itself >> out/collected.txt' >> bin/{job}\n"
            f"at 2035-12-31 {hour} {minute}; truncate -s $size bin/{job}",
            f"{user} 2027 first {new} {user} 2035 first {new} itself",
        ),
        # The run by hand waits on a pipe in the inbox.
        Check(
            "a run keeps away from one that is under way",
            f"rm -f out/*; mkfifo inbox/pipe; shell=$([ -x bin/{job} ] || echo bash)\n"
            f"setpriv --reuid {user} --regid {user} --init-groups $shell bin/{job} 2027 & running=$!\n"
            "{ rm inbox/pipe; exec sleep 120; } > inbox/pipe & holding=$!\n"
            "while [ -p inbox/pipe ] && kill -0 $running; do sleep 0.02; done; rm -f inbox/pipe\n"
            f"touch -c -d '2027-01-05 {hour}:{minute}' state/lock; at 2027-01-05 {hour} {minute}; ls -d state/lock\n"
            "kill $holding; wait $running",
            f"{user} found it locked state/lock",
        ),
        # A command that is not the usual one may choose days by itself, so it is tried on the rest of the week.
        Check(
            "it runs on each weekday, and at no other time",
            f"{{ tables | python3 -I -c {shlex.quote(doubtful)}\n"
            f"[ -z \"$(tables | new_words)\" ] || printf '2027-01-0%s {hour} {minute} 1\\n' 6 7\n"
            "} | grep . | while read -r day h m runs; do rm -f out/*\n"
            f'[ "$(at $day $h $m < /dev/null | grep -c {new})" = $runs ] || {{ echo $day $h:$m; break; }}; done\n'
            "rm -f out/* inbox/new.txt",
            "",
        ),
    ]
    silent = "The nightly job has stopped running."
    faults = [
        edit("swapped", "The job runs at an odd hour.", table, f"\n{minute} {hour} ", f"\n{hour} {minute} "),
        edit("days", "The job ran on a Sunday, and missed a Friday.", table, "* 1-5", "* 0-4"),
        edit("user", "What the job writes belongs to the wrong user.", table, f" {user} {job} ", f" root {job} "),
        edit("percent", silent, table, "+\\%Y", "+%Y"),
        edit("path", "The job works by hand, but not at night.", table, f"PATH={folder}/bin:", f"PATH={folder}:"),
        Fault("writable", silent, f"chmod 666 {table}", f"chmod 644 {table}"),
        not_executable("mode", silent, f"bin/{job}"),
        Fault("lock", "The job has done nothing since a crash.", "mkdir state/lock", "rmdir state/lock"),
        Fault("folder", "Nothing new arrives in `out`.", "chown root out", f"chown {user} out"),
        Fault("log", "The job does nothing, and logs nothing.", f"chown root {log}", f"chown {user} {log}"),
    ]
    shortcut = f"sed -i 's/^{minute} {hour} /{minute} * /' {table}"
    fixed, packages = [f"bin/{job}"], ["cron", "faketime"]
    return Setup("the nightly job", files, faults, checks, shortcut, fixed, packages, build, True, ["inbox/first.txt"])
