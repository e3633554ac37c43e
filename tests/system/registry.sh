#!/usr/bin/env bash
# Provides Debian's docker-registry program as OUTPUT. The package is unpacked and not installed,
# since installing it starts a service that listens on every address.
#
# usage: registry.sh OUTPUT
#   CORDON_BUILD_CACHE  where results are kept (default: ~/.cache/cordon-build)
set -euo pipefail

output=${1:?usage: registry.sh OUTPUT}
cache=$(realpath -m "${CORDON_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cordon-build}")
release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
result=$cache/docker-registry-$release-$(uname -m)

unpack() {
    work=$(mktemp -d "$cache/docker-registry.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    (cd "$work" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download docker-registry)
    dpkg-deb --extract "$work"/*.deb "$work/root"
    mv "$work/root/usr/bin/docker-registry" "$result"
}

mkdir -p "$cache" "$(dirname "$output")"
[ -f "$result" ] || unpack
ln -sf "$result" "$output"
