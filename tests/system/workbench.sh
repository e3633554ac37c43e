#!/usr/bin/env bash
# Builds the root filesystem in which tests run Node.js and containers, as the tar archive OUTPUT.
# Debian's packages are unpacked and not installed, which needs no root and takes seconds.
#
# usage: workbench.sh OUTPUT
#   CORDON_BUILD_CACHE  where results are kept (default: ~/.cache/cordon-build)
set -euo pipefail

output=${1:?usage: workbench.sh OUTPUT}
cache=$(realpath -m "${CORDON_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cordon-build}")
release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
packages=(bash busybox-static nodejs podman crun netavark aardvark-dns iptables)

download() {
    mkdir -p "$work/archives/partial"
    # With an empty list of what is installed, apt fetches every dependency.
    apt-get -qq -o Dir::State::status=/dev/null -o Dir::Cache="$work" -o Debug::NoLocking=true \
        -o APT::Sandbox::User="$(id -un)" --target-release "$release" \
        install --download-only --no-install-recommends "${packages[@]}"
}

# What the packages' scripts, and the essential packages, would have provided.
configure() {
    local applet
    for applet in $("$root/bin/busybox" --list); do
        [ -e "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"
    done
    ln -s /bin/busybox "$root/usr/bin/env"
    ln -s xtables-nft-multi "$root/usr/sbin/iptables"
    ln -s xtables-nft-multi "$root/usr/sbin/ip6tables"
    echo 'root:x:0:0::/root:/bin/bash' >"$root/etc/passwd"
    echo 'root:x:0:' >"$root/etc/group"
    install -d -m 700 "$root/root"
    install -d -m 1777 "$root/tmp" "$root/var/tmp"
    ln -s /run "$root/var/run"
}

build() {
    echo "workbench: unpacking Debian's packages (once)" >&2
    work=$(mktemp -d "$cache/workbench.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    root=$work/root
    download
    find "$work/archives" -name '*.deb' -exec dpkg-deb --extract {} "$root" \;
    rm -rf "$root"/usr/share/{doc,info,locale,man,perl} "$root"/usr/lib/*/{gconv,perl,perl-base}
    configure
    tar -c -f "$work/root.tar" --owner=0 --group=0 --numeric-owner -C "$root" .
    mv "$work/root.tar" "$result"
}

umask 022
result=$cache/workbench-$(cat "$0" <(uname -m) <(echo "$release") | sha256sum | cut -c1-16).tar
mkdir -p "$cache" "$(dirname "$output")"
[ -f "$result" ] || build
ln -sf "$result" "$output"
