#!/bin/sh
# usage: run.sh CLANG [LIBFUZZER FLAGS]. Fuzzes the key parser from a fixed seed. An input that fails
# is left in the current folder.
set -eu

here=$(dirname "$0")
root=$here/../..
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$1" -std=c11 -D_GNU_SOURCE -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -I "$root" -I "$root/include" -o "$work/fuzz" \
    "$here/key.c" "$root/ipc/rendezvous/key.c" "$root/shm/base/error.c"
shift

mkdir "$work/corpus"
printf %s '/job:a_1/replica:1/task:2/CPU:0;1ed2;/device:GPU:0;edge;0:0' >"$work/corpus/long"
printf %s '/;ffffffffffffffff;/job:*/task:9223372036854775807/gpu:*;e;f' >"$work/corpus/limits"
"$work/fuzz" -seed=1 -runs=500000 -max_total_time=120 -max_len=300 "$@" "$work/corpus"
