#!/usr/bin/env bash
# Trains with the exported object and with the JIT, and checks that the losses and the weights are the same bits.
# usage: compare.sh [FOLDER_WITH_THE_PROGRAMS [FOLDER_WITH_THE_GZIPPED_DATA]]
set -euo pipefail
programs=${1:-$(dirname "$0")/../../build/examples/exported_training}
data=${2:-/usr/share/datasets/fashion-mnist}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for name in {train,t10k}-{images-idx3,labels-idx1}-ubyte; do
    gzip -dc "$data/$name.gz" >"$work/$name"
done
for way in exported jit; do
    echo "train_$way"
    "$programs/train_$way" "$work" "$work/$way.weights" | tee "$work/$way.log"
done
cmp "$work/exported.log" "$work/jit.log"
cmp "$work/exported.weights" "$work/jit.weights"
if ! awk '/accuracy/ { good = $3 > 0.85 } END { exit !good }' "$work/exported.log"; then
    echo "the model has not learned" >&2
    exit 1
fi
echo "The losses and all $(wc -c <"$work/jit.weights") bytes of weights are the same. train_exported links:"
readelf -d "$programs/train_exported" | grep NEEDED
