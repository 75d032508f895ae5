#!/bin/sh
# Downloads the source package $1 into the current directory, without root. It turns the machine's
# own list of distribution mirrors into a private deb-src list, and leaves apt's state alone.
set -eu

command -v apt-get >/dev/null || { echo "this system has no apt-get" >&2; exit 1; }

list='' parts=''
eval "$(apt-config shell list Dir::Etc::sourcelist/f parts Dir::Etc::sourceparts/d)"

state=$PWD/apt
mkdir -p "$state/lists/partial" "$state/cache" "$state/sources"
for file in "$list" "$parts"debian.sources "$parts"ubuntu.sources; do
    [ -r "$file" ] || continue
    sed -E -e '/^\s*deb-src\s/d' -e 's/^\s*deb\s/deb-src /' -e 's/^Types:.*/Types: deb-src/' \
        "$file" >"$state/sources/${file##*/}"
done

private_apt_get() {
    apt-get -q -o Dir::Etc::sourcelist=/dev/null -o Dir::Etc::sourceparts="$state/sources" \
        -o Dir::State::lists="$state/lists" -o Dir::Cache="$state/cache" "$@"
}

# One unreachable suite need not stop the download.
private_apt_get update || true
private_apt_get source --download-only "$1"
