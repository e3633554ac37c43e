#!/bin/sh
# The half of run.sh that runs on the emulated host. Shared files are slow there, so the programs
# and all that the tests write are kept in memory, in the empty folder MEMORY.
#
# usage: inside.sh MEMORY PYTEST-ARGUMENT...
set -eu
export PATH=/usr/bin:/usr/sbin

memory=$1
shift
mount -t tmpfs -o size=90% memory "$memory"
mkdir -p "$memory/build/lib/cordon/images" "$memory/build/tests"
(cd build/arm64 && cp --parents cordon tests/fuse-mount lib/cordon/cordon-* lib/cordon/vmlinux \
    lib/cordon/initramfs.cpio lib/cordon/images/tiny.erofs "$memory/build")
ln -s "$PWD/build/arm64/lib/cordon/emulator" "$memory/build/lib/cordon"
ln -s "$PWD/build/arm64/lib/cordon/images/base.erofs" "$memory/build/lib/cordon/images"

echo "Linux $(uname -rm), $(nproc) processors, pages of $(getconf PAGESIZE) bytes"
exec env -i PATH="$PATH" HOME="$memory" TMPDIR="$memory" LANG=C.UTF-8 \
    CORDON_BINARY="$memory/build/cordon" CORDON_TESTS_OWN_THE_HOST=1 \
    python3 -m pytest --basetemp="$memory/t" -o cache_dir="$memory/cache" "$@"
