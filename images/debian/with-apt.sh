#!/usr/bin/env bash
# Runs a command for which apt offers the packages of the Debian release that archive.sh names.
# Where the machine's own apt does not, the command gets one with a state of its own, which believes
# that nothing is installed. That needs no root and changes nothing on the machine.
#
# usage: with-apt.sh COMMAND...
#   CORDON_PLATFORM     amd64 or arm64 (default: this machine's)
#   CORDON_BUILD_CACHE  where its lists and downloads are kept (default: ~/.cache/cordon-build)
set -euo pipefail
: "${1:?usage: with-apt.sh COMMAND...}"

cache=$(realpath -m "${CORDON_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cordon-build}")
# shellcheck source=/dev/null
. "$(dirname "$0")/archive.sh"
release=$(debian_release)

# apt reads APT_CONFIG before the machine's own settings, and Dir::Etc::main after them.
configure() {
    mkdir -p "$state"/{lists,archives}/partial "$state/nothing"
    touch "$state/status"
    debian_sources >"$state/sources.list"
    if [ ! -s "$state/sources.list" ]; then
        echo "apt: this machine lists no source for Debian $release; add one and run apt-get update" >&2
        exit 1
    fi
    echo "Dir::Etc::main \"$state/last.conf\";" >"$state/first.conf"
    cat >"$state/last.conf" <<SETTINGS
$([ ! -f /etc/apt/apt.conf ] || echo '#include "/etc/apt/apt.conf";')
#clear APT::Architectures;
#clear APT::Update;
APT { Architecture "$platform"; Architectures { "$platform"; }; Sandbox::User "$(id -un)"; };
Acquire::Languages "none";
Dir::State "$state";
Dir::State { lists "lists"; status "$state/status"; };
Dir::Cache "$state";
Dir::Cache { archives "archives"; pkgcache "pkgcache.bin"; srcpkgcache "srcpkgcache.bin"; };
Dir::Etc { sourcelist "$state/sources.list"; sourceparts "$state/nothing"; };
SETTINGS
}

# The lists are refreshed whenever the machine's own have been, since old ones name deleted files.
is_current() {
    eval "$(apt-config shell lists Dir::State::lists/d)"
    [ -f "$state/updated" ] &&
        [ -z "$(find "${lists:?}" -maxdepth 1 -name '*Release' -cnewer "$state/updated")" ]
}

# Without apt, the command knows what it can still do.
command -v apt-get >/dev/null || exec "$@"
native=$(dpkg --print-architecture)
platform=${CORDON_PLATFORM:-$native}
[ "$platform $release" != "$native $(machine_release)" ] || exec "$@"

state=$cache/apt-$release-$platform
mkdir -p "$state"
exec 9>"$state.lock"
flock 9
if ! is_current; then
    echo "apt: fetching the package lists of Debian $release for $platform" >&2
    configure
    APT_CONFIG=$state/first.conf apt-get -qq --error-on=any update >&2
    touch "$state/updated"
fi
exec 9>&-
APT_CONFIG=$state/first.conf exec "$@"
