#!/usr/bin/env bash
# Unpacks Debian's essential packages, the given ones and all that they depend on into ROOT. None
# of their scripts can run on this machine, so the little that programs need of those is done here.
#
# usage: with-apt.sh unpack.sh ROOT PACKAGE...
set -euo pipefail

root=$(realpath -m "${1:?usage: unpack.sh ROOT PACKAGE...}")
shift
# usr-is-merged stands in for usrmerge, which would bring in all of Perl.
packages=('?essential' usr-is-merged mawk "$@")
downloads=$(mktemp -d "$root.XXXXXX")
trap 'rm -rf "$downloads"' EXIT

download() {
    mkdir "$downloads/partial"
    apt-get -qq -o Dir::Cache::archives="$downloads" -o Debug::NoLocking=true install -y \
        --download-only --no-install-recommends "${packages[@]}" </dev/null >&2
}

extract() {
    local folder
    for folder in bin lib sbin; do
        mkdir -p "$root/usr/$folder"
        ln -s "usr/$folder" "$root/$folder"
    done
    # shellcheck disable=SC2016 # the inner shell expands them
    find "$downloads" -name '*.deb' -print0 | xargs -0 -n 1 -P "$(nproc)" bash -o pipefail -c \
        'dpkg-deb --fsys-tarfile "$1" | tar -x -C "$0" --keep-directory-symlink \
            --exclude=./usr/share/{info,locale,man} --exclude="./usr/share/doc/*/*.gz"' "$root"
}

# A linker would follow these links out of ROOT.
make_library_links_relative() {
    local link
    find "$root"/usr/lib/*-linux-gnu -maxdepth 1 -lname '/*' | while read -r link; do
        ln -sfnr "$root$(readlink "$link")" "$link"
    done
}

choose_alternatives() {
    ln -s mawk "$root/usr/bin/awk"
    ln -s which.debianutils "$root/usr/bin/which"
}

# Bytecode is the same on every architecture, and compiling it under emulation takes minutes.
compile_python() {
    [ ! -e "$root/usr/bin/python3" ] ||
        /usr/bin/python3 -m compileall -qq -j 0 -s "$root" -p / -x '/(tests?|pip|setuptools)/' \
            --invalidation-mode unchecked-hash "$root"/usr/lib/python3* || :
}

download
extract
make_library_links_relative
choose_alternatives
compile_python
