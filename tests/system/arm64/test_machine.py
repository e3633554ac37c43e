"""One arm64 guest's life, and what only it has: a device tree, PSCI, a GICv3 and the timer.

CI runs this file under emulation, so it boots once and uses few commands.
"""

import re
import subprocess

import pytest
from harness import PATIENCE, TINY


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    (directory / "notes").write_text("old\n")
    return directory


@pytest.fixture(scope="module")
def sandbox(module_cordon, project):
    return module_cordon.create(*TINY, "--cpus", 2, "--workspace", project)


def test_dtc_accepts_the_tree_that_the_guest_booted_with(sandbox):
    tree = sandbox.exec("cat", "/sys/firmware/fdt", flags=["--user", "root"]).data
    dtc = subprocess.run(
        ["dtc", "-I", "dtb", "-O", "dts"],
        input=tree,
        capture_output=True,
        check=True,
        timeout=PATIENCE,
    )
    assert dtc.stderr == b""
    found = re.findall(r'compatible = "([^"\\]*)', dtc.stdout.decode())
    processors = ["arm,armv8"] * 2
    board = ["arm,psci-1.0", "arm,gic-v3", "arm,armv8-timer", "ns8250"]
    assert found == ["linux,dummy-virt", *processors, *board, *["virtio,mmio"] * 7]


def test_the_kernel_found_all_that_the_tree_describes(sandbox):
    log = sandbox.shell("uname -m; dmesg", "--user", "root")
    assert log.startswith("aarch64\n")
    for line in ("random: crng init done", "PSCIv1", "GICv3: CPU1", "2 CPUs", "ttyS0 at MMIO"):
        assert line in log
    assert "WARNING" not in log


def test_the_vcpus_share_one_scheduling_domain(sandbox):
    """The tree describes no cache, so Linux takes a package's cores to share the last one."""
    assert (
        sandbox.shell("cat /sys/devices/system/cpu/cpu?/topology/package_cpus_list") == "0-1\n" * 2
    )


def test_a_clone_keeps_its_interrupt_routing_timers_and_clock(sandbox):
    """The root disk's interrupt goes to the second vCPU, which only the GIC's state records."""
    line = "$(grep virtio1 /proc/interrupts | cut -d: -f1 | tr -d ' ')"
    sandbox.shell(f"echo 2 >/proc/irq/{line}/smp_affinity", "--user", "root")
    observe = """
        dd if=/dev/zero of=/var/tmp/file bs=4k count=1 conv=fsync status=none
        for mask in 1 2; do taskset $mask sleep 0.01; done
        awk '/virtio1|arch_timer/ { print $2, $3 }' /proc/interrupts; cut -d' ' -f1 /proc/uptime
    """
    before = map(float, sandbox.shell(observe).split())
    [clone] = sandbox.fork()
    after = map(float, clone.shell(observe).split())
    timer_0, timer_1, disk_0, disk_1, uptime = (b - a for a, b in zip(before, after, strict=True))
    assert min(timer_0, timer_1, disk_1, uptime) > 0 and disk_0 == 0
    sandbox.cordon("rm", clone)


def test_a_snapshot_holds_memory_disk_and_branch_and_its_clone_is_applied(sandbox, project):
    cordon = sandbox.cordon
    write = "cat notes; tee notes /var/tmp/word >/dev/shm/word; sync; exit 3"
    assert sandbox.shell(write, input=b"new\n", status=3) == "old\n"
    snapshot = sandbox.snapshot()
    clone = cordon.create("--from", snapshot)
    read = "dd if=/var/tmp/word iflag=direct bs=4k status=none; cat /dev/shm/word notes"
    assert clone.shell(read) == "new\n" * 3
    assert (project / "notes").read_text() == "old\n"
    assert "-old\n+new\n" in cordon("diff", clone).out
    cordon("apply", clone)
    assert (project / "notes").read_text() == "new\n"
