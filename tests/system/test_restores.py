"""Restores in the midst of disk, vsock and virtio-fs traffic. test_clones.py has those at rest."""

import concurrent.futures
import hashlib
import random
import threading
from subprocess import PIPE

import pytest
from harness import PATIENCE, TINY, Result, read_until

# Writes other bytes in each round, and reads them back past the guest's cache. It counts its
# rounds in $1/rounds, and ends on the first difference or once /tmp/stop exists.
WRITER = """
head -c 1048576 /dev/urandom >/dev/shm/seed.$$
round=0
until [ -e /tmp/stop ]; do
    round=$((round + 1))
    { echo $round; tail -c +$round /dev/shm/seed.$$; } >/dev/shm/expected.$$
    dd if=/dev/shm/expected.$$ of=$1/data bs=128k conv=fsync status=none
    dd if=$1/data bs=128k iflag=direct status=none | cmp - /dev/shm/expected.$$
    echo $round >>$1/rounds
done
echo $round
"""
AFTER_TWO_ROUNDS = (
    "until grep -qsx 2 /var/tmp/rounds && grep -qsx 2 /workspace/rounds; do sleep 0.1; done"
)
READER = """
cp /workspace/data /dev/shm/copy
until [ -e /tmp/stop ]; do
    dd if=/workspace/data bs=128k iflag=direct status=none | cmp - /dev/shm/copy
done
md5sum </dev/shm/copy
"""


def count_to(last):
    return "".join(f"{number}\n" for number in range(1, int(last) + 1))


def feed(stream, stop):
    digest = hashlib.sha256()
    generator = random.Random(1)
    with stream:
        while not stop.is_set():
            piece = generator.randbytes(50_000)
            digest.update(piece)
            stream.write(piece)
    return digest.hexdigest()


@pytest.mark.parametrize("count", [4, pytest.param(20, marks=pytest.mark.soak)])
def test_resumes_under_traffic_lose_no_byte(cordon, workspace, count):
    sandbox = cordon.create(*TINY, "--cpus", 2, "--mode", "rw", "--workspace", workspace)
    stop = threading.Event()
    with (
        concurrent.futures.ThreadPoolExecutor() as threads,
        sandbox.start(f"set /var/tmp; echo; {WRITER}") as disk,
        sandbox.start(f"set /workspace; echo; {WRITER}") as share,
        sandbox.start("echo; cat", stdin=PIPE) as echo,
    ):
        for process in (disk, share, echo):
            read_until(process.stdout)
        sent = threads.submit(feed, echo.stdin, stop)
        received = threads.submit(hashlib.file_digest, echo.stdout, "sha256")
        for _ in range(count):
            sandbox.cycle()
            assert sandbox.shell("echo ok") == "ok\n"
        stop.set()
        sandbox.shell(f"{AFTER_TWO_ROUNDS}; touch /tmp/stop")
        assert sent.result(PATIENCE) == received.result(PATIENCE).hexdigest()
        assert echo.wait(PATIENCE) == 0
        on_disk, on_share = Result.of(disk), Result.of(share)
    assert on_disk.status == on_share.status == 0, (on_disk, on_share)
    assert sandbox.shell("cat /var/tmp/rounds") == count_to(on_disk.out)
    assert (workspace / "rounds").read_text() == count_to(on_share.out)
    assert min(int(on_disk.out), int(on_share.out)) > 1


@pytest.mark.parametrize("count", [2, pytest.param(10, marks=pytest.mark.soak)])
def test_clones_taken_under_traffic_lose_no_byte(cordon, workspace, count):
    data = random.Random(2).randbytes(1 << 20)
    (workspace / "data").write_bytes(data)
    parent = cordon.create(*TINY, "--mode", "ro", "--workspace", workspace)
    for name, script in {"writer": WRITER, "reader": READER}.items():
        parent.shell(f"cat >/tmp/{name}; mkfifo /tmp/{name}.out", input=script.encode())
        # A FIFO lets any clone wait for its own copy of the process, and learn how that ended.
        report = f'said=$(sh -e /tmp/{name} /var/tmp 2>&1) || said="failed: $said"'
        parent.shell(f'{report}; echo "$said" >/tmp/{name}.out', "--detach")

    def check(sandbox):
        report = sandbox.shell("touch /tmp/stop; cat /tmp/reader.out /tmp/writer.out")
        assert report.startswith(hashlib.md5(data).hexdigest()) and "failed" not in report
        assert sandbox.shell("cat /var/tmp/rounds") == count_to(report.split()[-1])

    stop = threading.Event()
    with (
        concurrent.futures.ThreadPoolExecutor() as threads,
        parent.start("echo; cat", stdin=PIPE) as echo,
    ):
        read_until(echo.stdout)
        sent = threads.submit(feed, echo.stdin, stop)
        received = threads.submit(hashlib.file_digest, echo.stdout, "sha256")
        parent.shell("until [ -e /var/tmp/rounds ]; do sleep 0.1; done")
        for _ in range(count):
            [clone] = parent.fork()
            check(clone)
            cordon("rm", "--purge", clone)
        stop.set()
        assert sent.result(PATIENCE) == received.result(PATIENCE).hexdigest()
    check(parent)
