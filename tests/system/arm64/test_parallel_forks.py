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
FILE_SIZE = 256 << 10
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
LOOP = """
round=1
until [ -e /tmp/stop ]; do
    {load}
    echo $round >>/tmp/{name}.rounds; round=$((round + 1))
done
"""
# Ends once each load has finished the round that it was in and a whole further one, or has failed.
PROGRESS = """
for load in disk share; do
    target=$(($(wc -l </tmp/$load.rounds) + 2))
    until [ $(wc -l </tmp/$load.rounds) -ge $target ] || [ -e /tmp/$load.end ]; do sleep 0.2; done
done
"""
FINISH = """
touch /tmp/stop
until [ -s /tmp/disk.end ] && [ -s /tmp/share.end ]; do sleep 0.2; done
cat /tmp/disk.log /tmp/share.log /tmp/disk.end /tmp/share.end
tail -n 1 /tmp/disk.rounds
dd if=/var/tmp/data bs=16k iflag=direct status=none | md5sum
cat /dev/shm/[0-9] | md5sum
md5sum
"""


def md5(data):
    return hashlib.md5(data).hexdigest()


def feed(stream, stop):
    digest = hashlib.sha256()
    generator = random.Random(1)
    with stream:
        while not stop.is_set():
            piece = generator.randbytes(50_000)
            digest.update(piece)
            stream.write(piece)
            # A pace at which the stream is never idle for long, yet leaves the loads their vCPUs.
            stop.wait(0.05)
    return digest.hexdigest()


def start_loads(sandbox):
    script = "cp /workspace/* /dev/shm; cd /tmp; touch disk.rounds share.rounds\n"
    for processor, (name, load) in enumerate(LOADS.items()):
        script += f"cat >{name} <<'END'{LOOP.format(name=name, load=load)}END\n"
        run = f"taskset -c {processor} sh -e {name} >{name}.log 2>&1; echo $? >{name}.end"
        script += f"setsid sh -c '{run}' </dev/null >/dev/null 2>&1 &\n"
    sandbox.shell(script + PROGRESS)


def finish_and_verify(sandbox, files):
    """What the guest's own comparisons found, then its disk, its memory and a new stream."""
    sent = random.randbytes(FILE_SIZE)
    report = sandbox.shell(PROGRESS + FINISH, input=sent).replace("  -", "").splitlines()
    assert report[:2] == ["0", "0"], report
    last = int(report[2])
    on_disk = b"%d\n" % last + files[0][last - 1 :]
    assert report[3:] == [md5(on_disk), md5(b"".join(files)), md5(sent)]


@pytest.mark.parametrize("count", [2, pytest.param(25, marks=pytest.mark.soak)])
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
        sent = threads.submit(feed, echo.stdin, stop)
        received = threads.submit(hashlib.file_digest, echo.stdout, "sha256")
        try:
            for number in range(count):
                family = parent.fork()
                # Every other clone is itself forked, while its loads still run.
                if number % 2:
                    family += family[0].fork()
                for clone in family:
                    finish_and_verify(clone, files)
                cordon("rm", *family)
        finally:
            stop.set()
        assert sent.result(PATIENCE) == received.result(PATIENCE).hexdigest()
    finish_and_verify(parent, files)
