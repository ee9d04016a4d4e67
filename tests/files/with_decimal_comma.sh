#!/usr/bin/env bash
# Runs a command under a locale with a decimal comma, built here because the machine may have none.
set -eu
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
{
    printf '<code_set_name> ASCII\n<escape_char> /\nCHARMAP\n'
    for code in {0..127}; do printf '<U%04X> /x%02x\n' "$code" "$code"; done
    printf 'END CHARMAP\n'
} >"$folder/characters"
printf 'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n' >"$folder/source"
localedef --quiet -c -f "$folder/characters" -i "$folder/source" "$folder/comma" || true # it misses the other categories
unset LC_ALL
export LOCPATH=$folder LANG=C LC_NUMERIC=comma
[[ $(locale decimal_point) == , ]]
"$@"
