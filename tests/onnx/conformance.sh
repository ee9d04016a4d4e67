#!/usr/bin/env bash
# Usage: conformance.sh KILN CASES.tar.xz WORK_FOLDER [OPTION OF kiln check...]
# Runs an archive of the ONNX project's test cases. None may fail, and 98% of those in its in-scope.txt have to pass.
set -euo pipefail
kiln=$(realpath "$1")
rm -rf "$3/onnx-conformance"
mkdir -p "$3/onnx-conformance"
tar -xf "$2" -C "$3/onnx-conformance"
cd "$3/onnx-conformance"

# Cases whose expected values are wrong, each with all that it may fail by. These two expect NumPy's rounding noise of
# 1.9e-7 where the exact result is 0, and allow 1e-7.
disputed='^FAIL node/test_dft_inverse(_opset19)?: .* is -?0, but should be -?1\.9[0-9]*e-07$'

find . -name model.onnx -printf '%P\n' | sed 's|/model.onnx$||' | sort >all.txt
"$kiln" check "${@:4}" $(<all.txt) >results.txt || true
sed -i -E "\%$disputed%s/^FAIL/disputed/" results.txt
answered=$(grep -cE '^(pass|unsupported|disputed) ' results.txt || true)
passed=$(sed -n 's/^pass //p' results.txt | grep -cxFf in-scope.txt || true)
wanted=$(grep -c . in-scope.txt)
grep -E '^(FAIL|disputed)' results.txt || true
echo "$passed of $wanted cases in scope pass; $answered of all $(wc -l <all.txt) pass, are refused or are disputed"
[ "$answered" -eq "$(wc -l <all.txt)" ] && [ $((100 * passed)) -ge $((98 * wanted)) ]
