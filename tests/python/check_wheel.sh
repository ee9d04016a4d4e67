#!/usr/bin/env bash
# A wheel from the repository's URL works where there is no LLVM, OpenBLAS or compiler: check_wheel.sh PYTHON SOURCE_DIR
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"$1" -m venv venv
venv/bin/pip wheel --quiet --no-deps "git+file://$2"
venv/bin/pip install --quiet kiln-*.whl

cat >use.py <<'PYTHON'
import re, subprocess, sys
import kiln, numpy as np

x = np.ones((600, 600), np.float32)
assert (kiln.jit(lambda x: x @ x, matmul="blas")(x) == 600).all()
kiln.jit(kiln.tanh).save("f.kiln", x)
subprocess.run([f"{sys.prefix}/bin/kiln", "export", "f.kiln", "-o", "f.o"], check=True)

loaded = set(re.findall(r"/\S*lib(?:LLVM|openblas|kiln|jansson)\S*", open("/proc/self/maps").read()))
assert len(loaded) >= 4 and all(path.startswith(sys.prefix) for path in loaded), loaded
PYTHON

# Where this user may have mounts of its own, the system's copies are also replaced by empty files.
hidden=$(find venv/lib/*/site-packages/kiln/lib -name 'kiln-*' -printf '%f\n' | sed 's/^kiln-//' | grep -v '^libffi\|^libz\.')
hide='for path in $(ldconfig -p | grep -wF "$0" | sed "s/.*=> //"); do mount --bind /dev/null "$(realpath "$path")"; done'
if unshare --map-root-user --mount true 2>/dev/null; then
    PATH=$PATH:/sbin unshare --map-root-user --mount bash -ec "$hide; exec env -i venv/bin/python use.py" "$hidden"
else
    env -i venv/bin/python use.py
fi
