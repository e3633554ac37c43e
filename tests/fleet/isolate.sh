#!/usr/bin/env bash
# Runs a command where schedulers can do no harm. It has only a loopback network, an empty /run
# with none of this machine's sockets, no cgroups to change, and no process that outlives it.
#
# usage: isolate.sh COMMAND...
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if [ "${1:?usage: isolate.sh COMMAND...}" != --inside ]; then
    exec unshare --map-root-user --net --mount --cgroup --pid --mount-proc --kill-child \
        "$0" --inside "$@"
fi
shift

ip link set lo up
ip address add 127.0.0.2/8 dev lo
ip address add 127.0.0.3/8 dev lo
mount -t tmpfs -o ro none /sys/fs/cgroup
mount -t tmpfs none /run
echo "nameserver 127.0.0.1" >/run/resolv.conf
[ ! -e /etc/resolv.conf ] || mount --bind /run/resolv.conf /etc/resolv.conf

# As any user but root, Nomad leaves cgroups alone. This shell stays, as process 1, to reap orphans.
export CORDON_TESTS_ISOLATED=1
unshare --map-user=daemon --map-group=daemon "$@"
exit
