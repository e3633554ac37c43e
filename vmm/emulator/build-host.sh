#!/usr/bin/env bash
# Assembles the emulated host's kernel and initramfs from Debian's kernel package, which is
# unpacked and never installed, and from the agent that CMake has left in OUTPUT_DIR.
#
# usage: build-host.sh OUTPUT_DIR
#   CORDON_PLATFORM     amd64 or arm64 (default: this machine's); apt must offer its packages
#   EMULATOR_KERNEL     Debian's flavour of kernel, such as arm64-16k (default: amd64, cloud-arm64)
#   STRIP               the strip that knows the agent's architecture
#   CORDON_BUILD_CACHE  where results are kept (default: ~/.cache/cordon-build)
set -euo pipefail

output=${1:?usage: build-host.sh OUTPUT_DIR}
cache=${CORDON_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cordon-build}
agent=$output/cordon-emulator-agent
platform=${CORDON_PLATFORM:-$(dpkg --print-architecture)}
# Modules are in the order of loading. Whichever of them the kernel has built in is left out.
if [ "$platform" = arm64 ]; then
    flavour=${EMULATOR_KERNEL:-cloud-arm64}
    modules=(fuse virtiofs virtio_console virtio_balloon virtio_blk crc32c_generic libcrc32c erofs)
else
    flavour=${EMULATOR_KERNEL:-amd64}
    modules=(fuse virtiofs virtio_console virtio_balloon irqbypass kvm ccp kvm-amd)
fi
modules+=(overlay) # for the tests that run there

fail() {
    echo "emulated host: $*" >&2
    exit 1
}

newest_package() {
    apt-cache pkgnames linux-image-6.12. |
        grep -E "^linux-image-6\.12\.[0-9]+(\+[a-z0-9+]+)?-$flavour\$" | sort -V | tail -n 1
}

unpack_package() {
    local index file
    echo "emulated host: downloading and unpacking $package" >&2
    (cd "$work" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package")
    dpkg-deb -x "$work"/*.deb "$work/package"
    mkdir -p "$work/result/modules"
    cp "$work"/package/boot/vmlinuz-* "$work/result/vmlinuz"
    for index in "${!modules[@]}"; do
        file=$(find "$work/package" -name "${modules[index]}.ko*")
        if [ -n "$file" ]; then
            xz -dcf "$file" >"$work/result/modules/$((10 + index))-${modules[index]}.ko"
        else
            grep -rqF --include=modules.builtin "/${modules[index]}.ko" "$work/package" ||
                fail "$package lacks the module ${modules[index]}"
        fi
    done
    mv "$work/result" "$result"
}

pack_initramfs() {
    mkdir "$work/root"
    cp -r "$result/modules" "$work/root/"
    "${STRIP:-strip}" -o "$work/root/init" "$agent"
    find "$work/root" -exec touch -d @0 {} +
    (cd "$work/root" && find . -mindepth 1 | sort | cpio --quiet --reproducible -o -H newc -R 0:0)
}

install_if_changed() {
    cmp -s "$1" "$2" || { cp "$1" "$2.new" && mv "$2.new" "$2"; }
}

[ -x "$agent" ] || fail "$agent is missing; run make"
package=$(newest_package) || fail "apt offers no linux-image-6.12.*-$flavour; run apt-get update"
result=$cache/emulator-$({
    apt-cache show --no-all-versions "$package" | grep -E '^(Package|Version):'
    echo "${modules[@]}"
} | sha256sum | cut -c1-16)
mkdir -p "$cache"
exec 9>"$cache/emulator-$platform.lock"
flock 9
work=$cache/emulator-$platform.work
rm -rf "$work"
mkdir "$work"
trap 'rm -rf "$work"' EXIT
[ -d "$result" ] || unpack_package
pack_initramfs >"$work/initramfs.cpio"
install_if_changed "$result/vmlinuz" "$output/vmlinuz"
install_if_changed "$work/initramfs.cpio" "$output/initramfs.cpio"
echo "$platform" >"$output/platform"
