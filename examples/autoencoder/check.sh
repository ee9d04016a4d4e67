#!/usr/bin/env bash
# The tutorial quotes this folder's sources, and its steps do what it says:  check.sh SOURCE_DIR TRAINER C_COMPILER
set -euo pipefail
here=$1/examples/autoencoder
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

awk '/^```$/ { file = "" } file { print >file } /^```c$/ { file = "block." ++count }' "$1/docs/tutorial.md"
sources=$(cat "$here/train.c" "$here/draw.c")
for block in block.*; do
    [[ $sources == *"$(<"$block")"* ]] || { echo "the tutorial has code that the example lacks:"; cat "$block"; exit 1; }
done

mkdir straight resumed
(cd straight && "$2" 500 >log)
(cd resumed && "$2" 250 >log && "$2" 500 >>log)
for file in log weights.safetensors decoder.o; do cmp straight/$file resumed/$file; done
# The best decoder that ignores its code draws the mean bump, for a loss of 14.9.
awk '{ print } END { exit !(NR == 2 && $NF < 10) }' straight/log

"$3" -Wall -Werror -Istraight "$here/draw.c" straight/decoder.o -o draw
./draw | tee picture
[[ $(grep -E '^ *[.:*#]+ *[|]$' picture | sort -u | wc -l) == 5 ]] # five different rows, each with one bump
