#!/usr/bin/env bash
# Builds the guest kernel from the fragments beside this script.
#
# usage: build.sh OUTPUT [SYMBOLS]     SYMBOLS: where to put its System.map, for profiles
#   CORDON_PLATFORM     amd64 or arm64 (default: this machine's)
#   KERNEL_SOURCE       a Linux 6.12 source tree (default: Debian's linux-source-6.12)
#   KERNEL_WORK         a directory to build in and keep, for quick rebuilds after a config change
#   CORDON_BUILD_CACHE  where results are kept (default: ~/.cache/cordon-build)
set -euo pipefail

output=${1:?usage: build.sh OUTPUT [SYMBOLS]}
symbols=${2:-}
here=$(cd "$(dirname "$0")" && pwd)
cache=${CORDON_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cordon-build}
package=linux-source-6.12

fail() {
    echo "kernel: $*" >&2
    exit 1
}

choose_architecture() {
    local machine
    case ${CORDON_PLATFORM:-$(uname -m)} in
    amd64 | x86_64) architecture=x86_64 machine=x86_64 target=vmlinux ;;
    arm64 | aarch64) architecture=arm64 machine=aarch64 target=Image ;;
    *) fail "there is a guest kernel only for amd64 and arm64" ;;
    esac
    tool_prefix=
    [ "$machine" = "$(uname -m)" ] || tool_prefix=$machine-linux-gnu-
}

requested_options() {
    grep -hE '^(CONFIG_|# CONFIG_.* is not set$)' \
        "$here"/{base,userspace,filesystems,devices,network,"$architecture"}.config
}

source_identity() {
    if [ -n "${KERNEL_SOURCE:-}" ]; then
        [ "$(make -s -C "$KERNEL_SOURCE" kernelversion 2>/dev/null | cut -d. -f1,2)" = 6.12 ] ||
            fail "$KERNEL_SOURCE is not a Linux 6.12 source tree; correct or unset KERNEL_SOURCE"
        find "$KERNEL_SOURCE/" -name .git -prune -o -type f -printf '%P %s %T@\n' | sort
    else
        LC_ALL=C apt-cache policy "$package" 2>/dev/null | grep -E 'Candidate: [0-9]' ||
            fail "apt does not offer $package; run apt-get update, or set KERNEL_SOURCE to a 6.12 tree"
    fi
}

unpack_debian_source() {
    [ ! -d "$work/$package" ] || return 0
    echo "kernel: downloading and unpacking $package" >&2
    (cd "$work" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package")
    dpkg-deb --fsys-tarfile "$work/${package}"_*.deb | tar -xO "./usr/src/$package.tar.xz" |
        tar -xJ -C "$work"
    rm "$work/${package}"_*.deb
}

kernel_make() {
    make -C "$source" O="$work/objects" ARCH="$architecture" CROSS_COMPILE="$tool_prefix" \
        KBUILD_BUILD_USER=cordon KBUILD_BUILD_HOST=cordon KBUILD_BUILD_TIMESTAMP=1970-01-01 \
        KBUILD_BUILD_VERSION=1 KBUILD_KCONFIG="$work/Kconfig" "$@"
}

export_vmlinux() {
    "${tool_prefix}strip" -o "$1" "$work/objects/vmlinux"
}

# An Image states only its size in memory. Padded to that, it shows when it has been cut short.
export_Image() {
    cp "$work/objects/arch/arm64/boot/Image" "$1"
    truncate --size="$(od -An -tu8 -j16 -N8 "$1" | tr -d ' ')" "$1"
}

# Kconfig silently drops an option whose dependencies are unmet.
check_options_took() {
    local line name missed=
    while read -r line; do
        case $line in
        '#'*)
            name=${line#\# }
            ! grep -q "^${name%% *}=" "$work/objects/.config" || missed+=$'\n'"  $line"
            ;;
        *) grep -qxF "$line" "$work/objects/.config" || missed+=$'\n'"  $line" ;;
        esac
    done <"$work/requested.config"
    [ -z "$missed" ] || fail "these options did not take; add what they depend on:$missed"
}

# Not with awk, since Debian's default one holds back its input until it has a bufferful.
report_progress() {
    local step count=0
    while read -r step _; do
        [ "$step" != CC ] || ((++count % 100)) || echo "kernel: $count of about 1100" >&2
    done
}

build() {
    if [ -n "${KERNEL_WORK:-}" ]; then
        work=$KERNEL_WORK
    else
        work=$cache/kernel-$architecture.work
        rm -rf "$work"
        trap 'rm -rf "$work"' EXIT
    fi
    mkdir -p "$work/objects"
    source=${KERNEL_SOURCE:-$work/$package}
    [ -n "${KERNEL_SOURCE:-}" ] || unpack_debian_source
    requested_options >"$work/requested.config"
    cat "$source/Kconfig" "$here/Kconfig" >"$work/Kconfig"
    kernel_make -s KCONFIG_ALLCONFIG="$work/requested.config" allnoconfig
    check_options_took
    echo "kernel: compiling about 1100 files (ten minutes on two cores, once)" >&2
    kernel_make -j"$(nproc)" "$target" | report_progress
    "export_$target" "$result.new"
    cp "$work/objects/System.map" "$result.map"
    mv "$result.new" "$result"
}

unset MAKEFLAGS MAKELEVEL MFLAGS
choose_architecture
identity=$(source_identity)
result=$cache/kernel-$({ echo "$identity" && requested_options; } | sha256sum | cut -c1-16)
mkdir -p "$cache" "$(dirname "$output")"
exec 9>"$cache/kernel-$architecture.lock"
flock 9
[[ -f $result && -f $result${symbols:+.map} ]] || build
[ -z "$symbols" ] || cp "$result.map" "$symbols"
if ! cmp -s "$result" "$output"; then
    cp "$result" "$output.new"
    mv "$output.new" "$output"
fi
