#!/bin/sh
# Finishes Python $1 under /usr/local as Docker's `python` images have it.
set -eu
cd /usr/local/bin
ln -s "python$1" python3
ln -s "python$1-config" python3-config
ln -s "pydoc$1" pydoc3
ldconfig
python3 -m ensurepip --default-pip
ln -s python3 python
ln -s python3-config python-config
ln -s pydoc3 pydoc
if [ "${1#3.}" -lt 12 ]; then
    pip install --no-cache-dir --disable-pip-version-check wheel
fi
python3 -m compileall -q -x '/(test|lib2to3)/' "/usr/local/lib/python$1"
python3 -c 'import bz2, ctypes, lzma, readline, sqlite3, ssl, zlib'
