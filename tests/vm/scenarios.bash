# What scripts/vm can run. Each function is one kind of host, in which drillyard shares its cgroup with a shell.
set -u
export HOME=/run/tester DRILLYARD_CACHE=/run/tester/cache PYTHONPATH=$PWD/src HF_HUB_OFFLINE=1
export TMPDIR=/run/tester PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 # /var/tmp is read-only here
as_user=(setpriv --reuid 4242 --regid 4242 --clear-groups bash -c '"$@"; exit' -)
pytest=(.venv/bin/python -m pytest -q --color=no -p anyio -p no:cacheprovider --tb=short --basetemp /run/tester/tmp)
limits=(tests/vm/test_limits.py -m vm)

in_group() { # $1: the owner of a new group. The rest runs in it.
    local group
    group=$(mktemp -d -p /sys/fs/cgroup)
    echo +memory +pids +cpu >/sys/fs/cgroup/cgroup.subtree_control
    chmod 755 "$group"
    chown "$1" "$group" "$group"/cgroup.{procs,subtree_control}
    shift
    (echo 0 >"$group/cgroup.procs" && "$@")
}

# The sandbox's and the grader's contracts, in a group that is the user's own, as in a container.
contracts() {
    in_group 4242 "${as_user[@]}" env EXPECT=cgroup "${pytest[@]}" -m 'vm or not slow' tests/vm/test_limits.py \
        tests/sandbox/test_{contract,compiled}.py tests/terminal/test_grading.py
}

# The few of those that an old kernel has broken.
brief() {
    in_group 4242 "${as_user[@]}" env EXPECT=cgroup "${pytest[@]}" "${limits[@]}"
}

# A login under systemd, whose group is root's.
login() {
    systemctl start dbus.socket user@4242.service &&
        systemd-run --quiet --scope --slice user-4242.slice --unit session-1.scope \
            "${as_user[@]}" env EXPECT=scope XDG_RUNTIME_DIR=/run/user/4242 "${pytest[@]}" "${limits[@]}"
}

# A batch job, as Slurm makes one: a group that is root's and that we must not leave.
job() {
    in_group 0 "${as_user[@]}" env EXPECT=measuring "${pytest[@]}" "${limits[@]}"
}

# A job of Slurm's own, with its cgroups. It needs the packages slurmctld, slurmd and slurm-client.
slurm() {
    local job=(srun --mem 2000 env EXPECT=measuring)
    export SLURM_CONF=/run/slurm/slurm.conf
    mkdir /run/slurm && cp tests/vm/{slurm,cgroup}.conf /run/slurm && hostname localhost &&
        ip link set lo up && ip address add 127.0.0.2/8 dev lo && # or the resolver takes IPv4 to be missing
        systemctl start dbus.socket && slurmctld && slurmd &&
        "${as_user[@]}" "${job[@]}" grep job_ /proc/self/cgroup &&
        "${as_user[@]}" "${job[@]}" "${pytest[@]}" "${limits[@]}"
}

# A kernel that is too old must stop the job, and say why.
refusal() {
    ! said=$("${as_user[@]}" .venv/bin/python -m drillyard eval examples --model oracle 2>&1) && echo "$said" &&
        [[ $said == *"need Linux 5.14"* && $said != *pass@* ]]
}

failed=
for scenario in "$@"; do
    echo "$scenario, on Linux $(uname -r)"
    "$scenario" || failed+=" $scenario"
done
[[ $failed ]] && echo "These failed:$failed" || echo "Every scenario passed."
sleep 1 # for the console to drain
