#!/usr/bin/env bash
# Usage: run.sh [SECONDS [TARGET...]]
# Builds the fuzzers (kiln, onnx, safetensors, npy, npz, index, gguf) into build-fuzz/, with ASan and UBSan, and runs
# each for so long.
# What they learn is kept for the next run. With no arguments it makes a short run from the seeds alone, as CI does.
# An input that fails is left in build-fuzz/fuzz/; once it is fixed, it belongs in findings/.
set -euo pipefail
[[ ${1-1} =~ ^[1-9][0-9]*$ ]] ||
    { echo "usage: $0 [SECONDS [kiln|onnx|safetensors|npy|npz|index|gguf]...]" >&2 && exit 2; }
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$root/build-fuzz
seconds=${1-}
targets=("${@:2}")
((${#targets[@]})) || targets=(kiln onnx safetensors npy npz index gguf)
declare -A short_runs=([kiln]=1000 [onnx]=1500 [safetensors]=3000 [npy]=3000 [npz]=3000 [index]=1000 [gguf]=2000)

[[ -f $build/build.ninja ]] ||
    cmake -G Ninja -S "$root" -B "$build" -DCMAKE_C_COMPILER="${CLANG:-clang-19}" -DKILN_WERROR="${KILN_WERROR:-OFF}" \
        -DKILN_SANITIZE=fuzzer-no-link,address,undefined \
        -DCMAKE_BUILD_TYPE=Debug "-DCMAKE_C_FLAGS_DEBUG=-O1 -g1" >/dev/null
cmake --build "$build" --target fuzz_seeds "${targets[@]/#/fuzz_}"

mkdir -p "$build/fuzz" && cd "$build/fuzz"
rm -rf seeds fresh && mkdir -p {seeds,fresh,corpus}/{kiln,onnx,safetensors,npy,npz,index,gguf}
models=$root/tests/onnx/models
(cd seeds && "$build/tests/fuzz/fuzz_seeds" "$models"/opset_*/model.onnx)
cp "$root/tests/files/sample.kiln" seeds/kiln
cp "$root/tests/files/deflated.npz" seeds/npz
cp "$root/tests/files/sample.gguf" seeds/gguf
cp "$models"/*.onnx "$models"/../quantized/slopes.onnx "$models"/../floating/{stuck,uneven}.onnx seeds/onnx
for name in cached random refused; do cp "$root/tests/onnx/fused/$name.onnx" "seeds/onnx/fused_$name.onnx"; done
for file in "$root"/tests/onnx/lengths/*.onnx; do cp "$file" "seeds/onnx/lengths_${file##*/}"; done
for name in network refused; do cp "$models/$name/model.onnx" "seeds/onnx/$name.onnx"; done
find "$root/tests/fuzz/findings" -type f | while read -r file; do cp "$file" "seeds/${file##*.}"; done

export UBSAN_OPTIONS=print_stacktrace=1 ASAN_OPTIONS=malloc_context_size=8:quarantine_size_mb=64
for target in "${targets[@]}"; do
    length=(-seed=1 "-runs=${short_runs[$target]}" "fresh/$target")
    [[ -z $seconds ]] || length=("-max_total_time=$seconds" -entropic_scale_per_exec_time=1 "corpus/$target")
    echo "Fuzzing $target; the log is $PWD/$target.log"
    "$build/tests/fuzz/fuzz_$target" -max_len=4096 -timeout=25 -malloc_limit_mb=128 -rss_limit_mb=2048 \
        -artifact_prefix="$PWD/$target-" "${length[@]}" "seeds/$target" 2>"$target.log" ||
        { grep -v '^#' "$target.log" | tail -n 60 && exit 1; }
    grep -E 'DONE|^Done' "$target.log"
done
