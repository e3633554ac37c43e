"""virtio-blk against QEMU's: fio with O_DIRECT, on a file in ext4."""

import contextlib
import functools
import shutil
import subprocess
from pathlib import Path

import qemu
from product import PATIENCE, interleave, libraries_of, require
from results import compare, measurement
from runner import Runner, in_sandbox

FIO = "/usr/bin/fio"
SCRIPT = "fio/disk.sh"
FILE_MEBIBYTES = 128
RUN_SECONDS = 2
# A directory of the writable disk that is not under the root's overlay.
PLAIN_DIRECTORY = "/var/lib/containers"
# The title, fio's options, the unit, and the KiB in that unit.
WORKLOADS = [
    ("4 KiB random reads", "--rw=randread --bs=4k --iodepth=16", "IOPS", 4),
    ("4 KiB random writes", "--rw=randwrite --bs=4k --iodepth=16", "IOPS", 4),
    ("1 MiB sequential reads", "--rw=read --bs=1M --iodepth=4", "MiB/s", 1024),
    ("1 MiB sequential writes", "--rw=write --bs=1M --iodepth=4", "MiB/s", 1024),
]
# Like Cordon, QEMU goes through the host's cache, and serves the disk from a thread of its own.
QEMU_ENGINES = {"QEMU, threads": "threads", "QEMU, io_uring": "io_uring"}


def install(directory):
    """The guest's image has no fio, so it gets this machine's, with its libraries and loader."""
    directory.mkdir()
    for path in (FIO, Path(__file__).with_name("disk.sh"), *libraries_of([FIO])):
        shutil.copy(path, directory)


def in_qemu(microvm, engine, mebibytes):
    image = microvm.cordon.stage / f"qemu-{engine}.disk"
    make = ["/usr/sbin/mke2fs", "-qF", "-t", "ext4", "-b", "4096", image, "1G"]
    subprocess.run(make, stdout=subprocess.DEVNULL, timeout=PATIENCE, check=True)
    devices = [
        ("-object", "iothread,id=io"),
        ("-drive", f"id=data,if=none,format=raw,cache=writeback,aio={engine},file={image}"),
        ("-device", "virtio-blk-device,drive=data,iothread=io"),
    ]
    prepare = "mount -t ext4 -o noatime,noinit_itable /dev/vdb /media"
    return microvm.running_script(SCRIPT, "/media", mebibytes, devices=devices, prepare=prepare)


def run_fio(runner, options, unit_kibibytes):
    answer = runner.ask(f"{options} --time_based --runtime={RUN_SECONDS}")
    moved, milliseconds, device_moved = map(int, answer)
    require(0 < moved <= device_moved, f"{runner.name}: {device_moved} of {moved} KiB hit the disk")
    return moved / unit_kibibytes / (milliseconds / 1000)


def measure(cordon, plan):
    mebibytes = str(plan.size(FILE_MEBIBYTES))
    launchers = {"Cordon": in_sandbox(cordon, "ro", SCRIPT, PLAIN_DIRECTORY, mebibytes)}
    if "qemu" in plan.peers:
        microvm = qemu.Microvm(cordon)
        launchers |= {name: in_qemu(microvm, one, mebibytes) for name, one in QEMU_ENGINES.items()}
    targets = [compare("Cordon", name, at_least=1) for name in QEMU_ENGINES]
    with contextlib.ExitStack() as stack:
        runners = [Runner(name, stack.enter_context(one)) for name, one in launchers.items()]
        for title, options, unit, kibibytes in WORKLOADS:
            runs = {
                one.name: functools.partial(run_fio, one, options, kibibytes) for one in runners
            }
            samples = interleave(runs, plan.rounds(3, 7))
            yield measurement(f"Disk: {title}", unit, samples, *targets)
