#!/bin/sh
# boot.sh CACHE MACHINE INIT TEST: runs TEST on a real kernel with several NUMA nodes. numa.c
# describes the machines. This tests placement, and says nothing about speed.
set -eu

cache=$1 machine=$2 init=$3 test=$4

skip() {
    echo "skipped: $*"
    exit 77
}

[ "$(uname -m)" = x86_64 ] || skip "the guest runs this machine's programs, and must be x86-64"
for program in qemu-system-x86_64 cpio; do
    command -v $program >/dev/null || skip "there is no $program"
done
kernel=$(sh "$(dirname "$0")/fetch.sh" "$cache" kernel)/vmlinuz

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/root"
cp "$init" "$scratch/root/init"
cp "$test" "$scratch/root/test"
ldd "$test" | grep -o '/[^ ]*' | xargs cp --parents --dereference -t "$scratch/root"
(cd "$scratch/root" && find . | cpio --quiet -o -H newc) >"$scratch/initrd"

set -- -object memory-backend-ram,id=m0,size=384M -object memory-backend-ram,id=m1,size=384M \
    -numa node,nodeid=0,cpus=0-1,memdev=m0
if [ "$machine" = memoryless ]; then
    set -- "$@" -numa node,nodeid=1,cpus=2,memdev=m1 -numa node,nodeid=2,cpus=3 \
        -numa dist,src=0,dst=1,val=20 -numa dist,src=0,dst=2,val=30 -numa dist,src=1,dst=2,val=15
else
    set -- "$@" -numa node,nodeid=1,cpus=2-3,memdev=m1
fi

timeout --foreground 300 qemu-system-x86_64 -accel tcg -m 768 -smp 4,sockets=4 "$@" \
    -nic none -display none -monitor none -serial stdio -no-reboot \
    -kernel "$kernel" -initrd "$scratch/initrd" \
    -append "console=ttyS0 quiet panic=-1 -- $machine" </dev/null | tr -d '\r' | tee "$scratch/log"

# qemu's own status is 0 even after a panic.
grep -qx 'guest: the test passed' "$scratch/log"
