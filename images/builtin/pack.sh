#!/usr/bin/env bash
# Turns the recipe NAME into WORK/image. Runs under fakeroot, which remembers the owners and setuid
# bits that an ordinary user cannot put on real files.
set -euo pipefail

name=${1:?usage: pack.sh NAME WORK}
work=${2:?usage: pack.sh NAME WORK}
here=$(cd "$(dirname "$0")" && pwd)
root=$work/root

# Owners and modes in the checkout depend on who cloned it, so they are not copied.
add_files() {
    (cd "$1" && find . -type f -exec install -D -m 644 {} "$root/{}" \;)
}

umask 022
install -d "$root"
"$here/$name/populate.sh" "$root"
add_files "$here/common"
add_files "$here/$name/files"
[ ! -d "$root/etc/sudoers.d" ] || chmod 440 "$root"/etc/sudoers.d/*
install -d -o 1000 -g 1000 "$root/workspace"

# Extended attributes are left out: they could only be the build machine's security labels.
mkfs.erofs --quiet -x-1 --preserve-mtime "$work/image" "$root"
