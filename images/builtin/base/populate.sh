#!/usr/bin/env bash
# Fills ROOT with the `base` image's files. Runs under fakeroot; see ../build.sh.
set -euo pipefail

root=${1:?usage: populate.sh ROOT}
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=/dev/null
. "$here/../../debian/archive.sh"
release=$(debian_release)

# mmdebstrap picks its own way of acting as root, so it must start outside fakeroot.
env -u LD_PRELOAD -u LD_LIBRARY_PATH -u FAKEROOTKEY -u FAKED_MODE "$here/bootstrap.sh" |
    tar -x --numeric-owner --anchored --exclude='./dev/?*' -C "$root"

# Nothing about the build machine stays: not its mirrors, resolver or identity, nor logs of them.
rm -rf "$root"/etc/apt/sources.list.d/* "$root"/etc/resolv.conf "$root"/etc/machine-id \
    "$root"/var/cache/debconf/*-old "$root"/var/lib/dpkg/*-old
find "$root/var/log" "$root/var/lib/apt/lists" "$root/var/cache/apt" -type f -delete
touch "$root/etc/resolv.conf" "$root/etc/machine-id"
cat >"$root/etc/apt/sources.list" <<SOURCES
deb http://deb.debian.org/debian $release main
deb http://deb.debian.org/debian $release-updates main
deb http://deb.debian.org/debian-security $release-security main
SOURCES
