#!/usr/bin/env bash
# try.sh PATCH FOLDER: builds the crash suite with a seeded defect, and expects it to be caught.
# FOLDER has the compiler's and the linker's words, one a line. The patch begins with what it
# breaks, a line "Case:" and a line "Rebuild:" with the sources that are to have the defect.
set -euo pipefail

patch_file=$(realpath "$1")
mapfile -t compile <"$2/compile.words"
mapfile -t link <"$2/link.words"
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
crash_case=$(sed -n 's/^Case: //p' "$patch_file")
read -r -a sources < <(sed -n 's/^Rebuild: //p' "$patch_file")

copy=$(mktemp -d -t shoal-mutant.XXXXXX)
trap 'rm -rf "$copy"' EXIT
cd "$copy"
cp -r "$root"/{shm,alloc,ipc} .
if ! patch --quiet --force --fuzz=0 --strip=1 <"$patch_file"; then
    echo "$1 no longer applies; bring it up to date with the source"
    exit 1
fi
"${compile[@]}" -o test_crash "${sources[@]}" "${link[@]}"

status=0
SHOAL_TEST_FULL=1 ./test_crash "$crash_case" >log 2>&1 || status=$?
cat log
((status != 77)) || exit 77
# A defect that spoils even the set-up would say nothing about the harness.
if ((status != 1)) || ! grep '^FAILED: .*, mode ' log | grep -qEv 'in (set-up|preparation)$'; then
    echo "$crash_case did not catch it"
    exit 1
fi
