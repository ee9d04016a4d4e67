#!/usr/bin/env bash
# The README's program is examples/line_fit.c, and it learns the line:  check_readme.sh SOURCE_DIR PROGRAM
set -euo pipefail
awk '/^```$/ { inside = 0 } inside; /^```c$/ { inside = 1 }' "$1/README.md" | diff - "$1/examples/line_fit.c"
[[ $("$2") == "loss 0.0000" ]]
