"""A test file asks for other hosts than those of described.py with a `description` fixture."""

import pytest

pytest.register_assert_rewrite("harness", "host", "intruder", "test_jail")

from described import HOSTS  # noqa: E402
from harness import PLATFORM  # noqa: E402
from host import TOOLS, HostCordon, boot  # noqa: E402

OOPS = "Oops|BUG:|WARNING: CPU|cut here"


def pytest_configure():
    if PLATFORM != "amd64":
        raise pytest.UsageError("the test hosts are x86-64; run them on an x86-64 machine")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests of one host go to one worker, so that it boots once."""
    for item in items:
        chosen = item.callspec.params.get("description") if hasattr(item, "callspec") else None
        item.add_marker(pytest.mark.xdist_group(chosen if chosen in [*HOSTS] else item.path.stem))


@pytest.fixture(scope="module", params=HOSTS)
def description(request):
    return HOSTS[request.param]


@pytest.fixture(scope="module")
def host(description, tmp_path_factory):
    with boot(description, tmp_path_factory.mktemp("host")) as booted:
        yield booted
        if not booted.is_lost:
            messages = booted.run(f"{TOOLS}/busybox dmesg | grep -E -A 40 '{OOPS}' || :").out
            assert not messages, f"the host's kernel complained:\n{messages}"


@pytest.fixture(scope="module")
def module_cordon(host):
    return HostCordon(host)


@pytest.fixture
def cordon(module_cordon):
    with module_cordon.tidying():
        yield module_cordon


@pytest.fixture
def workspace(host, module_cordon):
    """An empty folder on the host."""
    made = host.run_as_user(f"mktemp -d {module_cordon.directory}/workspace.XXXXXX")
    return host.path(made.out.strip())
