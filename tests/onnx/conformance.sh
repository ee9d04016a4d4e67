#!/usr/bin/env bash
# Usage: conformance.sh KILN CASES.tar.xz WORK_FOLDER [OPTION OF kiln check...]
# Runs an archive of the ONNX project's test cases. None may fail, and 98% of those in its in-scope.txt have to pass.
set -euo pipefail
kiln=$(realpath "$1")
rm -rf "$3/onnx-conformance"
mkdir -p "$3/onnx-conformance"
tar -xf "$2" -C "$3/onnx-conformance"
cd "$3/onnx-conformance"

find . -name model.onnx -printf '%P\n' | sed 's|/model.onnx$||' | sort >all.txt
"$kiln" check "${@:4}" $(<all.txt) >results.txt || true
answered=$(grep -cE '^(pass|unsupported) ' results.txt || true)
passed=$(sed -n 's/^pass //p' results.txt | grep -cxFf in-scope.txt || true)
wanted=$(grep -c . in-scope.txt)
grep '^FAIL' results.txt || true
echo "$passed of $wanted cases in scope pass; $answered of all $(wc -l <all.txt) pass or are refused"
[ "$answered" -eq "$(wc -l <all.txt)" ] && [ $((100 * passed)) -ge $((98 * wanted)) ]
