#!/usr/bin/env bash
# The man page and bash's completion have each command's options, as --help lists them: check_manual.sh KILN
set -eo pipefail
kiln=$1
source <("$kiln" --completion bash)
offered() {
    COMP_WORDS=(kiln "$@") COMP_CWORD=$#
    _kiln || true
    echo "${COMPREPLY[*]}"
}

for command in $(offered '' | tr ' ' '\n' | grep -v '^-'); do
    wanted=$("$kiln" "$command" --help | grep -oP '^ +(-\w, )?\K--[a-z0-9-]+')
    diff <(echo "--help"$'\n'"$wanted") <(offered "$command" model - | tr ' ' '\n')
    diff <(echo "$wanted") <("$kiln" --manual | sed -n "/^.SS kiln $command/,/^.S[SH] /p" | grep -A1 '^.TP' |
        sed 's/\\-/-/g' | grep -oP '\K--[a-z0-9-]+')
done
[[ $(offered tr) == train && $(offered train --optimizer ad) == 'adam adamw' && -z $(offered run -i '') ]]
if command -v groff >/dev/null; then [[ -z $("$kiln" --manual | groff -man -ww -z 2>&1) ]]; fi
