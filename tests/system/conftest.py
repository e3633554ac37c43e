"""Each pytest worker has one state directory, and so shares its templates and emulated host."""

import signal

import pytest

pytest.register_assert_rewrite("harness", "fuse_harness", "manual", "manual_reader")
pytest.register_assert_rewrite("fault_branches", "fault_undo", "soak_ledger", "soak_work")

from harness import PLATFORM, Cordon  # noqa: E402

# Each architecture has a folder. On x86-64, `make test-arm64` runs the other one.
collect_ignore = ["x86_64" if PLATFORM == "arm64" else "arm64"]


def pytest_sessionstart():
    # A background job or nohup ignores these. Children would inherit that, but not a handler.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def session_cordon(tmp_path_factory):
    cordon = Cordon(tmp_path_factory.mktemp("cordon"))
    # It is stopped below. Until then, a test that boots nothing must not let it go cold.
    cordon.environment["CORDON_EMULATOR_IDLE"] = "900"
    yield cordon
    cordon("emulate", "--stop", "--force")


@pytest.fixture(scope="module")
def module_cordon(session_cordon):
    """For fixtures whose sandboxes serve a whole file."""
    with session_cordon.tidying():
        yield session_cordon


@pytest.fixture
def cordon(module_cordon):
    """The sandboxes and snapshots that a test makes are removed after it."""
    with module_cordon.tidying():
        yield module_cordon


@pytest.fixture
def workspace(tmp_path):
    directory = tmp_path / "workspace"
    directory.mkdir()
    return directory


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
