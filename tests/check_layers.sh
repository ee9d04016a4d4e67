#!/usr/bin/env bash
# Includes only point down: frontend > codegen, passes > ir > runtime. Only codegen sees LLVM.
cd "$1" || exit 2
status=0
forbid() {
    if grep -rnE --include='*.[ch]' "^#include [<\"]($2)" "$1"; then
        echo "^ $1 may not include that"
        status=1
    fi
}
public='kiln/[^r]|kiln/r[^u]' # all public headers but kiln/runtime.h
forbid runtime "(frontend|codegen|passes|ir|llvm-c)/|$public"
forbid ir "(frontend|codegen|passes|llvm-c)/|$public"
forbid passes "(frontend|codegen|llvm-c)/|$public"
forbid codegen "(frontend|passes)/|$public"
forbid frontend "llvm-c/|codegen/llvm"
for user in frontend/cli examples bench; do
    [[ -d $user ]] && forbid $user "(codegen|passes|ir|runtime|llvm-c)/|frontend/[^c]"
done
exit $status
