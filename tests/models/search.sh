#!/usr/bin/env bash
# search.sh sound|broken|wedged MODEL [SWITCH...]
#
# Searches all of a Promela model's states. A sound one must have no error and no cycle, and its
# search must not be cut short. A broken one must fail an assertion, and a wedged one have a cycle.
set -euo pipefail

expected=$1
model=$(realpath "$2")
shift 2
read -r -a cc <<<"${CC:-cc}"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"${SPIN:-spin}" -a "${@/#/-D}" "$model"
if [[ $expected == broken ]]; then
    build=-DSAFETY search=()
else
    build=-DNP search=(-l)
fi
# These searches take less time than optimising them would.
"${cc[@]}" "$build" -w -DNOFAIR -DMEMLIM=2048 -o pan pan.c
./pan "${search[@]}" -n -m10000 -w23 | tee report

case $expected in
sound) grep -q 'errors: 0$' report && ! grep -Eq 'not completed|depth too small' report ;;
broken) grep -q '^pan:1: assertion violated' report && ! grep -q 'invalid array index' report ;;
wedged) grep -q '^pan:1: non-progress cycle' report ;;
*) exit 2 ;;
esac
