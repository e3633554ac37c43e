# shellcheck shell=bash
# Which Debian release the kernels and images come from, and from where. To be sourced.

machine_release() {
    sed -n 's/^VERSION_CODENAME=//p' /etc/os-release
}

# This machine's own, if that is one with Linux 6.12.
debian_release() {
    machine_release | grep -x -e bookworm -e trixie || echo bookworm
}

# Its archive, updates and security fixes, as lines of a sources.list. Only Debian's keys count.
debian_sources() {
    local release keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    release=$(debian_release)
    if [ "$release" = "$(machine_release)" ]; then
        # shellcheck disable=SC2016 # apt expands these fields itself
        apt-get indextargets --format '$(REPO_URI) $(RELEASE) $(CODENAME)' \
            'Identifier: Packages' 'Origin: Debian' 'Component: main' |
            awk -v wanted="^$release(-updates|-security)?\$" \
                '$3 ~ wanted && $1 !~ /^cdrom:/ { print $1, $2 }'
    else
        printf 'http://deb.debian.org/%s\n' "debian $release"{,-updates} \
            "debian-security $release-security"
    fi | sort -u | sed "s|.*|deb [signed-by=$keyring] & main|"
}
