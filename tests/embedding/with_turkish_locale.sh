#!/usr/bin/env bash
# Runs a command under a locale with a decimal comma and the Turkish pairs of i and I. It is built here because the
# machine may have none.
set -eu
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
{
    printf '<code_set_name> TURKISH\n<escape_char> /\nCHARMAP\n'
    for code in {0..127}; do printf '<U%04X> /x%02x\n' "$code" "$code"; done
    printf '<U0130> /xdd\n<U0131> /xfd\nEND CHARMAP\n'
} >"$folder/characters"
up='(<U0069>,<U0130>);(<U0131>,<U0049>)' down='(<U0130>,<U0069>);(<U0049>,<U0131>)'
for code in {65..72} {74..90}; do
    up+=$(printf ';(<U%04X>,<U%04X>)' $((code + 32)) "$code")
    down+=$(printf ';(<U%04X>,<U%04X>)' "$code" $((code + 32)))
done
cat >"$folder/source" <<TEXT
LC_CTYPE
upper <U0041>..<U005A>;<U0130>
lower <U0061>..<U007A>;<U0131>
toupper $up
tolower $down
END LC_CTYPE
LC_NUMERIC
decimal_point ","
thousands_sep "."
grouping 3
END LC_NUMERIC
TEXT
localedef --quiet -c -f "$folder/characters" -i "$folder/source" "$folder/odd" || true # it misses the other categories
in_locale=(env -u LC_ALL "LOCPATH=$folder" LANG=C LC_NUMERIC=odd LC_CTYPE=odd)
[[ $("${in_locale[@]}" locale decimal_point) == , ]]
"${in_locale[@]}" "$@"
