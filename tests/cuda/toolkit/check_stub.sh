#!/usr/bin/env bash
# check_stub.sh LIBRARY RANDOM_GRAPHS: with the toolkit's stub in the driver's place, the error says so.
[[ $1 == */stubs/* ]] || { echo "$1 is a real driver" && exit 77; }
mkdir -p stub && ln -sf "$1" stub/libcuda.so.1
LD_LIBRARY_PATH=stub KILN_TEST_DEVICE=cuda "$2" 0 1 | grep "the toolkit's stub"
