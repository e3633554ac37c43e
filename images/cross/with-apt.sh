#!/usr/bin/env bash
# Runs a command for which apt offers Debian's arm64 packages, and believes that none is installed.
# That apt has a state of its own, so this needs no root and changes nothing on the machine.
#
# usage: with-apt.sh COMMAND...
#   CORDON_BUILD_CACHE  where its lists and downloads are kept (default: ~/.cache/cordon-build)
set -euo pipefail

cache=$(realpath -m "${CORDON_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cordon-build}")
state=$cache/apt-arm64
release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)

# This release's archive, updates and security fixes, wherever this machine gets them from.
debian_sources() {
    # shellcheck disable=SC2016 # apt expands these fields itself
    apt-get indextargets --format '$(REPO_URI) $(RELEASE) $(CODENAME)' \
        'Identifier: Packages' 'Origin: Debian' 'Component: main' |
        awk -v wanted="^$release(-updates|-security)?\$" \
            -v keys='[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]' \
            '$3 ~ wanted && $1 !~ /^cdrom:/ { print "deb", keys, $1, $2, "main" }' | sort -u
}

# apt reads APT_CONFIG before the machine's own settings, and Dir::Etc::main after them.
configure() {
    mkdir -p "$state"/{lists,archives}/partial "$state/nothing"
    touch "$state/status"
    debian_sources >"$state/sources.list"
    if [ ! -s "$state/sources.list" ]; then
        echo "arm64: apt lists no source for Debian $release; add one and run apt-get update" >&2
        exit 1
    fi
    echo "Dir::Etc::main \"$state/last.conf\";" >"$state/first.conf"
    cat >"$state/last.conf" <<SETTINGS
$([ ! -f /etc/apt/apt.conf ] || echo '#include "/etc/apt/apt.conf";')
#clear APT::Architectures;
#clear APT::Update;
APT { Architecture "arm64"; Architectures { "arm64"; }; Sandbox::User "$(id -un)"; };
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

mkdir -p "$state"
exec 9>"$state.lock"
flock 9
if ! is_current; then
    echo "arm64: fetching Debian's package lists" >&2
    configure
    APT_CONFIG=$state/first.conf apt-get -qq --error-on=any update >&2
    touch "$state/updated"
fi
exec 9>&-
APT_CONFIG=$state/first.conf exec "${@:?usage: with-apt.sh COMMAND...}"
