#!/usr/bin/env bash
# Does what the README and docs/installing.md say in fresh roots of Debian, as an ordinary user who
# has sudo. Nothing else is installed there, but for make.
#
# usage: run.sh DEB TARBALL
#   RELEASES     which to try (default: trixie bookworm)
#   PARTS        packages: those two files run the main job; source: the README's commands work,
#                in a clone of the last commit (default: both)
#   REUSE_GUEST  if set, the source takes its kernels and images from TARBALL
#   TESTS        run only these system tests, in place of `make test`
#   ROOTS        a directory in which to keep the roots (default: they are removed)
set -euo pipefail

deb=${1:?usage: run.sh DEB TARBALL} tarball=${2:?usage: run.sh DEB TARBALL}
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=/dev/null
. "$here/../../images/debian/archive.sh"
work=${ROOTS:-$(mktemp -d -p /var/tmp)}
sudo=()
[ "$(id -u)" = 0 ] || sudo=(sudo --preserve-env)
[ -n "${ROOTS:-}" ] || trap '"${sudo[@]}" rm -rf --one-file-system "$work"' EXIT

make_bare_root() {
    local sources
    mapfile -t sources < <(debian_sources | sed "s/ $(debian_release)\([- ]\)/ $release\1/")
    "${sudo[@]}" rm -rf --one-file-system "$bare.new"
    # shellcheck disable=SC2016 # mmdebstrap runs the hooks with the new root as $1
    "${sudo[@]}" mmdebstrap --quiet --variant=apt --include=sudo,make,passwd \
        --dpkgopt=force-unsafe-io \
        --customize-hook='chroot "$1" useradd --create-home --groups users tester' \
        --customize-hook='echo "tester ALL=(ALL) NOPASSWD: ALL" >"$1/etc/sudoers.d/tester"' \
        "$release" "$bare.new" "${sources[@]}" </dev/null
    # Whatever this machine needs to reach the registries.
    for path in /etc/hosts /usr/local/share/ca-certificates; do
        [ ! -e "$path" ] || "${sudo[@]}" cp -rL --parents "$path" "$bare.new"
    done
    "${sudo[@]}" mv "$bare.new" "$bare"
}

inside() {
    echo "install: $release: $*" >&2
    "${sudo[@]}" "$here/enter.sh" "$root" "$@" </dev/null
}

# give FILE...: puts copies in the user's home.
give() {
    "${sudo[@]}" cp -r "$@" "$root/home/tester/"
    "${sudo[@]}" chown -R --reference="$root/home/tester" "$root/home/tester"
}

try_packages() {
    give "$deb" "$tarball" "$here/main-job.sh"
    inside 'sudo apt-get -qq update'
    inside 'sudo DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends' \
        './cordon_*.deb' "$(dpkg-deb --field "$deb" Suggests)" '>/dev/null'
    inside './main-job.sh /usr/bin'
    inside 'sudo dpkg --purge cordon && tar -xf cordon-*.tar.gz && ./main-job.sh ~/cordon-*/bin'
}

try_source() {
    local scratch make=make
    scratch=$(mktemp -d)
    git clone --quiet "file://$here/../.." "$scratch/cordon"
    give "$scratch/cordon" ${REUSE_GUEST:+"$tarball"}
    rm -rf "$scratch"
    [ -z "${REUSE_GUEST:-}" ] || make+=" GUEST_FROM=../${tarball##*/}"
    inside "cd cordon && $make run CMD='python3 -c \"print(6 * 7)\"' | grep -x 42"
    inside "cd cordon && $make test${TESTS:+-system TESTS=${TESTS@Q}}"
}

mkdir -p "$work"
for release in ${RELEASES:-trixie bookworm}; do
    bare=$work/$release
    [ -d "$bare" ] || make_bare_root
    for part in ${PARTS:-packages source}; do
        root=$bare-$part
        "${sudo[@]}" rm -rf --one-file-system "$root"
        "${sudo[@]}" cp -a "$bare" "$root"
        "try_$part"
    done
done
echo "install: passed" >&2
