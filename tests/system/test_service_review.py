"""Reviewing, syncing and following a branch through the service."""

import contextlib
import subprocess
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import TINY, wait_until
from service_harness import Service, addition, read_message

LINES = [f"{number}\n" for number in range(1, 41)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="module")
def module_service(module_cordon, root):
    module_cordon("run", *TINY, "--no-workspace", "--", "true")
    pools = "pools: {base: {image: tiny, memory: 128M, minimum: 0}}"
    with Service(module_cordon, f"workspace_roots: [{root}]\n{pools}\n") as running:
        running.wait_until_ready()
        yield running


@pytest.fixture
def service(module_service, cordon):
    module_service.key, module_service.key_id = module_service.add_key()
    return module_service


@pytest.fixture
def project(root, request):
    project = root / request.node.name
    project.mkdir()
    for name in ("a", "b"):
        (project / name).write_text("".join(LINES))
    return project


def edited(**changes):
    return "".join(f"{changes.get('_' + line.strip(), line.strip())}\n" for line in LINES)


class Branch:
    """Its client names the project by a link, so no reply may hold the true path."""

    def __init__(self, service, project):
        link = project.with_name(f"link{len(list(project.parent.iterdir()))}")
        link.symlink_to(project)
        self.service, self.secrets = service, (str(project), str(service.cordon.home))
        self.box = service.create(metadata={"cordon.workspace": str(link)})

    def ask(self, method, path, body=None, status=200, query=""):
        reply = addition(self.service, method, path, body, status, query, self.box)
        assert not any(secret in str(reply) for secret in self.secrets), reply
        return reply if status == 200 else reply["message"]

    def diff(self, status=200, **query):
        return self.ask("GET", "/diff", None, status, urllib.parse.urlencode(query, doseq=True))

    def apply(self, status=200, **body):
        return self.ask("POST", "/apply", body, status)

    def sync(self, status=200, **body):
        return self.ask("POST", "/sync", body, status)

    def shell(self, script):
        return self.service.shell(self.box, f"cd /workspace; {script}")

    def file(self, name, data=None):
        return self.service.request(
            "GET" if data is None else "POST",
            f"/files?path=/workspace/{name}",
            body=data,
            headers=self.service.envd_headers(self.box),
            status=200,
        ).data.decode()


def paths(result):
    return [change["path"] for change in result["changes"]]


def test_paths_and_hunks(service, project):
    branch = Branch(service, project)
    branch.shell("sed -i '1s/.*/x/; 20s/.*/y/; 40s/.*/z/' a b; echo new >c")
    assert "ask for one first" in branch.apply(409, hunks={"a": [0]})
    assert paths(branch.diff(path=["a", "c"])) == ["a", "c"]
    for path in ("../a", "/etc/passwd"):
        assert "is not a path in <workspace>" in branch.diff(400, path=path)
    for hunks in ({}, [], {"a": 0}, {"a": [-1]}, {"a": ["0"]}, {"a": [3]}, {"./a": [0]}):
        branch.apply(400, hunks=hunks)
    branch.apply(400, force=True, conflict_markers=True)
    branch.shell("echo later >>c")
    assert "since its last diff (c)" in branch.apply(409, hunks={"c": [0]})
    assert (project / "a").read_text() == edited() and not (project / "c").exists()

    assert paths(branch.apply(hunks={"a": [0, 2]})) == ["a"]
    assert (project / "a").read_text() == edited(_1="x", _40="z")
    assert branch.diff(path=["a", "c"])["changes"][0]["patch"].count("\n@@") == 1
    rest = branch.apply()
    assert (paths(rest), rest["unshown"]) == (["a", "c"], 1)
    assert (project / "b").read_text() == edited()
    policy = branch.ask("GET", "/policy")
    assert (policy["workspace"], policy["hidden"][0]) == (None, "<state>")


