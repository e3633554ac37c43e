"""A policy's `setup` commands run once, and later sandboxes start with their output in place."""

import contextlib
import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest
from harness import TINY, Result, read_until
from mock_servers import ALIAS, files, serve

POLICY = """\
setup:
  run:
    - mkdir node_modules; wget -qO node_modules/left-pad http://{host}/package
    - |
      cat /proc/sys/kernel/random/uuid > ~/stamp
      env > node_modules/environment
      echo made > src/generated
      seq 600 | sed s,^,src/, | xargs touch
      echo made > src/inner/generated
      rm -r renewed; mkdir renewed
      echo set-up >> src/rewritten
      echo stale > .git/index
      echo installed
  allow: ["{host}"]
  files: [dependencies.lock]
environment:
  set: {{STAGE: test}}
  pass: [PASSED]
secrets:
  - {{variable: API_KEY, host: api.test}}
"""
VARIABLES = {"API_KEY": "dummy", "PASSED": "from the host"}
STAMP = "cat /proc/sys/kernel/random/uuid > ~/stamp"


def trusted(cordon, directory, policy):
    (directory / "cordon.yaml").write_text(policy)
    cordon = cordon.variant(directory=directory, environment=cordon.environment | VARIABLES)
    cordon("trust")
    return cordon


def run(cordon, script, *flags, **options):
    return cordon("run", *TINY, *flags, "--", "sh", "-ec", script, **options)


@pytest.fixture(scope="module")
def project(module_cordon, tmp_path_factory):
    """Has been set up, by the first of two runs that began together."""
    directory, site = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("site")
    (site / "package").write_text("padding\n")
    (directory / "src/inner").mkdir(parents=True)
    (directory / "renewed/inner").mkdir(parents=True)
    (directory / "renewed/inner/file").write_text("host\n")
    (directory / "src/main").write_text("first\n")
    (directory / "src/rewritten").write_text("host\n")
    (directory / "dependencies.lock").write_text("left-pad 1\n")
    subprocess.run(["git", "init", "-q", directory], check=True)
    # Or one command might have to wait for three boots: the emulated host's and two templates'.
    run(module_cordon, "true")
    with serve(files(site)) as server, contextlib.ExitStack() as stack:
        host = f"{ALIAS}:{server.port}"
        cordon = trusted(module_cordon, directory, POLICY.format(host=host))
        command = ("run", *TINY, "-e", "FLAG=1", "--", "sh", "-c", "cat ~/stamp")
        runs = [stack.enter_context(cordon.start(*command)) for _ in range(2)]
        first_runs = [Result.of(process) for process in runs]
        yield SimpleNamespace(cordon=cordon, directory=directory, host=host, first_runs=first_runs)


def test_concurrent_first_runs_share_one_setup(project):
    one, other = project.first_runs
    assert (one.status, other.status) == (0, 0), project.first_runs
    assert one.out == other.out and len(one.out.splitlines()) == 1
    assert (one.err + other.err).count("| installed") == 1


def test_later_run_has_the_output_and_todays_files_and_no_changes(project):
    (project.directory / "src/main").write_text("second\n")
    script = "cat ~/stamp node_modules/left-pad src/generated src/main; test ! -e .git/index"
    result = run(project.cordon, script, "--no-network")
    assert result.out == project.first_runs[0].out + "padding\nmade\nsecond\n"
    assert result.err == ""
    assert not (project.directory / "node_modules").exists()


def test_setup_and_sandbox_do_not_share_grants_or_changes(project, cordon):
    sandbox = project.cordon.create(*TINY)
    seen = sandbox.shell("cat node_modules/environment")
    assert "STAGE=test" in seen
    assert not any(name in seen for name in ("API_KEY", "PASSED", "FLAG"))
    assert sandbox.exec("wget", "-q", f"http://{project.host}/package", status=None).status != 0
    sandbox.shell("echo new > src/added; rm node_modules/environment")
    assert "src/added" in cordon("diff", sandbox).out
    assert "node_modules" not in cordon("diff", sandbox).out
    cordon("discard", sandbox)
    sandbox.shell("test -e node_modules/environment; test ! -e src/added")


