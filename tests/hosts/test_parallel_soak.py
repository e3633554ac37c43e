"""Many guests on the host with two CPUs, under Cordon and under QEMU's microvm as a control.

Both boot the same kernel and image, and run the same script. Each has hosts of its own, so if a
host dies it is known what ran there. A fault that the control meets too is the emulator's.
"""

import collections
import dataclasses
import operator
import os
import shlex
import shutil

import pytest
import roots
from described import HOSTS
from emulators import Qemu
from host import HostCordon, HostLost, boot

pytestmark = [pytest.mark.soak, pytest.mark.timeout(0)]

ROUNDS = int(os.environ.get("CORDON_SOAK_ROUNDS", "60"))
# In seconds. It only turns a guest's hang into a failure.
LIMIT = ("timeout", "-s", "KILL", "90")
# Both vCPUs start programs and wait for timers at once.
WORK = (
    "for cpu in 0 1; do taskset -c $cpu sh -c "
    "'for n in 1 2 3 4 5; do /bin/sleep 0.01; done' & done; wait; echo worked on $(nproc)"
)


def add_qemu(tree):
    source = Qemu.programs().root
    shutil.copytree(source, tree / source.relative_to("/"), symlinks=True)


def cordon_starts(cordon):
    limited = cordon.variant(command=[*LIMIT, *cordon.command])
    command = ("--no-workspace", "--", "sh", "-c", WORK)
    return {
        "boot": lambda: limited("run", "--cold", *command, status=None),
        "restore": lambda: limited("run", *command, status=None),
    }


def microvm_starts(cordon):
    programs, resources = Qemu.programs(), "/usr/lib/cordon"
    # When init exits the kernel resets at once, and flushes its log but not the terminal.
    script = f"mount -t devtmpfs dev /dev; exec >/dev/kmsg; {WORK}"
    # There can be no `--` before init's arguments, since QEMU adds its devices at the end.
    options = "console=ttyS0 reboot=t tsc=nowatchdog loglevel=5 panic=-1 root=/dev/vda "
    options += f'rootfstype=erofs init=/bin/sh script="{script}" -c "eval $script"'
    command = [
        *(*LIMIT, *programs.command("qemu-system-x86_64"), "-nodefaults", "-no-reboot"),
        *("-machine", "microvm,acpi=off,x-option-roms=off,pit=off,pic=off,rtc=off"),
        *("-accel", "kvm", "-cpu", "host", "-smp", 2, "-m", "128M", "-display", "none"),
        *("-global", "virtio-mmio.force-legacy=false", "-serial", "stdio"),
        *("-bios", programs.root / "usr/share/qemu/qboot.rom"),
        *("-kernel", f"{resources}/vmlinux", "-append", options),
        *("-drive", f"id=root,if=none,format=raw,readonly=on,file={resources}/images/tiny.erofs"),
        *("-device", "virtio-blk-device,drive=root"),
    ]
    return {"boot": lambda: cordon.host.run(shlex.join(map(str, command)), status=None)}


def soak(starts_of, tmp_path_factory):
    """Returns how often each kind of start had each outcome. Prints what each failure left."""
    root = roots.disk_of(roots.small_root, add_qemu)
    description = dataclasses.replace(HOSTS["parallel"], root=root)
    outcomes, rounds = collections.Counter(), 0
    while rounds < ROUNDS:
        with boot(description, tmp_path_factory.mktemp("host")) as host:
            starts = starts_of(HostCordon(host))
            while rounds < ROUNDS and not host.is_lost:
                rounds += 1
                for kind, start in starts.items():
                    try:
                        result = start()
                    except HostLost as loss:
                        outcomes[f"{kind}: lost the host"] += 1
                        print(f"round {rounds}, {kind}: {loss}")
                        break
                    worked = result.status == 0 and "worked on 2" in result.out
                    outcomes[f"{kind}: {'worked' if worked else 'failed'}"] += 1
                    if not worked:
                        print(f"round {rounds}, {kind}: {result}")
    return dict(outcomes)


@pytest.mark.parametrize("starts_of", [cordon_starts, microvm_starts], ids=["cordon", "control"])
def test_every_guest_works(starts_of, tmp_path_factory):
    before = os.times()
    outcomes = soak(starts_of, tmp_path_factory)
    _, _, user, system, elapsed = map(operator.sub, os.times(), before)
    # Well below one, the two CPUs took turns, and races between them had little chance.
    print(f"{outcomes}, with {(user + system) / elapsed:.2f} cores in use on average")
    assert all(outcome.endswith("worked") for outcome in outcomes), outcomes
