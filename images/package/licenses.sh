#!/usr/bin/env bash
# Copies the licence of each library that the linker put into Cordon's programs.
#
# usage: licenses.sh MAPS OUTPUT_DIR
set -euo pipefail

maps=${1:?usage: licenses.sh MAPS OUTPUT_DIR}
output=${2:?usage: licenses.sh MAPS OUTPUT_DIR}

# xxHash is compiled in from its header, so no map names it.
linked_files() {
    echo /usr/include/xxhash.h
    sed -n 's/^\(\/[^(]*\.a\)(.*/\1/p' "$maps"/{cordon*,guest-init}.map | sort -u
}

mkdir -p "$output"
linked_files | while read -r file; do
    # Only Debian's packages keep a licence in a known place.
    owner=$(dpkg-query --search "$(realpath "$file")" 2>/dev/null) || continue
    cp "/usr/share/doc/${owner%%:*}/copyright" "$output/${owner%%:*}"
done
# They refer to the common licences, which other distributions keep elsewhere.
for name in Apache-2.0 GPL-2 GPL-3 LGPL-2.1 LGPL-3; do
    [ ! -f "/usr/share/common-licenses/$name" ] || cp "/usr/share/common-licenses/$name" "$output/"
done
