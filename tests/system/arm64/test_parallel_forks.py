"""Forks of a guest whose two vCPUs and whose devices are all busy at the same instant.

The emulated arm64 host has two real threads, which the x86-64 one has not.
"""

import concurrent.futures
import hashlib
import random
import threading
from subprocess import PIPE

import pytest
from harness import PATIENCE, TINY, read_until

FILE_COUNT = 4
FILE_SIZE = 64 << 10
# One round of each load. Successive rounds move other bytes, and always past the guest's cache, so
# a request that is lost, repeated or answered from stale memory makes a comparison fail.
LOADS = {
    "disk": """
        { echo $round; tail -c +$round /dev/shm/0; } >/dev/shm/expected
        dd if=/dev/shm/expected of=/var/tmp/data bs=16k conv=fsync status=none
        dd if=/var/tmp/data bs=16k iflag=direct status=none | cmp - /dev/shm/expected
    """,
    "share": f"""
        file=$((round % {FILE_COUNT}))
        dd if=/workspace/$file bs=16k iflag=direct status=none | cmp - /dev/shm/$file
    """,
}
# Once told to stop it finishes its round and a whole further one, so a clone does both.
LOOP = """
round=0 last=
until [ $last ]; do
    [ ! -e /tmp/stop ] || last=yes
    round=$((round + 1))
    {load}
    : >/tmp/{name}.started
done
echo $round
"""
FINISH = """
: >/tmp/stop; cat /tmp/share.end /tmp/disk.end
dd if=/var/tmp/data bs=16k iflag=direct status=none | md5sum
cat /dev/shm/[0-9] | md5sum
md5sum
"""


def md5(data):
    return hashlib.md5(data).hexdigest()


def echo_until(stop, process):
    """Always has a piece in flight, and no more than one, which leaves the loads their vCPUs."""
    generator = random.Random(1)
    count = 0
    while not stop.is_set():
        piece = generator.randbytes(8192)
        process.stdin.write(piece)
        process.stdin.flush()
        assert process.stdout.read(len(piece)) == piece
        count += 1
    return count


def start_loads(sandbox):
    """One on each vCPU. A FIFO lets any clone wait for its own copy, and learn how that ended."""
    script = "cp /workspace/* /dev/shm; cd /tmp; mkfifo disk.end share.end\n"
    for processor, (name, load) in enumerate(LOADS.items()):
        script += f"cat >{name} <<'END'{LOOP.format(name=name, load=load)}END\n"
        run = f'said=$(taskset -c {processor} sh -e {name} 2>&1) || said="failed: $said"'
        report = f': >{name}.started; echo "$said" >{name}.end'
        script += f"setsid sh -c '{run}; {report}' </dev/null >/dev/null 2>&1 &\n"
    sandbox.shell(script + "until [ -e disk.started -a -e share.started ]; do sleep 1; done")


def finish_and_verify(sandbox, files):
    """What the guest's own comparisons found, then its disk, its memory and a new stream."""
    sent = random.randbytes(FILE_SIZE)
    report = sandbox.shell(FINISH, input=sent).replace("  -", "").splitlines()
    assert report[0].isdigit() and report[1].isdigit(), report
    last = int(report[1])
    on_disk = b"%d\n" % last + files[0][last - 1 :]
    assert report[2:] == [md5(on_disk), md5(b"".join(files)), md5(sent)]


@pytest.mark.parametrize("count", [1, pytest.param(25, marks=pytest.mark.soak)])
def test_forks_under_disk_vsock_and_virtio_fs_load_lose_no_byte(cordon, workspace, count):
    files = [random.Random(number).randbytes(FILE_SIZE) for number in range(FILE_COUNT)]
    for number, contents in enumerate(files):
        (workspace / str(number)).write_bytes(contents)
    parent = cordon.create(*TINY, "--cpus", 2, "--mode", "ro", "--workspace", workspace)
    start_loads(parent)
    stop = threading.Event()
    with (
        concurrent.futures.ThreadPoolExecutor() as threads,
        parent.start("echo; cat", stdin=PIPE) as echo,
    ):
        read_until(echo.stdout)
        echoed = threads.submit(echo_until, stop, echo)
        try:
            for number in range(count):
                family = parent.fork()
                # Every other clone is itself forked, while its loads still run.
                if number % 2:
                    family += family[0].fork()
                for clone in family:
                    finish_and_verify(clone, files)
                cordon("rm", "--purge", *family)
        finally:
            stop.set()
        assert echoed.result(PATIENCE) > 0
    finish_and_verify(parent, files)
