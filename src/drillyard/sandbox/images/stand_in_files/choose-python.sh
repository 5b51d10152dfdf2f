#!/bin/sh
# apt runs this before and after it changes packages. Once Debian's python3 is installed, `python3` becomes Python $1.
#
# Debian's compiled modules, such as python3-numpy, load only in Debian's Python. If any is installed before pip has
# installed anything, `python3` therefore stays Debian's. A link that someone else has set is left alone.
set -eu
ours=python$1 debian=python3.11
[ -e "/usr/bin/$debian" ] || exit 0
cd /usr/bin

choose() {
    for end in "" -config; do
        case $(readlink "python3$end") in "$ours$end" | "$debian$end") ln -sf "$1$end" "python3$end" ;; esac
    done
}

if [ "$2" = before ]; then
    choose "$debian"
    exit
fi
[ -e "$ours" ] || ln -sf "/usr/libexec/$ours" "$ours"
[ -e "$ours-config" ] || [ ! -e "$debian-config" ] || ln -sf "/usr/libexec/$ours-config" "$ours-config"

# These have a fallback in Python, or serve only Debian's own programs.
compiled=$(find /usr/lib/python3/dist-packages -name '*.cpython-311-*.so' 2>/dev/null |
    grep -Ev '/(yaml|markupsafe|simplejson|gi|systemd)/|/(apt_|_dbus)[^/]*$' || true)
if [ -n "$compiled" ] && [ -z "$(ls "/usr/local/lib/$ours/dist-packages" 2>/dev/null)" ]; then
    exit
fi
[ -z "$compiled" ] || echo "Debian's compiled Python modules load in $debian, and not in $ours." >&2
choose "$ours"

# Debian's own programs keep the Python that their modules were built for.
cat /var/lib/dpkg/info/*.list | grep -E '^/usr/s?bin/' | grep -v '^/usr/bin/pip' | while read -r program; do
    if [ -f "$program" ] && [ ! -L "$program" ] && read -r line < "$program"; then
        case $line in '#!'*/usr/bin/python3 | '#!'*'/usr/bin/python3 '*) sed -i "1s/python3/$debian/" "$program" ;; esac
    fi
done
