"""What applying a fork means for its parent and for the parent's other forks."""

import pytest
from harness import TINY
from projects import numbered, populate


def changed(cordon, sandbox):
    return {change["path"] for change in cordon.json("diff", sandbox)["changes"]}


def test_inherited_changes_are_applied_for_the_whole_family(cordon, workspace):
    populate(workspace, "gone", "moved")
    (workspace / "file").write_text(f"old\n{numbered(8)}old\n")
    parent = cordon.create(*TINY, "--workspace", workspace)
    parent.shell("sed -i '1c parent' file; rm gone; mkdir new; echo 1 >new/file; echo 1 >/tmp/old")
    fork, sibling = parent.fork("-n", 2)
    fork.shell("sed -i '1c fork' file; echo 2 >new/file; echo fork >moved")
    sibling.shell("sed -i '$c sibling' file")
    # Its time of modification is from before the fork.
    parent.shell("cp -p /tmp/old moved")
    own, inherited = changed(cordon, parent), changed(cordon, sibling)

    cordon("apply", fork)
    assert (changed(cordon, parent), changed(cordon, sibling)) == ({"moved"}, {"file"})
    cordon("undo")
    assert (changed(cordon, parent), changed(cordon, sibling)) == (own, inherited)

    cordon("apply", fork, "file", "gone", "new")
    changed(cordon, sibling)
    cordon("apply", sibling)
    assert (workspace / "file").read_text() == f"fork\n{numbered(8)}sibling\n"
    assert parent.shell("cat new/file; sed -i '1s/$/ again/' file") == "2\n"
    assert changed(cordon, parent) == {"file", "moved"}
    cordon("apply", parent)
    assert (workspace / "file").read_text() == f"fork again\n{numbered(8)}sibling\n"


@pytest.mark.soak
def test_an_undo_leaves_a_parent_that_has_followed_its_work(cordon, workspace):
    cordon = cordon.with_history()
    grandparent = cordon.create(*TINY, "--workspace", workspace)
    grandparent.shell("mkdir new; echo 1 >new/file")
    [name] = cordon("fork", f"{grandparent}@1").out.split()
    [fork] = cordon("fork", name).out.split()
    cordon("exec", fork, "--", "sh", "-c", "echo 2 >>new/file")
    cordon("pause", name)
    cordon("apply", fork)
    assert changed(cordon, grandparent) == changed(cordon, name) == set()
    assert grandparent.shell("cat new/file") == "1\n2\n"
    cordon("rm", "--purge", fork)
    cordon("undo")
    assert not (workspace / "new").exists()
    assert grandparent.shell("cat new/file") == "1\n2\n"
    assert "new/file" in changed(cordon, grandparent) & changed(cordon, name)


@pytest.mark.soak
def test_a_fork_that_dropped_what_it_inherited_applies_none_of_it(cordon, workspace):
    parent = cordon.create(*TINY, "--workspace", workspace)
    clean = parent.snapshot()
    parent.shell("echo parent | tee first >second")
    discarded, rolled_back = parent.fork("-n", 2)
    cordon("discard", discarded)
    cordon("rollback", rolled_back, clean)
    for fork, path in ((discarded, "first"), (rolled_back, "second")):
        fork.shell(f"echo fork >{path}")
        cordon("apply", fork)
    assert parent.shell("cat first second") == "parent\n" * 2


def test_work_that_a_fork_never_had_stays_the_parents(cordon, workspace):
    parent = cordon.create(*TINY, "--workspace", workspace)
    parent.shell("mkdir draft; echo parent >draft/moved")
    clean = parent.snapshot()
    [early] = parent.fork()
    parent.shell("mv draft src; echo parent >dropped")
    early.shell("mkdir src; echo fork >src/moved")
    cordon("apply", early, "src")
    assert "+parent" in cordon("diff", parent, "--", "src").out

    cordon("rollback", parent, clean)
    [late] = parent.fork()
    cordon("undo", parent)
    late.shell("echo fork >dropped")
    cordon("apply", late, "dropped")
    assert "+parent" in cordon("diff", parent, "--", "dropped").out
