#!/bin/bash
# Runs in a guest. Prints the microseconds that `git status` takes in DIRECTORY, then its output.
#
# usage: walks.sh DIRECTORY [cold]
#   cold  first drop the guest's caches
set -euo pipefail
# Contenders share one repository, so git must not write to it.
export GIT_OPTIONAL_LOCKS=0
if [ $# -gt 1 ]; then
    sync
    echo 2 >/proc/sys/vm/drop_caches
    echo 3 >/proc/sys/vm/drop_caches
fi
# Loading git itself is no part of the walk.
git init --quiet /dev/shm/empty
git -C /dev/shm/empty status >/dev/null

started=${EPOCHREALTIME/./}
git -C "$1" status --porcelain >/dev/shm/output
echo $((${EPOCHREALTIME/./} - started))
cat /dev/shm/output