def test_conflicts_are_synced_or_marked(service, project):
    branch = Branch(service, project)
    branch.shell("sed -i '1s/.*/guest/' a b")
    (project / "a").write_text(edited(_1="host"))
    (project / "b").write_text(edited(_40="host"))
    assert "conflict with changes on the host: a;" in branch.apply(409)
    synced = branch.sync()["changes"]
    assert [(change["path"], change["markers"]) for change in synced] == [("a", True), ("b", False)]
    assert "not resolved in: a;" in branch.apply(409)
    branch.file("a", edited(_1="both").encode())
    assert paths(branch.apply()) == ["a", "b"]
    assert (project / "b").read_text() == edited(_1="guest", _40="host")

    branch.shell("sed -i '9s/.*/guest/' a")
    (project / "a").write_text(edited(_1="both", _9="host"))
    assert branch.apply(conflict_markers=True)["changes"][0]["conflict"]
    assert "<<<<<<< host\nhost\n=======\nguest\n>>>>>>> sandbox\n" in (project / "a").read_text()
    service.act(branch.box, "pause", 204)
    assert "is paused" in branch.sync(409)


def test_a_moved_project(service, project, tmp_path):
    branch = Branch(service, project)
    branch.shell("echo guest >>a")
    moved = project.rename(project.with_name("moved"))
    assert paths(branch.diff()) == ["a"]
    assert branch.shell("tail -n1 b") == "40\n"
    for refusal in (branch.apply(409), branch.sync(409)):
        assert "no longer where it was" in refusal
    project.symlink_to(tmp_path)
    branch.apply(409)
    for ask in (branch.diff, branch.apply, branch.sync):
        assert "workspace_roots" in ask(403, workspace=str(tmp_path))

    (moved / "b").write_text("host\n")
    assert paths(branch.sync(workspace=str(moved))) == ["b"]
    assert paths(branch.apply()) == ["a"]
    assert (moved / "a").read_text().endswith("40\nguest\n")


def git(directory, *arguments):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.com")
    return subprocess.check_output(["git", "-C", directory, *identity, *arguments], text=True)


def test_commits(service, project, tmp_path):
    for command in (("init", "-qb", "main"), ("add", "."), ("commit", "-qm", "first")):
        git(project, *command)
    branch = Branch(service, project)
    # The image has no git, so the commit is made here and put there.
    clone = tmp_path / "clone"
    git(project, "clone", "-q", "--shared", ".", clone)
    (clone / "a").write_text("committed\n")
    git(clone, "commit", "-qam", "second")
    for path in (*clone.glob(".git/objects/??/*"), clone / ".git/refs/heads/main"):
        branch.file(path.relative_to(clone), path.read_bytes())

    assert branch.diff()["commits"]
    branch.apply(400, git_branch="t", paths=["a"])
    assert "name of a git branch" in branch.apply(400, git_branch="-t")
    assert "checked out" in branch.apply(409, git_branch="main")
    assert branch.apply(git_branch="t")["commits"] == 1
    assert git(project, "rev-parse", "t") == git(clone, "rev-parse", "HEAD")


def test_commands_and_files_follow_the_host(service, project):
    branch = Branch(service, project)
    readers = [lambda: branch.shell("cat a"), lambda: branch.file("a")]
    for number, read in enumerate(readers):
        (project / "a").write_text(f"alone {number}\n")
        assert read() == f"alone {number}\n"

    # Whichever comes first must bring the change in, and none may wait for another for ever.
    with ThreadPoolExecutor(10) as pool:
        for number in range(4):
            (project / "a").write_text(f"together {number}\n")
            others = [pool.submit(ask) for ask in (branch.diff, branch.sync)[: number % 3]]
            seen = list(pool.map(lambda read: read(), readers * 3))
            assert seen == [f"together {number}\n"] * 6
            assert all(paths(other.result()) in ([], ["a"]) for other in others)

    with contextlib.closing(service.connection()) as connection:
        script = "until test -e /workspace/done; do sleep 0.1; done"
        connection.request(**service.start_request(branch.box, script))
        response = connection.getresponse()
        assert "start" in read_message(response)["event"]
        (project / "a").write_text("meanwhile\n")
        assert [read() for read in readers] == ["together 3\n"] * 2
        branch.file("done", b"")
        response.read()
    wait_until(lambda: branch.file("a") == "meanwhile\n")


def test_only_the_packs_that_a_key_keeps_alive_count(service, project):
    def storage():
        return addition(service, "GET", "/usage")["storage"]

    size = 32 << 20
    (project / "large").write_bytes(b"x" * size)
    branch = Branch(service, project)
    before = storage()
    assert before < size
    (project / "large").unlink()
    branch.sync()
    assert size <= storage() < 2 * size
