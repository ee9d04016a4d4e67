#!/usr/bin/env bash
# The libraries export the functions that functions*.c list, and nothing else: check_symbols.sh LIBRARY RUNTIME_LIBRARY
set -euo pipefail
lists=("$(dirname "$0")"/functions*.c)
listed() { grep -oE '\bkn_[a-z0-9_]+\(' | tr -d '(' | sort; }
exported() { nm --dynamic --defined-only --format=just-symbols "$1" | sed 's/@.*//' | sort; }

diff <(cat "${lists[@]}" | listed) <(exported "$1")
diff <(awk '/^\/\* [a-z_]+\.h \*\/$/ { keep = $2 ~ /^runtime/ } keep' "${lists[@]}" | listed) <(exported "$2")
