#!/usr/bin/env bash
# usage: check.sh CASE. CMakeLists.txt sets the environment.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
work=$(mktemp -d -t shoal-install.XXXXXX)
trap 'rm -rf "$work"' EXIT
export SHOAL_DIR=$work/names
unset DESTDIR LD_LIBRARY_PATH

prefix="$work/moved prefix"
lib=$prefix/$LIBDIR
include=$prefix/$INCLUDEDIR
read -ra cc <<<"$CC $CFLAGS"
strict=(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# Moving the tree shows that nothing in it depends on where it was put. Naming the component keeps
# the manifest of a real installation from being overwritten.
install_shoal() {
    [[ ":$BINDIR:$LIBDIR:$INCLUDEDIR:$DATADIR" != *:/* ]] || {
        echo "skipped: an absolute install directory would escape the temporary prefix"
        exit 77
    }
    "$CMAKE" --install "$BUILD" --config "$CONFIG" --component Unspecified --prefix "$work/prefix"
    mv "$work/prefix" "$prefix"
}

# expect_linkage PROGRAM shared|static
expect_linkage() {
    local linkage=static
    if [[ $(readelf --dynamic "$1") == *'[libshoal.so.'* ]]; then
        linkage=shared
    fi
    [[ $linkage == "$2" ]] || fail "$1 uses the $linkage library, not the $2 one"
}

# build_with_pkg_config [PKG-CONFIG ARGS]
build_with_pkg_config() {
    local flags words
    export PKG_CONFIG_PATH=$lib/pkgconfig
    "$PKG_CONFIG" --exact-version="$VERSION" shoal || fail "pkg-config does not find shoal $VERSION"
    words=$("$PKG_CONFIG" "$@" --cflags --libs shoal)
    # shellcheck disable=SC2162 # pkg-config escapes spaces with backslashes
    read -a flags <<<"$words"
    "${cc[@]}" "${strict[@]}" -o exchange consumer/exchange.c "${flags[@]}"
}

# build_with_cmake [CMAKE ARGS]
build_with_cmake() {
    local linkage
    "$CMAKE" -S consumer -B build "$@"
    "$CMAKE" --build build --parallel "$(nproc)"
    for linkage in shared static; do
        expect_linkage "build/exchange_$linkage" "$linkage"
        "build/exchange_$linkage"
    done
}

# exposed NM_ARGS. Prints the symbols that a library offers to programs.
exposed() {
    nm --extern-only --defined-only --without-symbol-versions --format=posix "$@" |
        awk '!/:$/ && NF > 1 && $2 != "A" { print $1 }' | sort
}

check_pkg_config_shared() {
    build_with_pkg_config
    expect_linkage exchange shared
    LD_LIBRARY_PATH=$lib ./exchange
}

check_pkg_config_static() {
    rm "$lib"/libshoal.so*
    build_with_pkg_config --static
    expect_linkage exchange static
    ./exchange
}

check_cmake_package() {
    build_with_cmake -Dshoal_ROOT="$prefix" -DWANTED_VERSION="$VERSION"
    local refusal
    ! refusal=$("$CMAKE" -B build -S consumer -DWANTED_VERSION=999 2>&1) || fail "any version will do"
    [[ $refusal == *"version: $VERSION"* ]] || fail "$refusal"
}

# No shared library at all, as for a container made from scratch.
check_fully_static() {
    cc+=(-static)
    build_with_pkg_config --static
    [[ $(readelf --dynamic exchange) != *NEEDED* ]] || fail "exchange needs shared libraries"
    ./exchange
}

# This compiles the library and the command anew, and so it also holds clang to no warnings.
check_subdirectory() {
    CC=$(command -v clang || echo "$CC") build_with_cmake -DSHOAL_SOURCE="$here/../.." \
        -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DSHOAL_WERROR=ON -DSHOAL_CLI=ON
    ! grep '"command".*exchange\.c' build/compile_commands.json | grep -E ' -(W|std|O|D_GNU|mcx)' ||
        fail "Shoal's flags reached a parent project"
    "$CMAKE" --install build --prefix parent
    [[ ! -e parent ]] || fail "a parent project installs Shoal's files"
    [[ ! -e build/shoal/tests ]] || fail "a parent project was given Shoal's tests"
}

check_symbols() {
    exposed --dynamic "$lib/libshoal.so" >shared
    exposed "$lib/libshoal.a" >static
    grep -qx shoal_domain_open shared || fail "libshoal.so lacks shoal_domain_open"
    ! grep -v '^shoal_' shared static || fail "these symbols should be private"
    diff shared static || fail "the shared and the static library expose different symbols"
}

check_declared() {
    printf '#include <%s>\n' "$include"/shoal/*.h | "${cc[@]}" -E -P -I"$include" -x c - |
        tr '\n;' ' \n' | grep -oP 'visibility\("default"\).*?\K\bshoal_\w+(?=\()' | sort -u >declared
    exposed --dynamic "$lib/libshoal.so" >shared
    diff declared shared || fail "the headers (<) and the library (>) disagree"
}

check_dlopen() {
    "${cc[@]}" -D_GNU_SOURCE -pthread -I"$include" -o load "$here/load.c" -ldl
    ./load "$lib/libshoal.so"
}

check_headers() {
    local header
    for header in "$include"/shoal/*.h; do
        echo "#include <shoal/${header##*/}>" >alone
        "${cc[@]}" -std=c11 "${strict[@]}" -fsyntax-only -I"$include" -x c alone
        "$CXX" -std=c++11 "${strict[@]}" -fsyntax-only -I"$include" -x c++ alone
        [[ $header == */shoal.h ]] || grep -qFf alone "$include/shoal/shoal.h" ||
            fail "shoal.h does not include ${header##*/}"
    done

    # The names must not be mangled either.
    printf '#include <shoal/shoal.h>\nconst char *f() { return shoal_version(); }\n' |
        "$CXX" -c -I"$include" -o caller.o -x c++ -
    [[ $(nm --undefined-only caller.o) == *' shoal_version'* ]] || fail "C++ mangles Shoal's names"
}

check_licences() {
    grep -q 'Apache License' "$prefix/$DATADIR/doc/shoal/LICENSE"
    grep -q jemalloc "$prefix/$DATADIR/doc/shoal/NOTICE"
}

check_command() {
    "$prefix/$BINDIR/shoal" --help
    test -s "$prefix/share/man/man1/shoal.1"
    test -s "$prefix/share/bash-completion/completions/shoal"
}

install_shoal
cp -r "$here/consumer" "$work"
cd "$work"
"check_$1"
