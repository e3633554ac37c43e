#!/usr/bin/env bash
# Runs, forks, reviews and applies with the cordon in DIRECTORY, on an emulated host.
#
# usage: main-job.sh DIRECTORY
set -euo pipefail

scratch=$(mktemp -d)
export PATH=${1:?usage: main-job.sh DIRECTORY}:$PATH CORDON_HOME=$scratch/state CORDON_ACCEL=emulated
trap 'cordon emulate --stop --force; rm -rf "$scratch"' EXIT
mkdir "$scratch/project"
cd "$scratch/project"
seq 9 >notes

# Most programs are started only by other jobs, so the loader is asked about each.
for program in "$1"/../lib/cordon/cordon-*; do
    ldd -r "$program" 2>&1 || :
done | awk '/not found|undefined symbol|no version/ { print; failed = 1 } END { exit failed }'

cordon doctor
cordon run -- python3 -c 'print(6 * 7)' | grep -x 42
cordon create --name agent
cordon fork agent -n 2 --name try
cordon exec try-2 -- sh -c 'echo theirs >>notes'
cordon diff try-2 | grep -x +theirs
[ -z "$(cordon diff try-1)" ]
sed -i 1s/1/ours/ notes
cordon apply try-2
diff notes <(echo ours && seq 2 9 && echo theirs)
cordon rm -f --tree agent