@pytest.mark.parametrize("mode", ["copy", "ro"])
def test_other_modes_use_the_same_setup(project, mode):
    result = run(project.cordon, "cat node_modules/left-pad dependencies.lock", "--mode", mode)
    assert (result.out, result.err) == ("padding\nleft-pad 1\n", "")


def test_live_workspace_under_the_output_shows_a_file_that_was_missing(project):
    sandbox = project.cordon.create(*TINY, "--mode", "ro")
    sandbox.shell("test ! -e src/late")
    with replaced(project.directory / "src/late", "here\n"):
        assert sandbox.shell("cat src/late") == "here\n"


def test_no_setup_goes_without(project):
    run(project.cordon, "test ! -e node_modules; test ! -e ~/stamp", "--no-setup")


@contextlib.contextmanager
def replaced(path, text):
    before = path.read_text() if path.exists() else None
    path.write_text(text)
    try:
        yield
    finally:
        path.unlink() if before is None else path.write_text(before)


def test_what_puts_a_setup_out_of_date(project):
    def is_out_of_date(*flags):
        """Without its network it cannot run again, and says so before anything starts."""
        refusal = project.cordon.refusal("run", *TINY, "--no-network", *flags, "--", "true")
        return "the set-up has yet to run" in refusal

    with replaced(project.directory / "dependencies.lock", "left-pad 2\n"):
        assert is_out_of_date()
    # The second is behind more paths than the guest sends at once.
    for name in ("src/generated", "src/inner/generated"):
        with replaced(project.directory / name, "now the host's\n"):
            assert is_out_of_date()
    for name, touched in (("inner/file", "inner/file"), ("added", ".")):
        before = (project.directory / "renewed" / touched).stat()
        with replaced(project.directory / "renewed" / name, "the host's edit\n"):
            assert is_out_of_date()
        os.utime(project.directory / "renewed" / touched, ns=(0, before.st_mtime_ns))
    assert is_out_of_date("--deny-path", "src")
    assert is_out_of_date("--image", "base")
    assert is_out_of_date("--user", "root")
    assert is_out_of_date("--mode", "rw")
    assert run(project.cordon, "true", "--no-network").err == ""


def test_failed_setup_explains_itself_and_leaves_nothing(cordon, workspace):
    with serve(files(workspace)) as server:
        policy = f"setup:\n  - 'true'\n  - wget -q http://{ALIAS}:{server.port}/\n  - echo third\n"
        before = sorted(cordon.home.glob("setups/*"))
        result = run(trusted(cordon, workspace, policy), "echo ran", status=125)
    assert result.out == "" and "third" not in result.err
    assert "cordon.yaml:3 failed: it ended with status 1" in result.err
    assert "add it to setup.allow" in result.err
    assert sorted(cordon.home.glob("setups/*")) == before


def test_untrusted_setup_is_withheld(cordon, workspace):
    (workspace / "cordon.yaml").write_text("setup: [make, make]\n")
    report = cordon.json("policy", cwd=workspace)
    assert [(rule["key"], rule["value"]) for rule in report["withheld"]] == [
        ("setup.run", "make")
    ] * 2
    assert not any(rule["key"] == "setup.run" for rule in report["rules"])


def test_missing_lock_file_is_an_error(cordon, workspace):
    cordon = trusted(cordon, workspace, "setup: {run: make, files: [yarn.lok]}\n")
    assert "matches 'yarn.lok'" in cordon.refusal("run", *TINY, "--", "true")


def test_huge_lock_file_is_refused_unread(cordon, workspace):
    with open(workspace / "package.json", "wb") as sparse:
        sparse.truncate(300 << 20)
    cordon = trusted(cordon, workspace, "setup: make\n")
    assert "larger than 256M" in cordon.refusal("run", *TINY, "--", "true")


def test_setups_secrets_stay_out_of_the_sandbox(cordon, workspace, tmp_path):
    def refusal(source, rest, *flags):
        setup = f"setup: {{run: make, secrets: {{variable: API_KEY, host: api.test, {source}}}}}\n"
        return trusted(cordon, workspace, setup + rest).refusal("run", *TINY, *flags, "--", "true")

    (tmp_path / "keys").mkdir()
    (tmp_path / "keys/key").write_text("dummy")
    assert "would show the guest" in refusal("env: API_KEY", "environment: {pass: API_KEY}")
    mount = f"--mount={tmp_path}/keys:/keys"
    assert "which the sandbox sees" in refusal(f"file: {tmp_path}/keys/key", "", mount)


