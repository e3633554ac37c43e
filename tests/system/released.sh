#!/usr/bin/env bash
# Builds the programs of the last release from the repository's history, once, and lays them out
# with today's kernel, images and emulated host. Tests make old sandboxes with them.
#
# usage: released.sh BUILD_DIR     leaves BUILD_DIR/released/cordon
#   CORDON_BUILD_CACHE  where results are kept (default: ~/.cache/cordon-build)
set -euo pipefail

commit=c53a207
build=$(realpath "${1:?usage: released.sh BUILD_DIR}")
cache=${CORDON_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cordon-build}
result=$cache/released-$commit-$(uname -m)
repository=$(dirname "$0")/../..
programs=(cordon-vmm cordon-review cordon-proxy cordon-authority cordon-image)

compile() {
    if ! git -C "$repository" cat-file -e "$commit^{commit}"; then
        echo "released: commit $commit is missing; use a clone, or run git fetch --unshallow" >&2
        exit 1
    fi
    echo "released: building $commit" >&2
    work=$result.work
    rm -rf "$work"
    mkdir -p "$work/source" "$work/result/lib/cordon"
    trap 'rm -rf "$work"' EXIT
    git -C "$repository" archive "$commit" | tar -x -C "$work/source"
    # That release makes warnings errors, and later compilers have more of them.
    cmake -S "$work/source" -B "$work/build" -G Ninja -DCMAKE_C_FLAGS=-w >/dev/null
    ninja -C "$work/build" cordon initramfs "${programs[@]}" >&2
    cp "$work/build/cordon" "$work/result/"
    (cd "$work/build/lib/cordon" && cp initramfs.cpio "${programs[@]}" "$work/result/lib/cordon/")
    mv "$work/result" "$result"
}

mkdir -p "$cache"
exec 9>"$result.lock"
flock 9
[ -d "$result" ] || compile
mkdir -p "$build/released"
cp -a --update "$result/." "$build/released/"
for name in vmlinux images emulator; do
    [ -L "$build/released/lib/cordon/$name" ] ||
        ln -s "../../../lib/cordon/$name" "$build/released/lib/cordon/$name"
done
