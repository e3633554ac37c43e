#!/bin/sh
# Lets the jailed programs of this installation make user namespaces where AppArmor restricts those,
# as on Ubuntu 24.04. The profile allows everything else too: the jail does the confining.
#
# usage: cordon-apparmor print | install | remove
set -eu
PATH=$PATH:/usr/sbin:/sbin

here=$(dirname "$(realpath "$0")")
# Each installation has a profile of its own.
name=cordon
[ "$here" = /usr/lib/cordon ] || name=cordon-$(printf %s "$here" | cksum | cut -d ' ' -f 1)
file=/etc/apparmor.d/$name

fail() {
    echo "cordon-apparmor: $*" >&2
    exit 1
}

print() {
    # These characters would make a pattern of the path.
    case $here in
    *[][{}*?^\\\"]*) fail "AppArmor cannot name $here; move Cordon to a plainer path" ;;
    esac
    programs=cordon-vmm,cordon-proxy,cordon-reader,cordon-quarantine,cordon-unpack-image
    programs=$programs,cordon-unpack-snapshot
    cat <<PROFILE
# Written by $here/cordon-apparmor.
abi <abi/4.0>,

profile $name "$here/{$programs}" flags=(unconfined) {
  userns,
  include if exists <local/$name>
}
PROFILE
}

is_enabled() {
    [ -w /sys/kernel/security/apparmor/.load ]
}

case ${1:-} in
print) print ;;
install)
    profile=$(print)
    # An older AppArmor would fail on the file at every boot.
    if [ ! -e /etc/apparmor.d/abi/4.0 ]; then
        echo "cordon-apparmor: this host needs no profile, as only AppArmor 4 restricts namespaces"
        exit
    fi
    [ -w /etc/apparmor.d ] || fail "cannot write $file; run this with sudo"
    echo "$profile" | apparmor_parser --quiet --skip-kernel-load --skip-cache
    umask 022
    echo "$profile" >"$file"
    ! is_enabled || apparmor_parser --replace --skip-cache "$file"
    ;;
remove)
    [ -e "$file" ] || exit 0
    # It may never have been loaded.
    ! is_enabled || apparmor_parser --remove --skip-cache "$file" || :
    rm "$file"
    ;;
*) fail "usage: cordon-apparmor print | install | remove" ;;
esac
