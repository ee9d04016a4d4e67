#!/usr/bin/env bash
# Builds and runs a project outside the checkout:  check_consumer.sh installed|deb|fetched|cross SOURCE BUILD
set -euo pipefail
way=$1 source=$2 build=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$source/tests/install/consumer" "my project"

needs() { readelf -d "$1" | sed -n 's/.*(NEEDED).*\[\(lib[^.]*\).*/\1/p' | sort | xargs; }
expect() { [[ $1 == "$2" ]] || { echo "expected \"$2\", but got \"$1\"" >&2 && exit 1; }; }

build_consumer() {
    cmake -G Ninja -S "my project" -B out "$@"
    cmake --build out
    out/consumer_jit
    out/consumer_exported
    expect "$(needs out/consumer_exported)" libc
    expect "$(ninja -C out | tail -1)" "ninja: no work to do."
}

check_prefix() {
    [[ $("$1/bin/kiln" --version) == "kiln "[0-9]* ]]
    build_consumer -DCMAKE_PREFIX_PATH="$1"

    local pc lib
    pc=$(dirname "$(find "$1" -name kiln.pc)") lib=$(dirname "$pc")
    export PKG_CONFIG_PATH=$pc
    # shellcheck disable=SC2046
    {
        cc "my project/jit.c" $(pkg-config --cflags --libs kiln) -o jit
        cc "my project/exported.c" -Iout/kiln_models/affine out/kiln_models/affine/affine.o \
            $(pkg-config --cflags --libs kiln-runtime) -o exported
        printf 'extern "C" {\n#include <kiln/kiln.h>\n}\n' | c++ -x c++ -fsyntax-only $(pkg-config --cflags kiln) -
        echo '#include <kiln/kiln.h>' | c++ -x c++ -fsyntax-only $(pkg-config --cflags kiln) -
    }
    ./jit
    ./exported
    expect "$(needs "$lib/libkiln_runtime.so" | grep -ciE 'llvm|blas')" 0
    for library in "-D $lib/libkiln.so" "-D $lib/libkiln_runtime.so" "$lib/libkiln_runtime.a"; do
        # shellcheck disable=SC2086
        expect "$(nm -g --defined-only $library | awk 'NF == 3 && $3 !~ /^kn_/ { print $3 }')" ""
    done
}

# cross_build FOLDER SYSTEM COMPILER
cross_build() {
    cmake -G Ninja -S "$source/tests/install/cross" -B "$1" -DCMAKE_SYSTEM_NAME="$2" -DCMAKE_C_COMPILER="$3" \
        -DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY -DMODEL="$work/affine.kiln" \
        -Dkiln_DIR="$(dirname "$(find "$work/host" -name kiln-config.cmake)")"
    cmake --build "$1"
}

case $way in
    cross)
        cmake --install "$build" --prefix "$work/host" >/dev/null
        "$build/tests/install/consumer/consumer_jit" affine.kiln
        cross_build windows Windows x86_64-w64-mingw32-gcc
        WINEPREFIX=$build/wine WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml= wine windows/threaded.exe
        cross_build board Generic arm-none-eabi-gcc
        expect "$(arm-none-eabi-readelf -A board/libaffine.a | grep -cE 'VFP registers|SP only')" 2
        ;;
    installed)
        cmake --install "$build" --prefix "$work/first" >/dev/null
        mv first moved
        check_prefix "$work/moved"
        ;;
    deb)
        cpack --config "$build/CPackConfig.cmake" -B "$work/packages"
        depends=$(dpkg-deb --field packages/kiln_*.deb Depends)
        echo "Depends: $depends"
        [[ $depends == *libllvm* && $depends == *libopenblas* && $depends == *libjansson* ]]
        dpkg-deb --extract packages/kiln_*.deb root
        check_prefix "$work/root/usr"
        ;;
    fetched)
        mkdir repository
        cp -r "$source"/{CMakeLists.txt,runtime,ir,passes,codegen,frontend} repository
        git -C repository init -q -b main
        git -C repository add .
        git -C repository -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false commit -qm Kiln
        build_consumer -DKILN_GIT_URL="file://$work/repository"
        expect "$(grep -ciE '^cmocka_' out/CMakeCache.txt)" 0
        ;;
esac
