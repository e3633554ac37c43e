#!/bin/bash
# Runs in each guest. For every workload named on stdin, prints "result MICROSECONDS EVIDENCE".
# Only run_NAME is timed. check_NAME prints the evidence that it did its work, and tidies up.
#
# usage: workloads.sh WORKSPACE [DIRECTORY]
#   DIRECTORY  where to put a copy of the project, instead of using the one in WORKSPACE
# shellcheck disable=SC2317 # the functions are called by name
set -euo pipefail
# Contenders share one repository, so git must not write to it.
export PATH=/usr/bin:/usr/sbin HOME=/root LANG=C GIT_OPTIONAL_LOCKS=0
output=/dev/shm/output

run_status() { git -C repository status --porcelain >$output; }
check_status() { cat $output; }

run_unpack() { tar -xf /dev/shm/modules.tar --no-same-owner; }
check_unpack() {
    find node_modules -type f -printf '%s\n' | awk '{ total += $1 } END { print NR, total }'
    rm -r node_modules
}

run_build() { make -s -C program; }
check_build() {
    program/program
    rm program/program program/*.o
}

run_write() { dd if=/dev/shm/large of=written bs=1M conv=fsync status=none; }
check_write() {
    md5sum <written
    rm written
}

prepare_read() { dd if=large iflag=nocache count=0 status=none; }
run_read() { dd if=large of=/dev/null bs=1M 2>$output; }
check_read() {
    check_reread
    md5sum <large
}

prepare_reread() { run_read; }
run_reread() { run_read; }
check_reread() { awk '/records out/ { print $1 }' $output; }

if [ $# -gt 1 ]; then
    tar -xf "$1/project.tar" --no-same-owner -C "$2"
fi
cd "${2:-$1}/project"
cp -r "$1/tools" modules.tar large /dev/shm
sync
echo "result 0 ready"

while read -r name; do
    if declare -F "prepare_$name" >/dev/null; then
        "prepare_$name"
    fi
    started=${EPOCHREALTIME/./}
    "run_$name"
    ended=${EPOCHREALTIME/./}
    evidence=$("check_$name")
    # Or the write-back would land in the next contender's time.
    sync
    echo "result $((ended - started)) ${evidence//$'\n'/ }"
done
