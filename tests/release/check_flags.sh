#!/usr/bin/env bash
# Each command still has the flags and choices that flags.txt lists, and no other: check_flags.sh KILN
set -euo pipefail
flags() {
    for command in run grad train export quantize bench show check; do
        "$1" "$command" --help | grep -oP '^ +\K(-\w, )?--[a-z-]+( [a-z_]+(\|[a-z_]+)+)?' | sed "s/^/$command /"
    done
}
diff <(sort "$(dirname "$0")/flags.txt") <(flags "$1" | sort)
