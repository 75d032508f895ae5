#!/bin/sh
# usage: run.sh CLANG NAME PARSER [LIBFUZZER FLAGS]. Fuzzes the sources that match PARSER through the
# harness NAME.c, from a fixed seed. FUZZ_LIBRARIES has what else they need, with semicolons between.
# An input that fails is left in the current folder.
set -eu

here=$(dirname "$0")
root=$here/../..
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

IFS=';'
# shellcheck disable=SC2086 # a pattern, and a list
"$1" -std=c11 -D_GNU_SOURCE -DXXH_INLINE_ALL= -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -I "$root" -I "$root/include" -o "$work/fuzz" "$here/$2.c" "$root"/$3 "$root/shm/base/error.c" \
    ${FUZZ_LIBRARIES:-}
cp -R "$here/seeds/$2" "$work/corpus"
shift 3

# Its own exit status for a finding is 77, which would pass for a skip.
"$work/fuzz" -error_exitcode=1 -seed=1 -runs=500000 -max_total_time=120 -max_len=300 "$@" "$work/corpus"
