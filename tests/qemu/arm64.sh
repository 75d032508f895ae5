#!/bin/sh
# arm64.sh CACHE FOLDER: cross-builds Shoal for arm64 in FOLDER, and runs under qemu-user the tests
# that it allows. This finds faults of alignment, signedness and instruction choice. The host keeps
# its own memory ordering, so it says nothing about Arm's.
set -eu

here=$(dirname "$0")
source=$(cd "$here/../.." && pwd)
cache=$1 build=$2

# qemu-user is slow, and has no ptrace, seccomp, io_uring or mbind, which other tests need.
tests="property/rings property/names property/rendezvous property/workqueue
       threads/rings threads/tensors threads/rendezvous threads/workqueue threads/objects
       threads/collective ipc/ring/records ipc/rendezvous/leases ipc/store/variable
       ipc/store/rows ipc/store/initializers ipc/store/optimizers ipc/store/table/calls
       ipc/collective/kernels"
unset SHOAL_TEST_FULL

for program in aarch64-linux-gnu-gcc qemu-aarch64; do
    if ! command -v $program >/dev/null; then
        echo "skipped: there is no $program"
        exit 77
    fi
done
root=$(sh "$here/fetch.sh" "$cache" arm64)
prefix=$(dirname "$(aarch64-linux-gnu-gcc -print-file-name=libc.so.6)")/..

"$CMAKE" -S "$source" -B "$build" --toolchain "$source/cmake/aarch64-linux-gnu.cmake" \
    -DCMAKE_FIND_ROOT_PATH="$root" -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY \
    -DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY -DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=NEVER \
    -DCMAKE_CROSSCOMPILING_EMULATOR="qemu-aarch64;-L;$prefix" -DCMAKE_TARGET_MESSAGES=OFF \
    -DCMAKE_RULE_MESSAGES=OFF -DSHOAL_WERROR=ON -DSHOAL_EXAMPLES=OFF -DSHOAL_INSTALL=OFF

targets="shoal shoal_static shoal_cli shoal-soak" pattern=''
for test in $tests; do
    targets="$targets test_$(echo "$test" | tr / _)"
    pattern="$pattern|$test"
done
# shellcheck disable=SC2086
"$CMAKE" --build "$build" --parallel "$(nproc)" --target $targets
"$CTEST" --test-dir "$build" --output-on-failure --no-tests=error --parallel "$(nproc)" \
    --tests-regex "^(${pattern#|})\$"
qemu-aarch64 -L "$prefix" "$build/bin/shoal-soak" --kills 64 --workers 4
