#!/bin/busybox sh
# Process 1 of scripts/vm. It makes the host's files its root, read-only, and hands over to systemd with one job to run.
set -e
/bin/busybox --install -s /bin
mkdir -p /dev /host
mount -t devtmpfs none /dev
for module in /modules/*; do insmod "$module" || :; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
for folder in tmp run; do mount -t tmpfs none "/host/$folder"; done
mount -t proc none /host/proc
mount -t sysfs none /host/sys
mount -t cgroup2 none /host/sys/fs/cgroup
mount -t devtmpfs none /host/dev
ln -s /proc/self/fd /host/dev/fd
chmod 666 /host/dev/net/tun
mkdir /host/run/tester
mount -t ext4 /dev/vda /host/run/tester
{ read -r project; read -r scenarios; set --; while read -r folder; do set -- "$@" "$folder"; done; } </arguments

mount -t tmpfs none /host/etc/systemd/system  # none of the host's own services
cd /host/etc/systemd/system
mkdir user@.service.d
printf '[Service]\nPAMName=\nEnvironment=XDG_RUNTIME_DIR=/run/user/%%i\nTimeoutStartSec=600\n' >user@.service.d/vm.conf
for unit in sysinit.target basic.target; do printf '[Unit]\nDefaultDependencies=no\n' >$unit; done
mount -t tmpfs none /host/lib/systemd/system/sysinit.target.wants
cat >scenarios.service <<UNIT
[Unit]
DefaultDependencies=no
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
WorkingDirectory=$project
ExecStart=/bin/bash tests/vm/scenarios.bash $scenarios
StandardOutput=tty
TTYPath=/dev/ttyS0
UNIT
export STAY_ROOT=1 SYSTEMD_GENERATOR_PATH=/nonexistent PATH=/usr/sbin:/usr/bin:/sbin:/bin
exec /bin/busybox switch_root /host /bin/bash "$project/tests/sandbox/as_user.bash" /run/tester tester:300000:65536 "$@" \
    -- /lib/systemd/systemd --unit=scenarios.service --show-status=no
