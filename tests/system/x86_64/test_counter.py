"""A guest that was saved where the time-stamp counter runs at another rate."""

import struct
import time

import pytest
from harness import TINY
from saved_machines import editing_machine

SLEEP = 3
CLOCKS = f"cut -d' ' -f1 /proc/uptime; sleep {SLEEP}; cut -d' ' -f1 /proc/uptime; date +%s"


def scale_saved_rate(sandbox, factor):
    with editing_machine(sandbox) as (state, cpuid):
        rate = struct.unpack_from("<I", state, cpuid.stop)[0]
        struct.pack_into("<I", state, cpuid.stop, int(rate * factor))


@pytest.mark.parametrize("factor", [0.5, 1.5], ids=["on a faster host", "on a slower host"])
def test_it_resumes_with_its_clocks_right(cordon, factor):
    sandbox = cordon.create(*TINY, "--no-workspace")
    source = "cat /sys/devices/system/clocksource/clocksource0/current_clocksource"
    assert sandbox.shell(source) == "kvm-clock\n"
    cordon("pause", sandbox)
    scale_saved_rate(sandbox, factor)
    cordon("resume", sandbox)

    # A busy host only widens these bounds.
    began = time.time()
    before, after, wall = map(float, sandbox.shell(CLOCKS).split())
    ended = time.time()
    assert SLEEP - 0.02 <= after - before <= ended - began + 0.02
    assert began + SLEEP - 30 <= wall <= ended + 1
    sandbox.cycle()
    assert sandbox.shell(f"sleep 0.2; {source}") == "kvm-clock\n"
