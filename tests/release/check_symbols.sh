#!/usr/bin/env bash
# The libraries export the functions that functions.c lists, and nothing else: check_symbols.sh LIBRARY RUNTIME_LIBRARY
set -euo pipefail
list=$(dirname "$0")/functions.c
listed() { grep -oE '\bkn_[a-z0-9_]+\(' | tr -d '(' | sort; }
exported() { nm --dynamic --defined-only --format=just-symbols "$1" | sed 's/@.*//' | sort; }

diff <(listed <"$list") <(exported "$1")
diff <(awk '/^\/\* [a-z_]+\.h \*\/$/ { keep = $2 ~ /^runtime/ } keep' "$list" | listed) <(exported "$2")
