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

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# install_and_run REQUIREMENT. Leaves the environment in ./venv.
install_and_run() {
    python3 -m venv venv
    venv/bin/pip install --quiet --no-cache-dir "$1"
    cp "$here/job.py" .
    env -i PATH="$PWD/venv/bin:$system_path" SHOAL_DIR="$PWD/names" \
        sh -c 'shoal run -n 2 -- python job.py saved && shoal checkpoint verify saved'
}

check_wheel() {
    local wheel library
    wheel=$(echo "$dist"/*.whl)
    [[ $("$root/build-package/bin/auditwheel" show "$wheel" | tr '\n' ' ') == \
    *'consistent with the following platform tag: "manylinux_'* ]] ||
        fail "auditwheel does not find the wheel self-contained"
    install_and_run "$wheel"
    ldd venv/lib/*/site-packages/{shoal/_native.abi3.so,shoal.scripts/shoal} >linked
    ! grep ' => ' linked | grep -vE '/shoal\.libs/|/lib[cm]\.so\.6 ' || fail "the wheel lacks these"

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

# The job runs without privilege, in a root that has only the .deb and the libraries it depends on.
check_deb() {
    local deb package flags unshare=(unshare --mount --pid --fork --kill-child) user=--userspec=65534:65534
    deb=$(echo "$dist"/*.deb)
    apt-get install --simulate --no-install-recommends "$deb"
    mkdir -p system/{dev,proc,tmp,usr/lib,usr/lib64}
    chmod 1777 system/tmp
    ln -s usr/lib usr/lib64 system
    dpkg-deb --extract "$deb" system
    for package in $(dpkg-deb --field "$deb" Depends | sed -E 's/\([^)]*\)|,//g'); do
        dpkg-query --listfiles "$package:$(dpkg --print-architecture)" | grep -E '/(lib|ld)[^/]*\.so\.[0-9]' |
            xargs cp --parents --no-dereference --target-directory system
    done
    read -ra flags < <(pkg-config --cflags --libs "$PWD"/system/usr/lib/*/pkgconfig/shoal.pc)
    $CC -o system/exchange "$here/consumer/exchange.c" "${flags[@]}"

    if ((EUID != 0)); then
        unshare+=(--map-root-user) user=
    fi
    env -i PATH="$system_path" "${unshare[@]}" sh -ec "mount --rbind /dev system/dev
        mount -t proc proc system/proc
        chroot $user system shoal run -n 2 -- /exchange"
}

(($#)) || set -- wheel deb sdist git
for case; do
    mkdir "$work/$case"
    cd "$work/$case"
    "check_$case" >&2
    echo "$case: ok"
done
