#!/usr/bin/env bash
# Usage: drawn_cases.sh KILN FOLDER SEED COUNT
# Each op with random opsets, shapes and attributes, against ONNX Runtime. A refusal counts as a failure too.
set -euo pipefail
python3 -B "$(dirname "$0")/write_models.py" "$2" "$3" "$4"
python3 -B "$(dirname "$0")/write_quantized.py" "$2" "$3" "$4"
python3 -B "$(dirname "$0")/write_fused.py" "$2" "$3" "$4"
status=0
"$1" check --no-cache "$2"/* >"$2.txt" || status=$?
if grep -E '^(FAIL|unsupported) ' "$2.txt"; then exit 1; fi
exit $status
