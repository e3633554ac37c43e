#!/usr/bin/env bash
# Builds the built-in image NAME from the recipe in the folder of that name.
#
# usage: build.sh NAME OUTPUT
#   CROSS_RUNNER        for a cross build, what runs its programs; apt must offer its packages
#   CORDON_BUILD_CACHE  where results are kept (default: ~/.cache/cordon-build)
set -euo pipefail

name=${1:?usage: build.sh NAME OUTPUT}
output=${2:?usage: build.sh NAME OUTPUT}
here=$(cd "$(dirname "$0")" && pwd)
cache=$(realpath -m "${CORDON_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cordon-build}")
# shellcheck source=/dev/null
. "$here/../debian/archive.sh"

fail() {
    echo "$name: $*" >&2
    exit 1
}

recipe_identity() {
    echo "VERSION_CODENAME=$(debian_release)"
    uname -m
    (cd "$here" && find pack.sh common "$name" -type f -exec sha256sum {} + | LC_ALL=C sort)
    [ -z "${CROSS_RUNNER:-}" ] || (cd "$here" && echo "$CROSS_RUNNER" &&
        find ../cross/unpack.sh base -type f -exec sha256sum {} + | LC_ALL=C sort)
}

build() {
    command -v apt-get >/dev/null ||
        fail "making the image takes apt; see \"Other distributions\" in docs/installing.md"
    work=$cache/image-$name.work
    rm -rf "$work"
    mkdir "$work"
    trap 'rm -rf "$work"' EXIT
    echo "$name: building the image from Debian's packages (once)" >&2
    fakeroot "$here/pack.sh" "$name" "$work" || fail "the build failed; the cause is shown above"
    mv "$work/image" "$result"
}

[ -x "$here/$name/populate.sh" ] || fail "no such recipe in $here"
result=$cache/image-$name-$(recipe_identity | sha256sum | cut -c1-16)
mkdir -p "$cache" "$(dirname "$output")"
exec 9>"$cache/image-$name.lock"
flock 9
[ -f "$result" ] || build 9>&-

# Snapshots hold hard links to the output, so it is replaced, never rewritten.
if ! cmp -s "$result" "$output"; then
    cp --reflink=auto "$result" "$output.new"
    mv "$output.new" "$output"
fi
