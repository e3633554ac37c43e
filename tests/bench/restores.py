"""The host's part of a restore against the bare ioctls, always on this machine's own /dev/kvm."""

import functools
import os
import tempfile

from product import interleave, require
from results import compare, measurement

TIMER = "restore-timer"
# Mebibytes of RAM, and layers in the chain.
SHAPES = {"Cordon": (512, 1), "ten times the RAM": (5120, 1), "ten layers": (512, 10)}
BARE = "the bare ioctls"


def built_timer(binary):
    return binary.parent / "tests" / TIMER


def obstacle(binary):
    if not built_timer(binary).exists():
        return "its guest is written only for x86-64"
    return None if os.access("/dev/kvm", os.R_OK | os.W_OK) else "/dev/kvm cannot be opened"


def measure(cordon, plan):
    def timer(*arguments):
        return list(map(int, cordon.time_program([cordon.stage / TIMER, *arguments])[1].split()))

    def restore(mebibytes, directory, last_count):
        *times, count = timer("restore", mebibytes, directory)
        require(count == last_count + 1, f"the guest counted {count} after {last_count}")
        return times

    with tempfile.TemporaryDirectory(dir=cordon.stage) as saves:
        contenders = {}
        for name, (mebibytes, layers) in SHAPES.items():
            directory = tempfile.mkdtemp(dir=saves)
            [last_count] = timer("save", mebibytes, directory, layers)
            contenders[name] = functools.partial(restore, mebibytes, directory, last_count)
        contenders[BARE] = lambda: timer("bare", 512)
        samples = interleave(contenders, plan.rounds(201, 201))
    elapsed, computed = (
        {name: [times[clock] / 1e6 for times in samples[name]] for name in samples}
        for clock in (0, 1)
    )
    growths = [compare(name, "Cordon") for name in list(SHAPES)[1:]]
    target = compare("Cordon", BARE, at_most=3)
    yield measurement("Restore a tiny guest, to the first KVM_RUN", "ms", elapsed, target, *growths)
    # Both sides wait for a grace period of the kernel's, which can hide the difference in work.
    computed = {name: computed[name] for name in ("Cordon", BARE)}
    yield measurement("The CPU time in that", "ms", computed, target)
