"""What `drillyard/base` holds, which names its layer. The back ends run their graders on that layer's Python."""

from drillyard.sandbox import store

SUITE = "bookworm"
PACKAGES = (
    "bc bzip2 ca-certificates curl file gawk git iproute2 jq less make netbase patch procps psmisc python-is-python3 "
    "python3 python3-pip python3-pytest python3-venv sqlite3 tree unzip vim wget xxd xz-utils zip"
)
# Run from the image's root. Debian's Python refuses `pip install`, which recipes written for Ubuntu 22.04 rely on.
# Without an archive, every program that starts opens a dozen locale files.
FINISH = r"""
rm -f etc/apt/apt.conf.d/99mmdebstrap usr/lib/python3*/EXTERNALLY-MANAGED etc/resolv.conf
: > etc/resolv.conf
echo sandbox > etc/hostname
printf '127.0.0.1 localhost sandbox\n::1 localhost\n' > etc/hosts
printf '#!/bin/sh\nexit 101\n' > usr/sbin/policy-rc.d
chmod 755 usr/sbin/policy-rc.d
echo 'APT::Sandbox::User "root";' > etc/apt/apt.conf.d/50drillyard
chroot . localedef --replace --add-to-archive /usr/lib/locale/C.utf8
"""
LAYER = store.layer_name(SUITE, PACKAGES, FINISH)
