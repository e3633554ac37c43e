#!/usr/bin/env bash
# Provides the programs that the fleet's tests run, as links in DIRECTORY. HAProxy is Debian's,
# unpacked and not installed, since installing it starts a service. Debian 12 has no Nomad and no
# kube-apiserver, so those come from conda-forge, with etcd and kubectl.
#
# usage: programs.sh DIRECTORY
#   CORDON_BUILD_CACHE  where results are kept (default: ~/.cache/cordon-build)
set -euo pipefail

output=${1:?usage: programs.sh DIRECTORY}
cache=$(realpath -m "${CORDON_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cordon-build}")
packages=(nomad=1.11.3 kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16)
prefix=$cache/schedulers-$(echo "${packages[*]}" | sha256sum | cut -c1-12)

install_from_conda_forge() {
    if ! command -v micromamba >/dev/null; then
        echo "fleet: Nomad and Kubernetes come from conda-forge; put micromamba on PATH" >&2
        exit 1
    fi
    echo "fleet: installing ${packages[*]} from conda-forge into $prefix" >&2
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "${packages[@]}"
    touch "$prefix/complete"
}

"$(dirname "$0")/../system/unpack.sh" haproxy /usr/sbin/haproxy "$output/haproxy"
[ -e "$prefix/complete" ] || install_from_conda_forge
ln -sf "$prefix"/bin/{nomad,kube-apiserver,kubectl,etcd} "$output/"
