#!/usr/bin/env bash
# Packs what `make install` would install as a tarball that works wherever it is unpacked.
#
# usage: tarball.sh BUILD OUTPUT_DIR     leaves OUTPUT_DIR/cordon-VERSION-linux-ARCH.tar.gz
set -euo pipefail

build=${1:?usage: tarball.sh BUILD OUTPUT_DIR}
output=${2:?usage: tarball.sh BUILD OUTPUT_DIR}
name=$(sed -n 's/^set(CPACK_PACKAGE_FILE_NAME "\(.*\)")$/\1/p' "$build/CPackConfig.cmake")
work=$(mktemp -d "$output/tarball.XXXXXX")
trap 'rm -rf "$work"' EXIT

umask 022
DESTDIR=$(realpath "$work") cmake --install "$build" --strip --prefix /usr/local >/dev/null
mv "$work/usr/local" "$work/$name"
# To systemd, %Y is the directory that the unit's file really is in.
sed -i 's|/usr/local/|%Y/../../../|' "$work/$name"/share/systemd/user/*
# CPack would record the builder as the owner, and root's tar would give that user the files.
tar -czf "$work/tarball" -C "$work" --sort=name --owner=0 --group=0 --numeric-owner "$name"
mv "$work/tarball" "$output/$name.tar.gz"
