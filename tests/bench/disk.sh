#!/bin/bash
# Runs in each guest. For every line of fio's options on stdin, runs fio on a file in DIRECTORY and
# prints "result KIB MILLISECONDS DEVICE_KIB": what fio moved, and what the guest's disks moved.
#
# usage: disk.sh WORKSPACE DIRECTORY MEBIBYTES
set -euo pipefail
export PATH=/usr/bin:/usr/sbin
file=$2/fio size=$3M
# In memory, so that no contender's file server has a part in it.
cp -r "$1/fio" /dev/shm
loader=(/dev/shm/fio/ld-*)

fio() {
    "${loader[0]}" --library-path /dev/shm/fio /dev/shm/fio/fio --name=bench --thread \
        --filename="$file" --size="$size" --direct=1 --ioengine=libaio --minimal "$@"
}

device_kibibytes() { awk '{ sectors += $6 + $10 } END { printf "%d", sectors / 2 }' /proc/diskstats; }

# Every block is written, so none is a hole, and read back against its checksum.
fio --rw=write --bs=1M --verify=crc32c --verify_state_save=0 --end_fsync=1 >/dev/null
echo "result ready"

while read -ra options; do
    before=$(device_kibibytes)
    # The fields are KiB and milliseconds, of reads and of writes.
    moved=$(fio "${options[@]}" | awk -F';' '{ print $6 + $47, $9 + $50 }')
    after=$(device_kibibytes)
    sync
    echo "result $moved $((after - before))"
done
