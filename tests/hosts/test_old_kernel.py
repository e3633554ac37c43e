"""Linux 6.1, whose Landlock lets files be emptied, and whose KVM waits for a cgroup lock."""

import pytest
from debian import OLDSTABLE
from host import Description


@pytest.fixture(scope="module")
def description():
    # The root leaves this image out, but doctor looks for it.
    prepare = "install -m 644 /dev/null /usr/lib/cordon/images/base.erofs"
    return Description(kernel=OLDSTABLE, prepare=prepare, user="user")


def checks(cordon, status=0):
    return {check["name"]: check for check in cordon.json("doctor", status=status)["checks"]}


def test_doctor_warns_of_the_cgroup_lock_until_its_remedy_is_applied(cordon, host):
    check = checks(cordon)["kvm-creation"]
    assert not check["ok"]
    host.run(check["remedy"].split("`")[1].removeprefix("sudo "))
    assert checks(cordon)["kvm-creation"]["ok"]


def test_jail_without_namespaces_is_refused_until_accepted(cordon, host, workspace):
    (workspace / "file").write_text("old\n")
    sandbox = cordon.create("--cold", "--workspace", workspace)
    sandbox.shell("echo new >file")
    host.run("echo 0 >/proc/sys/user/max_user_namespaces")
    start = ("run", "--cold", "--no-workspace", "--", "true")
    for command in (start, ("diff", sandbox)):
        refusal = cordon.refusal(*command)
        assert "empty any of your files" in refusal and "accept_weak" in refusal
    assert "max_user_namespaces" in checks(cordon, status=1)["jail"]["remedy"]

    policy = cordon.directory / ".config/cordon/policy.yaml"
    policy.write_text(policy.read_text() + "jail: {accept_weak: true}\n")
    cordon(*start)
    assert "+new" in cordon("diff", sandbox).out
    assert not checks(cordon)["accept-weak"]["ok"]
