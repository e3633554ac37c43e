#!/busybox sh
# shellcheck shell=dash
# Process 1 of a test host. From the initramfs, it enters the root on $disk. There it starts the
# agent, and becomes $root_init if that is set. Both variables come from the kernel's command line.
set -eu
tools=/run/host

enter_root() {
    local module name
    # Busybox finds its other programs through /proc.
    /busybox mkdir -p /dev /proc /root
    /busybox mount -t proc proc /proc
    mount -t devtmpfs dev /dev
    for module in /modules/*; do
        name=${module#*-}
        # As modprobe does, it gives each module its options from the kernel's command line.
        # shellcheck disable=SC2046 # a list of words
        insmod "$module" $(tr ' ' '\n' </proc/cmdline | sed -n "s/^${name%.ko}\.//p")
    done
    until [ -b "${disk:?}" ]; do sleep 0.05; done
    mount -t ext4 "$disk" /root
    mkdir -p /root/dev /root/proc /root/sys /root/run
    mount --move /dev /root/dev
    mount -t proc proc /root/proc
    mount -t sysfs sys /root/sys
    mount -t tmpfs -o mode=755 run /root/run
    mkdir "/root$tools"
    cp /busybox /init "/root$tools"
    # The kernel refuses user namespaces under a plain chroot.
    exec switch_root /root "$tools/busybox" sh "$tools/init" entered
}

# The agent. A request is a script, and the reply is its status, stdout and stderr. Each is one
# line, and all but the status are in base64.
serve() {
    local script status
    cd "$tools"
    stty raw -echo clocal 115200
    echo ready
    while read -r script; do
        # What an earlier script left running may still have these open.
        rm -f script out err
        echo "$script" | base64 -d >script
        status=0
        (cd / && exec /bin/sh "$tools/script") </dev/null >out 2>err || status=$?
        echo "$status"
        base64 -w 0 out && echo
        base64 -w 0 err && echo
    done
}

# What a real init would do.
prepare_system() {
    mkdir -p /dev/pts /dev/shm
    mount -t devpts -o ptmxmode=666 pts /dev/pts
    mount -t tmpfs shm /dev/shm
    mount -t cgroup2 cgroup /sys/fs/cgroup
    ln -s /proc/self/fd /dev/fd
    chmod 666 /dev/kvm
    ip link set lo up
}

[ "${1:-}" = entered ] || enter_root
export PATH=/usr/bin:/usr/sbin
[ -n "${root_init:-}" ] || prepare_system
serve <>/dev/ttyS1 >&0 &
[ -z "${root_init:-}" ] || exec "$root_init"
wait
