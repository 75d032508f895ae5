#!/bin/sh
# fetch.sh CACHE kernel|arm64: unpacks an x86-64 kernel, or the arm64 libraries, into a folder of
# CACHE, once, and prints its path. The packages come from the machine's own mirrors through a
# private apt state, so this needs no root and leaves dpkg's architectures alone.
# Exit status 77 means that they cannot be had.
set -eu

cache=$1 part=$2
libraries="liburing2 liburing-dev libnuma1 libnuma-dev libjansson4 libjansson-dev libxxhash0
           libxxhash-dev libcmocka0 libcmocka-dev"

skip() {
    echo "skipped: $*" >&2
    exit 77
}

# private PROGRAM ARGUMENT...
private() {
    program=$1
    shift
    "$program" -q -o APT::Architecture="$architecture" -o APT::Architectures="$architecture" \
        -o Dir::State::lists="$scratch/lists" -o Dir::State::status=/dev/null \
        -o Dir::Cache="$scratch/cache" -o Acquire::Languages=none "$@"
}

# Debian's name for a small kernel, then Ubuntu's. Each depends on the current one.
kernel_package() {
    for name in linux-image-cloud-amd64 linux-image-virtual; do
        private apt-cache depends "$name" 2>/dev/null |
            grep -Eo -m 1 'linux-image-[0-9][^ ]*' && return
    done
}

fetch() {
    command -v apt-get >/dev/null || skip "there is no apt-get to fetch the $part packages with"
    scratch=$(mktemp -d "$cache/fetch.XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    mkdir -p "$scratch/lists/partial" "$scratch/cache" "$scratch/root"
    cd "$scratch"
    # One unreachable suite need not stop the download.
    private apt-get update || true
    packages=$libraries
    if [ "$part" = kernel ]; then
        packages=$(kernel_package) || skip "apt knows of no kernel for amd64"
    fi
    # shellcheck disable=SC2086
    private apt-get download $packages || skip "apt could not download the $part packages"
    for package in ./*.deb; do
        dpkg-deb -x "$package" root
    done
    if [ "$part" = kernel ]; then
        mkdir kernel
        mv root/boot/vmlinuz-* kernel/vmlinuz
        mv kernel "$folder"
    else
        mv root "$folder"
    fi
}

case $part in
kernel) architecture=amd64 folder=$cache/kernel-amd64 ;;
arm64) architecture=arm64 folder=$cache/arm64-$(echo "$libraries" | cksum | cut -d ' ' -f 1) ;;
*)
    echo "usage: fetch.sh CACHE kernel|arm64" >&2
    exit 2
    ;;
esac

{
    flock 9
    [ -d "$folder" ] || fetch >&2
} 9>"$folder.lock"
echo "$folder"
