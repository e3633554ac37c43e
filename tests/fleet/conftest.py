"""`make test-fleet` runs these, inside isolate.sh. So their ports are fixed, and still free."""

import os
import shutil

import pytest

pytest.register_assert_rewrite("harness", "servers")

from servers import SHIPPED  # noqa: E402


def pytest_sessionstart():
    if "CORDON_TESTS_ISOLATED" not in os.environ:
        pytest.exit("these tests start schedulers; run them with `make test-fleet`", 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The user's copy of images/fleet, in which the manual's commands are run."""
    return shutil.copytree(SHIPPED, tmp_path_factory.mktemp("user") / "fleet")