def test_setup_whose_lock_file_changed_meanwhile_is_not_kept(cordon, workspace, tmp_path):
    signals = tmp_path / "signals"
    signals.mkdir()
    (tmp_path / "spare").mkdir()
    policy = (
        "mounts: [{host: ../signals, guest: /signals}, {host: ../spare, guest: /spare, mode: rw}]\n"
        "setup: test ! -e /spare; echo waiting; until test -e /signals/go; do sleep 0.1; done\n"
    )
    # This flag tightens the file's mount, so the set-up must not get that.
    command = ("run", *TINY, f"--mount={tmp_path}/spare:/spare:ro", "--", "true")
    with trusted(cordon, workspace, policy).start(*command) as process:
        read_until(process.stderr, b"| waiting\n")
        (workspace / "yarn.lock").touch()
        (signals / "go").touch()
        result = Result.of(process)
    assert result.status == 125 and "changed during the set-up" in result.err


def test_edit_of_a_file_that_the_setup_rewrote_is_no_conflict(project, cordon):
    sandbox = project.cordon.create(*TINY)
    sandbox.shell("echo sandbox >> src/rewritten")
    cordon("apply", sandbox)
    assert (project.directory / "src/rewritten").read_text() == "host\nset-up\nsandbox\n"


def test_gc_removes_the_setup_of_a_project_that_has_gone(project):
    def count():
        return len(list(project.cordon.home.glob("setups/*")))

    before = count()
    project.cordon("gc")
    assert count() == before
    shutil.rmtree(project.directory)
    project.cordon("gc", cwd=project.cordon.home.parent)
    assert count() == before - 1


@pytest.mark.soak
def test_changed_lock_file_runs_it_again_and_going_back_does_not(cordon, workspace):
    cordon = trusted(cordon, workspace, f"setup: {STAMP}\n")
    stamps = []
    for version in ("1", "2", "1"):
        (workspace / "package-lock.json").write_text(version)
        stamps.append(run(cordon, "cat ~/stamp").out)
    assert stamps[0] == stamps[2] != stamps[1]
    assert run(cordon, "cat ~/stamp", "--cold", "--memory", "192M").out == stamps[0]


@pytest.mark.soak
def test_rw_setup_writes_through_and_runs_again_if_its_output_goes(cordon, workspace):
    cordon = trusted(cordon, workspace, f"setup: ['mkdir vendor', 'date > go.sum', '{STAMP}']\n")
    first, second = (run(cordon, "cat ~/stamp", "--mode", "rw").out for _ in range(2))
    assert first == second
    (workspace / "vendor").rmdir()
    assert run(cordon, "cat ~/stamp", "--mode", "rw").out != first
    assert (workspace / "vendor").is_dir()


@pytest.mark.soak
def test_output_replaces_the_hosts_and_stays_out_of_a_kept_branch(cordon, workspace):
    (workspace / "venv").mkdir()
    (workspace / "venv/hosts").touch()
    cordon = trusted(cordon, workspace, "setup: rm -r venv; mkdir venv; touch venv/guests\n")
    assert run(cordon, "ls venv; echo new > added", "--name", "kept").out == "guests\n"
    cordon("apply", "kept")
    assert sorted(path.name for path in workspace.rglob("*")) == [
        "added",
        "cordon.yaml",
        "hosts",
        "venv",
    ]


@pytest.mark.soak
def test_edit_behind_thousands_of_covered_paths_is_not_hidden(cordon, workspace):
    (workspace / "src/inner").mkdir(parents=True)
    (workspace / "src/inner/file").write_text("first\n")
    policy = "setup: cd src; seq 5000 | xargs touch; echo set-up >> inner/file\n"
    cordon = trusted(cordon, workspace, policy)
    assert run(cordon, "cat src/inner/file").out == "first\nset-up\n"
    (workspace / "src/inner/file").write_text("second\n")
    assert run(cordon, "cat src/inner/file").out == "second\nset-up\n"
