"""Many restores at rest, in a file of their own so that they can run beside the others."""

import pytest
from harness import TINY


@pytest.mark.parametrize("count", [20, pytest.param(170, marks=pytest.mark.soak)])
def test_clones_have_working_timers_and_their_own_randomness(cordon, count):
    parent = cordon.create(*TINY, "--no-workspace")
    script = (
        "od -An -N16 -tx8 /dev/urandom; cat /proc/sys/kernel/random/uuid /etc/machine-id; "
        "sleep 0.05; hostname"
    )
    seen = parent.shell(script).splitlines()
    for _ in range(count // 10):
        clones = parent.fork("-n", 10)
        for clone in clones:
            lines = clone.shell(script).splitlines()
            assert lines[-1] == clone.name
            seen += lines
        cordon("rm", "--purge", *clones)
    assert len(set(seen)) == len(seen) == 4 * (count + 1)


def count_mappings(sandbox):
    return sandbox.cordon.on_host(f"cat /proc/{sandbox.jailed()}/maps").count("memory.")


def test_many_forks_get_the_same_memory_in_fewer_pieces(cordon):
    parent = cordon.create(*TINY, "--no-workspace")
    digest = parent.shell("head -c 300000 /dev/urandom | tee /dev/shm/mark | md5sum")
    [single] = parent.fork()
    first, *_, last = parent.fork("-n", 10)
    assert count_mappings(last) < count_mappings(single) / 2
    for sandbox in (first, last, parent):
        assert sandbox.shell("md5sum </dev/shm/mark") == digest
