#!/usr/bin/env bash
# Installs the microsandbox that package-lock.json pins, unless it is there already or is not for
# this machine. Only its program is used, so the version of Node.js that it asks for does not matter.
set -euo pipefail
cd "$(dirname "$0")"

[ "$(uname -m)" = x86_64 ] || exit 0
cmp -s package-lock.json node_modules/.installed && exit 0
command -v npm >/dev/null || ../../../.ci/install-packages npm
echo "bench: installing microsandbox with npm into tests/bench/npm/node_modules"
npm ci --prefer-offline --loglevel=error
cp package-lock.json node_modules/.installed
