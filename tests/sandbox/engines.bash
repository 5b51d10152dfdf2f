# Runs a private Docker daemon, and makes a private home for Podman, until standard input closes. $1: a scratch folder.
# Both get their own mounts, network and cgroups, the last beneath this process's. $1/bin holds their clients.
set -eu
top=$1
if [[ ${2-} != inside ]]; then
    groups=()
    while IFS=: read -r _ names path; do
        mount=/sys/fs/cgroup/${names#name=}
        [[ $names || ! -d /sys/fs/cgroup/unified ]] || mount+=unified
        [[ -d $mount ]] || continue
        group=$mount$path/engines-$$
        mkdir "$group"
        groups+=("$mount" "$group")
        [[ $names != cpuset ]] || for key in cpus mems; do cat "$group/../cpuset.$key" >"$group/cpuset.$key"; done
    done </proc/self/cgroup
    (
        for ((i = 1; i < ${#groups[@]}; i += 2)); do echo 0 >"${groups[i]}/cgroup.procs"; done
        exec unshare --mount --net --cgroup bash "$0" "$top" inside "${groups[@]}"
    ) || :
    for ((i = 1; i < ${#groups[@]}; i += 2)); do find "${groups[i]}" -depth -type d -exec rmdir {} + || :; done
    exit
fi

shift 2
while (($#)); do
    mount --bind "$2" "$1"
    shift 2
done
mkdir -p "$top"/{bin,lib}
mount -t tmpfs none /run
mount --bind "$top/lib" /var/lib
printf '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n[engine]\nruntime = "runc"
cgroup_manager = "cgroupfs"\nevents_logger = "none"\nlock_type = "file"\n' >"$top/containers.conf"
printf '[storage]\ndriver = "overlay"\nrunroot = "/run/containers"\ngraphroot = "/var/lib/containers"\n' >"$top/storage.conf"
echo "{\"deprecated-key-path\": \"$top/key.json\"}" >"$top/daemon.json"
printf '#!/bin/sh\nexec %q --host %q "$@"\n' "$(command -v docker)" "unix://$top/docker.sock" >"$top/bin/docker"
printf '#!/bin/sh\nexport CONTAINERS_CONF=%q CONTAINERS_STORAGE_CONF=%q\nexec nsenter -t %d -m -n -C %q "$@"\n' \
    "$top/containers.conf" "$top/storage.conf" $$ "$(command -v podman)" >"$top/bin/podman"
chmod +x "$top"/bin/*
PATH=$PATH:/usr/sbin dockerd --host "unix://$top/docker.sock" --config-file "$top/daemon.json" --oom-score-adjust 0 \
    --bridge none --iptables=false --ip-forward=false --ip-masq=false >"$top/docker.log" 2>&1 &
until "$top/bin/docker" version &>/dev/null; do
    kill -0 $!
    sleep 0.2
done
echo ready
read -r _ || :
"$top/bin/podman" rm --all --force --time 0 >/dev/null || :
kill $!
wait
