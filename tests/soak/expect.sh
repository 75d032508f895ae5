#!/bin/sh
# expect.sh STATUS COUNTS COMMAND...: runs the soak test, and checks its exit status and last line.
set -u

wanted=$1 counts=$2
shift 2
output=$("$@")
status=$?
printf '%s\n' "$output"

fail() {
    echo "expected $*" >&2
    exit 1
}

[ "$status" = "$wanted" ] || fail "exit status $wanted, not $status"
printf '%s\n' "$output" | tail -n 1 | grep -Eqx "kills=[0-9]+ $counts" || fail "$counts"
if [ "$status" = 0 ] && printf '%s\n' "$output" | grep -E '^[a-z-]+ +(0 +[0-9]+|[0-9]+ +0)$'; then
    fail "every activity to be killed, and to achieve something"
fi
