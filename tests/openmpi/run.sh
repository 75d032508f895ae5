#!/bin/sh
# usage: run.sh MPIRUN RANKS PROGRAM
#
# mpirun's control port listens on every interface, whatever it is told to use, so it gets a network
# namespace with nothing but loopback.
set -eu

if ! unshare --map-root-user --net ip link set lo up; then
    echo "skipped: cannot make a network namespace"
    exit 77
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# OpenMPI does not free all that it allocates.
export ASAN_OPTIONS=detect_leaks=0 SHOAL_DIR="$scratch" TMPDIR="$scratch"
unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh \
    "$1" -n "$2" --allow-run-as-root --oversubscribe --bind-to none \
    --mca plm isolated --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,vader \
    --mca btl_vader_backing_directory "$scratch" --mca btl_vader_single_copy_mechanism none \
    --mca mpi_yield_when_idle 1 "$3"
