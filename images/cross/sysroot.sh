#!/usr/bin/env bash
# Makes OUTPUT a link to a cached folder that holds one of two sets of Debian's arm64 packages:
#   libraries  root/, with those of the build's packages that end in -dev, to compile against
#   programs   usr.erofs, the /usr of the emulated arm64 host, with what the system tests run
#
# usage: with-apt.sh sysroot.sh libraries|programs OUTPUT
#   CORDON_BUILD_CACHE  where results are kept (default: ~/.cache/cordon-build)
set -euo pipefail

kind=${1:?usage: sysroot.sh libraries|programs OUTPUT}
output=${2:?usage: sysroot.sh libraries|programs OUTPUT}
here=$(cd "$(dirname "$0")" && pwd)
cache=$(realpath -m "${CORDON_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cordon-build}")

group() {
    awk -v group="$1" '$1 == group { for (i = 2; i <= NF; i++) print $i }' \
        "$here/../../.ci/packages"
}

# The programs need the shared libraries that Cordon was linked with.
wanted_packages() {
    group build | grep -e '-dev$'
    [ "$kind" = libraries ] || group emulated-arm64
}

build() {
    work=$cache/arm64-$kind.work
    rm -rf "$work"
    mkdir "$work"
    trap 'rm -rf "$work"' EXIT
    echo "arm64: downloading and unpacking Debian's $kind (once)" >&2
    "$here/unpack.sh" "$work/root" "${packages[@]}"
    if [ "$kind" = programs ]; then
        mkfs.erofs --quiet -x-1 --all-root --exclude-regex='^include$|\.a$' \
            "$work/usr.erofs" "$work/root/usr"
        rm -rf "$work/root"
    fi
    mv "$work" "$result"
}

mapfile -t packages < <(wanted_packages | sort -u)
result=$cache/arm64-$kind-$({
    grep '^VERSION_CODENAME=' /etc/os-release
    echo "${packages[@]}"
    cat "$here/unpack.sh"
} | sha256sum | cut -c1-16)
mkdir -p "$cache" "$(dirname "$output")"
exec 9>"$cache/arm64-$kind.lock"
flock 9
[ -d "$result" ] || build 9>&-
ln -sfn "$result" "$output"
