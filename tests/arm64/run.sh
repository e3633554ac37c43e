#!/usr/bin/env bash
# Runs pytest on the emulated arm64 host, against the cross build. There it finds an arm64 machine
# with KVM, so the tests, the front ends and the monitors all run as they would on real hardware.
#
# usage: run.sh PYTEST-ARGUMENT...
set -euo pipefail
: "${1:?usage: run.sh PYTEST-ARGUMENT...}"
cd "$(dirname "$0")/../.."

scratch=$(mktemp -d)
export CORDON_HOME=$scratch/state CORDON_EMULATOR_SYSTEM=$PWD/build/arm64/lib/cordon

finish() {
    local status=$?
    [ "$status" = 0 ] || tail -n 40 "$CORDON_HOME/emulator/log" >&2 || :
    build/cordon emulate --stop --force
    rm -rf "$scratch"
}
trap finish EXIT

mkdir "$scratch/root"
build/cordon emulate -- /usr/bin/env PATH=/usr/bin:/usr/sbin \
    unshare --mount sh tests/arm64/inside.sh "$scratch/root" "$@" </dev/null
