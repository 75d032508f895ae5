#!/usr/bin/env bash
# usage: packages.sh [CASE...]. Installs what `./dev package` left in dist/, each away from the
# checkout, and runs a job of several processes with it. The cases are at the end.
set -euo pipefail
umask 022

here=$(dirname "$(readlink -f "$0")")
root=${here%/tests/install}
dist=$root/dist
work=$(mktemp -d -t shoal-packages.XXXXXX)
trap 'rm -rf --one-file-system "$work"' EXIT
unset PYTHONPATH LD_LIBRARY_PATH SHOAL_JEMALLOC_TARBALL
export CC=${CC:-cc}
system_path=/usr/sbin:/usr/bin:/sbin:/bin
job='shoal run -n 2 -- python job.py saved && shoal checkpoint verify saved'

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# install_and_run REQUIREMENT. Leaves the environment in ./venv.
install_and_run() {
    python3 -m venv venv
    venv/bin/pip install --quiet --no-cache-dir "$1"
    cp "$here/job.py" .
    env -i PATH="$PWD/venv/bin:$system_path" SHOAL_DIR="$PWD/names" sh -c "$job"
}

check_wheel() {
    local wheel library
    wheel=$(echo "$dist"/*.whl)
    [[ $("$root/build-package/bin/auditwheel" show "$wheel" | tr '\n' ' ') == \
    *'consistent with the following platform tag: "manylinux_'* ]] ||
        fail "auditwheel does not find the wheel self-contained"
    install_and_run "$wheel"

    for library in venv/lib/*/site-packages/shoal.libs/*; do
        library=${library##*/}
        grep -q "${library%%-*}" venv/lib/*/site-packages/shoal-*.dist-info/licenses/NOTICE ||
            fail "NOTICE does not cover $library"
    done
    grep -q 'LESSER' venv/lib/*/site-packages/shoal-*.dist-info/licenses/bundled/LGPL-2.1
    [[ $(tar --list --file "$dist/numactl-source.tar") == *.orig.tar.* ]] ||
        fail "libnuma's source is missing"

    # The command starts through Python, which ignores some signals. Ranks must not inherit that.
    diff <(grep SigIgn /proc/self/status) \
        <(SHOAL_DIR=$PWD/names venv/bin/shoal run -n 1 -- grep SigIgn /proc/self/status) ||
        fail "ranks ignore signals that the launcher's caller does not"

    venv/bin/pip install --quiet --no-deps --target target "$wheel"
    venv/bin/pip uninstall --quiet --yes shoal
    PYTHONPATH=$PWD/target target/bin/shoal --version || fail "the command needs a venv"
}

# With an empty cache jemalloc is built too, and any download of it would be left there.
check_sdist() {
    XDG_CACHE_HOME=$PWD/cache install_and_run "$dist"/shoal-*.tar.gz
    compgen -G 'cache/shoal/jemalloc-*/libjemalloc_pic.a' >/dev/null || fail "jemalloc was not built"
    ! compgen -G 'cache/shoal/*.tar.bz2' || fail "the sdist does not carry jemalloc"
}

# This installs the last commit, not the working tree.
check_git() {
    install_and_run "git+file://$root@$(git -C "$root" rev-parse HEAD)"
}

# Runs a command in the minimal system. Its mounts and its processes end with it.
inside() {
    unshare --mount --pid --fork --kill-child --mount-proc --root="$PWD/system" --wd=/home/job \
        env -i PATH="/home/job/venv/bin:$system_path" DEBIAN_FRONTEND=noninteractive "$@"
}

as_nobody() {
    inside setpriv --reuid=nobody --regid=nogroup --clear-groups env HOME=/home/job "$@"
}

# The wheel and the .deb, on a minimal copy of this distribution that lacks all that Shoal links to.
check_bare() {
    local ID VERSION_CODENAME components=main flags
    eval "$(grep -E '^(ID|VERSION_CODENAME)=' /etc/os-release)"
    [[ $ID != ubuntu ]] || components+=,universe
    unshare --mount debootstrap --variant=minbase --components="$components" --include=python3-venv \
        "$VERSION_CODENAME" system >log || fail "debootstrap: $(tail log)"
    cp /etc/hosts system/etc
    ! find system/usr/lib | grep -E '/lib(uring|numa|jansson)\.' || fail "the system is not bare"
    install -d -o nobody system/home/job
    cp "$here/job.py" "$dist"/*.deb system/home/job

    "$root/build-package/bin/pip" download --quiet --only-binary :all: --dest system/wheels \
        --python-version "$(inside python3 -V | cut -d ' ' -f 2)" "$dist"/*.whl
    as_nobody sh -c "python3 -m venv venv && venv/bin/pip install -q --no-index /wheels/* && $job"
    rm -r system/home/job/venv

    inside sh -c 'apt-get update && apt-get install -y --no-install-recommends ./*.deb' >log 2>&1 ||
        fail "apt-get: $(tail log)"
    # The system has no compiler, so this one builds against the files installed there.
    read -ra flags < <(pkg-config --cflags --libs "$PWD"/system/usr/lib/*/pkgconfig/shoal.pc)
    $CC -o system/home/job/exchange "$here/consumer/exchange.c" "${flags[@]}"
    as_nobody shoal run -n 2 -- ./exchange
    as_nobody shoal checkpoint verify saved
    inside dpkg --purge shoal >log
    ! find system/usr | grep shoal || fail "removing the package left these"
}

(($#)) || set -- wheel bare sdist git
for case; do
    mkdir "$work/$case"
    cd "$work/$case"
    if [[ $case == bare ]] && ((EUID != 0)); then
        echo "$case: SKIPPED, since only root can make the minimal system; the .deb is unchecked"
    else
        "check_$case" >&2
        echo "$case: ok"
    fi
done
