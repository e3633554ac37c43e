#!/usr/bin/env bash
# Runs a shell command line in ROOT as its ordinary user. No mount or process outlives it.
#
# usage: enter.sh ROOT WORD...     as root
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

[ $$ = 1 ] || exec unshare --mount --pid --kill-child "$0" "$@"
root=${1:?usage: enter.sh ROOT WORD...}
shift

mount --bind "$root" "$root"
cd "$root"
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t devpts -o newinstance,ptmxmode=0666 devpts dev/pts
mount -t tmpfs tmpfs dev/shm
# The file server's tests need it. It keeps this machine's permissions, which usually admit everyone.
if [ -e /dev/fuse ]; then
    touch dev/fuse
    mount --bind /dev/fuse dev/fuse
fi
# The kernel refuses user namespaces under a plain chroot, so the mount itself moves to the top.
mount --no-mtab --move . /

mapfile -t settings < <(env | grep -E '^(https?_proxy|no_proxy|NODE_EXTRA_CA_CERTS)=')
# This shell stays, as process 1, to reap orphans.
chroot . env --ignore-environment --chdir=/home/tester "${settings[@]}" \
    PATH=/usr/local/bin:/usr/bin:/bin HOME=/home/tester USER=tester \
    setpriv --reuid=tester --regid=tester --init-groups bash -o pipefail -c "$*"
exit
