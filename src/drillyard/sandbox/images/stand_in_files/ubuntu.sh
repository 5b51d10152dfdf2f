#!/bin/sh
# Makes Debian 12 behave as the Ubuntu whose Python is $1. That Python is under /usr, and not yet a command.
set -eu
here=$(dirname "$0") python=python$1 own=/usr/lib/conda-forge/python$1
apt-get update
apt-get install -y --no-install-recommends procps
dpkg --purge tzdata
rm -rf /var/lib/apt/lists/*

mkdir -p /usr/libexec "/usr/local/lib/$python/dist-packages"
mv "/usr/bin/$python" "/usr/bin/$python-config" /usr/libexec
rm "/usr/bin/pydoc$1"

# Debian 12's own pip and setuptools do not run on Python 3.12.
"/usr/libexec/$python" -m venv /dev/shm/venv
for wanted in pip==24.0 setuptools==68.1.2 wheel==0.42.0; do
    /dev/shm/venv/bin/pip install --no-cache-dir --disable-pip-version-check --target "$own/${wanted%==*}" "$wanted"
done
# Like Ubuntu's pip, it upgrades one of the system's packages by shadowing it, and does not remove it.
sed -i '/^def is_local(/,/^def /s|return True|return not path.startswith("/usr/lib/")|' "$own/pip/pip/_internal/utils/misc.py"
echo debian | tee "$own"/*/*.dist-info/INSTALLER > /dev/null  # or pip would offer to upgrade itself

cat > "/usr/lib/$python/_debian_layout.py" <<END
"""Finds packages where Debian and Ubuntu put them."""
import os, site

_DEBIAN = "/usr/lib/python3/dist-packages"
_FOLDERS = ["/usr/local/lib/$python/dist-packages"]
_FOLDERS += [f"$own/{name}" for name in ("pip", "setuptools", "wheel") if os.path.isdir(f"{_DEBIAN}/{name}")]
_FOLDERS += [_DEBIAN] if os.path.isdir(_DEBIAN) else []
for _folder in _FOLDERS:
    site.addsitedir(_folder)
site.getsitepackages = lambda prefixes=None, others=site.getsitepackages: [*_FOLDERS, *others(prefixes)]
END
echo 'import _debian_layout' > "/usr/lib/$python/site-packages/debian.pth"
cat >> "/usr/lib/$python/sysconfig.py" <<END

# As on Debian and Ubuntu, what pip installs outside a virtual environment goes under /usr/local.
if sys.prefix == sys.base_prefix:
    _INSTALL_SCHEMES["posix_local"] = {
        **_INSTALL_SCHEMES["posix_prefix"],
        **dict.fromkeys(("purelib", "platlib"), "{base}/local/lib/$python/dist-packages"),
        "scripts": "{base}/local/bin",
        "data": "{base}/local",
    }

    def _get_preferred_schemes():
        return {"prefix": "posix_local", "home": "posix_home", "user": "posix_user"}
END
"/usr/libexec/$python" -m compileall -q -x '/(test|lib2to3)/' "/usr/lib/$python"

install "$here/choose-python.sh" /usr/libexec/choose-python
cat > /etc/apt/apt.conf.d/60python <<END
DPkg::Pre-Invoke { "/usr/libexec/choose-python $1 before"; };
DPkg::Post-Invoke { "/usr/libexec/choose-python $1 after"; };
END
install "$here/ubuntu-apt.sh" /usr/local/bin/apt-get
sed -i "s/@PYTHON@/$python/g" /usr/local/bin/apt-get
ln -s apt-get /usr/local/bin/apt

# Ubuntu's locale-gen takes the names of locales, where Debian's only reads them from a file.
cat > /usr/local/sbin/locale-gen <<'END'
#!/bin/sh
for name do
    grep -E "^$(echo "$name" | sed -E 's/\.utf-?8$/.UTF-8/I')( |[._][^ ]* UTF-8$)" /usr/share/i18n/SUPPORTED >> /etc/locale.gen
done
exec /usr/sbin/locale-gen
END
chmod 755 /usr/local/sbin/locale-gen

if [ "$1" = 3.10 ]; then
    echo 'path-exclude=/usr/lib/python3*/EXTERNALLY-MANAGED' > /etc/dpkg/dpkg.cfg.d/unmanaged-python
else
    printf '[externally-managed]\nError=%s\n' \
        'Use apt, or a virtual environment, to install Python packages.' > "/usr/lib/$python/EXTERNALLY-MANAGED"
    useradd -m -u 1000 -s /bin/bash -c Ubuntu -G adm,dialout,cdrom,floppy,sudo,audio,dip,video,plugdev ubuntu
    sh "$here/deb822.sh" ubuntu
fi
