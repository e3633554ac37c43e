#!/usr/bin/env bash
# Writes a Debian root filesystem to standard output, as a tar archive.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=/dev/null
. "$here/../../debian/archive.sh"
release=$(debian_release)

# mmdebstrap ignores the machine's apt configuration. Unlike an apt option, the environment is not
# recorded in the image.
export_apt_proxies() {
    eval "$(apt-config shell http_proxy Acquire::http::Proxy https_proxy Acquire::https::Proxy)"
    export http_proxy https_proxy
}

choose_mode() {
    if [ "$(id -u)" = 0 ]; then
        mode=root
    elif unshare --map-auto --map-root-user true 2>/dev/null; then
        mode=unshare
    else
        echo "base: no user namespace with subordinate IDs is available; using fakechroot" >&2
        mode=fakechroot
    fi
}

mapfile -t sources < <(debian_sources)
if [ ${#sources[@]} = 0 ]; then
    echo "base: apt lists no source for Debian $release; add one and run apt-get update" >&2
    exit 1
fi
export_apt_proxies
choose_mode

# Python checks bytecode against its source's modification time, which this variable would clamp.
unset SOURCE_DATE_EPOCH
# The root user of a namespace may be unable to enter the caller's directories.
cd /
export TMPDIR=/tmp

# shellcheck disable=SC2016 # mmdebstrap runs the hook with the new root as $1
mmdebstrap --mode="$mode" --variant=apt --format=tar \
    --include="$(grep -v '^#' "$here/packages" | paste -sd,)" \
    --dpkgopt='force-unsafe-io' \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --dpkgopt='path-exclude=/usr/share/info/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt='path-include=/usr/share/man/man[1-9]' \
    --customize-hook='chroot "$1" useradd --uid 1000 --user-group --create-home -s /bin/bash user' \
    "$release" - "${sources[@]}" </dev/null
