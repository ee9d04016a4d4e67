#!/usr/bin/env bash
# Follows the README after an install into ~/.local, and checks the run paths:  check_home_install.sh SOURCE BUILD
set -euo pipefail
source=$1 build=$2
HOME=$(mktemp -d)
trap 'rm -rf "$HOME"' EXIT
cd
unset LD_LIBRARY_PATH
cmake --install "$build" --prefix ~/.local >/dev/null
[[ $(~/.local/bin/kiln --version) == "kiln "[0-9]* ]]

awk '/^```/ { if (inside) exit; inside = $0 == "```c"; next } inside' "$source/README.md" >fit.c
PKG_CONFIG_PATH=$(dirname "$(find ~/.local -name kiln.pc)")
export PKG_CONFIG_PATH
# shellcheck disable=SC2046
cc fit.c $(pkg-config --cflags --libs kiln)
[[ $(./a.out) == "loss 0.0000" ]]

# An empty or relative entry makes the loader take libraries from the current folder.
shopt -s nullglob
for file in "$build"/{kiln,*.so} ~/.local/bin/kiln ~/.local/lib*/*.so; do
    if readelf -d "$file" | grep -E '\((RUNPATH|RPATH)\).*\[(.*:)?[^/$]'; then
        echo "^ in $file" >&2
        exit 1
    fi
done
