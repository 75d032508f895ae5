#!/usr/bin/env bash
# Builds the sdist, the wheel and the .deb into dist/. `./dev package` installs what this needs.
set -euo pipefail
umask 022

root=$(dirname "$(dirname "$(readlink -f "$0")")")
tools=$root/build-package
work=$(mktemp -d -t shoal-package.XXXXXX)
trap 'rm -rf "$work"' EXIT
out=$work/dist
# Python's own choice of compiler would have jemalloc built a second time.
export CC=${CC:-cc}

get_tools() {
    [[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
    PATH=$tools/bin:$PATH
    pip install --quiet build 'auditwheel>=6.4' patchelf wheel
}

# Prints the Debian package that holds the shared library $1.
package_of() {
    local path
    path=$(readlink -f "$($CC -print-file-name="$1.so")")
    dpkg-query --search "*/${path#/usr/}" | sed -n '1s/:.*//p'
}

# The wheel is built from the sdist. auditwheel then copies in the libraries that it links to.
build_python() {
    local library licences
    python -m build --outdir "$work/plain" "$root"
    mv "$work"/plain/*.tar.gz "$out"
    auditwheel repair --wheel-dir "$work/repaired" "$work"/plain/*.whl

    wheel unpack --dest "$work/unpacked" "$work"/repaired/*.whl
    cp "$root/tools/wheel_command.py" "$work"/unpacked/*/*.data/scripts/shoal
    licences=$(echo "$work"/unpacked/*/*.dist-info)/licenses/bundled
    install -D -m 644 -t "$licences" /usr/share/common-licenses/LGPL-2.1
    for library in "$work"/unpacked/*/shoal.libs/*; do
        library=${library##*/}
        library=${library%%-*}
        cp "/usr/share/doc/$(package_of "$library")/copyright" "$licences/$library"
    done
    wheel pack --dest-dir "$out" "$work"/unpacked/*
}

# The LGPL asks whoever hands out libnuma to offer the source of that very build in the same place.
get_libnuma_source() {
    local source
    source=$(dpkg-query --show -f '${source:Package}=${source:Version}' \
        "$(package_of libnuma):$(dpkg --print-architecture)")
    mkdir "$work/numactl"
    (cd "$work/numactl" && sh "$root/cmake/apt-source.sh" "$source" &&
        tar --create --file "$out/numactl-source.tar" --owner 0 --group 0 numactl_*)
}

build_deb() {
    cmake -S "$root" -B "$root/build-deb" -DCMAKE_INSTALL_PREFIX=/usr -DCMAKE_SKIP_INSTALL_RPATH=ON \
        -DSHOAL_EXAMPLES=OFF -DSHOAL_TESTS=OFF
    cmake --build "$root/build-deb"
    cpack --config "$root/build-deb/CPackConfig.cmake" -B "$work/cpack"
    mv "$work"/cpack/*.deb "$out"
}

mkdir "$out"
cd "$work"
{
    get_tools
    build_python
    get_libnuma_source
    build_deb
} >&2
rm -rf "$root/dist"
mv "$out" "$root/dist"
printf '%s\n' "$root"/dist/*
