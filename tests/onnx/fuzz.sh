#!/usr/bin/env bash
# Usage: fuzz.sh BUILD SECONDS [FOLDER_OF_MODELS...]
# Fuzzes the ONNX reader and importer under ASan and UBSan. It needs clang-19 and libclang-rt-19-dev.
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)
work=$(cd "$1" && pwd)/onnx-fuzz
mkdir -p "$work/corpus"

# The importer and the graph builder are instrumented; the rest comes from the ordinary build.
mapfile -t instrumented < <(find "$source"/{frontend/onnx,ir/graph} -name '*.c'; ls "$source"/runtime/memory.c)
mapfile -t others < <(ninja -C "$1" -t commands kiln | sed -n "s|.* -o \([^ ]*\.o\) .*|$1/\1|p")
rm -f "$work/rest.a"
ar qcs "$work/rest.a" "${others[@]}"
clang-19 -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -D_GNU_SOURCE -DKN_NO_LOCATIONS \
    -I"$source" -I"$source/frontend/include" -I"$source/runtime/include" "$source/tests/onnx/fuzz.c" \
    "${instrumented[@]}" "$work/rest.a" $(llvm-config-19 --ldflags --libs) $(pkg-config --libs openblas jansson) -o "$work/fuzz"
"$work/fuzz" -max_total_time="$2" -max_len=4096 -timeout=20 -artifact_prefix="$work/" "$work/corpus" \
    "$source/tests/onnx/models" "${@:3}"
