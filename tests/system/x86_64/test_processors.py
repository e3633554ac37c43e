"""What an x86-64 guest with several vCPUs makes of its processors, interrupts and memory."""

import pytest
from harness import TINY


@pytest.fixture(scope="module")
def sandbox(module_cordon):
    return module_cordon.create(*TINY, "--cpus", 2, "--no-workspace")


def test_the_vcpus_share_their_last_cache(sandbox):
    """Linux looks for an idle CPU, when it wakes a thread, only among those that do."""
    script = "cd /sys/devices/system/cpu; for cpu in cpu?; do "
    script += "cat $cpu/cache/index?/shared_cpu_list | sed -n '1p;$p'; done"
    assert sandbox.shell(script).split() == ["0", "0-1", "1", "0-1"]


def test_it_is_shown_nothing_that_an_update_of_the_host_may_take_away(sandbox):
    flags = set(sandbox.shell("grep -m 1 ^flags /proc/cpuinfo").split())
    assert "sse2" in flags
    assert not flags & {"arch_capabilities", "ibrs", "ibpb", "stibp", "ssbd", "md_clear", "rtm"}


def test_a_clone_keeps_its_interrupt_routing(sandbox):
    """The root disk's interrupt goes to the second vCPU, which only the IO-APIC's state records."""
    line = "$(grep virtio1 /proc/interrupts | cut -d: -f1 | tr -d ' ')"
    write = "dd if=/dev/zero of=/var/tmp/file bs=4k count=1 conv=fsync status=none"
    sandbox.shell(f"echo 2 >/proc/irq/{line}/smp_affinity", "--user", "root")
    sandbox.shell(write)  # Linux moves an interrupt when it next arrives.
    observe = write + "; awk '/virtio1/ { print $2, $3 }' /proc/interrupts"
    before = map(int, sandbox.shell(observe).split())
    [clone] = sandbox.fork()
    after = map(int, clone.shell(observe).split())
    first, second = (b - a for a, b in zip(before, after, strict=True))
    assert first == 0 and second > 0
    assert "WARNING" not in clone.shell("dmesg", "--user", "root")


def test_only_a_run_has_huge_pages(module_cordon, sandbox):
    script = "dd if=/dev/zero of=/dev/null bs=4M count=1 status=none; "
    script += "cat /sys/kernel/mm/transparent_hugepage/hugepages-256kB/stats/anon_fault_alloc"
    run = ("run", *TINY, "--cpus", 2, "--no-workspace", "--", "sh", "-ec", script)
    assert int(module_cordon(*run).out) >= 15
    assert sandbox.shell(script) == sandbox.shell(script)
    assert "small-pages" not in sandbox.shell("ls /run/cordon")
