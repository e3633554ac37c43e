#!/bin/sh
# The half of run.sh that runs on the emulated host, in a mount namespace of its own. There every
# step of a path on the shared root is a request to the machine outside, and starting one program
# takes hundreds. So the tests get a root in memory, which is assembled in the empty folder ROOT.
#
# usage: inside.sh ROOT PYTEST-ARGUMENT...
set -eu

source=$PWD
built=$source/build/arm64
mount -t tmpfs -o size=90%,mode=755 memory "$1"
cd "$1"
shift

mkdir -p usr proc sys dev run root etc/ssl/certs outside opt/lib/cordon/images ".$source"
mkdir -p tmp var/tmp var/opt
chmod 1777 tmp var/tmp
ln -s usr/bin usr/sbin usr/lib .
for folder in /usr /proc /sys /dev "$source"; do
    mount --rbind "$folder" ".$folder"
done
pivot_root . outside
umount --lazy /outside

cd /etc
printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/sh >passwd
printf '%s\n' root:x:0: nogroup:x:65534: >group
printf '%s: files\n' passwd group hosts >nsswitch.conf
echo "127.0.0.1 localhost $(uname -n)" >hosts
: >resolv.conf
printf '%s\n' '[req]' 'x509_extensions = authority' '[authority]' \
    'basicConstraints = critical, CA:true' 'subjectKeyIdentifier = hash' >ssl/openssl.cnf
# The tests trust only their own servers, and parsing all of Debian's roots takes seconds.
cp /usr/share/ca-certificates/mozilla/ISRG_Root_X1.crt ssl/certs/ca-certificates.crt

cd "$built"
cp --parents cordon lib/cordon/cordon-* lib/cordon/vmlinux \
    lib/cordon/initramfs.cpio lib/cordon/images/tiny.erofs /opt
find tests -maxdepth 1 -type f -executable -exec cp --parents -t /opt {} +
ln -s "$built/lib/cordon/images/base.erofs" /opt/lib/cordon/images

cd "$source"
echo "Linux $(uname -rm), processors: $(nproc), bytes in a page: $(getconf PAGESIZE)"
exec env -i PATH="$PATH" HOME=/root LANG=C.UTF-8 \
    CORDON_BINARY=/opt/cordon CORDON_TESTS_OWN_THE_HOST=1 \
    python3 -P -m pytest --basetemp=/tmp/t -o cache_dir=/tmp/cache "$@"
