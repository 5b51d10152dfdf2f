#!/bin/sh
# Lays conda-forge's build of Python $1 out under /out, as if it had been configured with the prefix $2.
#
# The libraries that it was linked with stay in a folder of their own, where no other program finds them. Its extension
# modules stay there too, since they look for those libraries relative to themselves.
set -eu
python=python$1 prefix=$2
own=/usr/lib/conda-forge/$python
python3 - "$1" "$own" <<'END'
import asyncio, os, sys
import rattler

async def main():
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [f"python {sys.argv[1]}.*"], virtual_packages=system)
    await rattler.install(records, sys.argv[2], show_progress=False)

asyncio.run(main())
os._exit(0)  # rattler's threads can crash an interpreter that shuts down
END

out=/out$prefix
mkdir -p "$out/bin" "$out/include" "$out/lib/pkgconfig" "$(dirname "/out$own")"
cd "$own"
mv "bin/$python" "bin/$python-config" "bin/pydoc$1" "$out/bin"
mv "include/$python" "$out/include"
mv "lib/$python" "$out/lib"
mv lib/pkgconfig/python* "$out/lib/pkgconfig"
find lib -maxdepth 1 -name 'libpython3*' -exec mv {} "$out/lib" \;
mkdir "lib/$python"
mv "$out/lib/$python/lib-dynload" "lib/$python"
ln -s "$own/lib/$python/lib-dynload" "$out/lib/$python/lib-dynload"

# Extensions are to be built with the system's linker and headers, and time zones and certificates are the system's.
python3 - "$own" "$prefix" "$out" <<'END'
import pathlib, pprint, re, subprocess, sys

own, prefix, out = sys.argv[1:]

def moved(text):
    text = re.sub(rf"-B {own}/\S*compiler_compat|-isystem {own}/include", "", text)
    return text.replace(f"{own}/share/zoneinfo", "/usr/share/zoneinfo").replace(own, prefix)

for path in map(pathlib.Path, subprocess.check_output(["grep", "-rlIF", own, out], text=True).splitlines()):
    if path.name.startswith("_sysconfigdata"):  # its strings are split over lines
        exec(path.read_text(), found := {})
        values = {name: moved(value) if isinstance(value, str) else value for name, value in found["build_time_vars"].items()}
        path.write_text(f"build_time_vars = {pprint.pformat(values)}\n")
    else:
        path.write_text(moved(path.read_text()))
END
find "$out" -name __pycache__ -prune -exec rm -r {} +
rm -rf bin include conda-meta etc ./*compiler_compat ./*-conda-* lib/pkgconfig lib/*.a share/man share/zoneinfo ssl
mkdir ssl
ln -s /etc/ssl/certs ssl/certs
ln -s /etc/ssl/certs/ca-certificates.crt ssl/cert.pem
cp -a "$own" "/out$own"
