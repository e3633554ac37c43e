#!/usr/bin/env bash
# What a cross build has in place of `base`, whose packages could be configured only by running
# their scripts. The same programs are there and work, but dpkg knows of none and apt is absent.
# Runs under fakeroot; see ../build.sh.
set -euo pipefail

root=${1:?usage: populate.sh ROOT}
here=$(cd "$(dirname "$0")" && pwd)

mapfile -t packages < <(grep -v '^#' "$here/../base/packages")
"$here/../../cross/unpack.sh" "$root" "${packages[@]}"

cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
echo 'user:*:1000:1000::/home/user:/bin/bash' >>"$root/etc/passwd"
echo 'user:*:1000:' >>"$root/etc/group"
install -d -o 1000 -g 1000 "$root/home/user"
cp "$root/usr/share/base-files/profile" "$root/etc/profile"
cp "$root/usr/share/libc-bin/nsswitch.conf" "$root/etc/nsswitch.conf"
touch "$root/etc/resolv.conf" "$root/etc/machine-id"
cat "$root"/usr/share/ca-certificates/mozilla/*.crt >"$root/etc/ssl/certs/ca-certificates.crt"
# For sudo, which asks for no password here anyway.
for stage in auth account password session session-noninteractive; do
    echo "${stage%-*} required pam_permit.so" >"$root/etc/pam.d/common-$stage"
done
