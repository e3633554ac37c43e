"""Types the manual's examples, on real guests. `reader` has the blocks that name the test."""

import contextlib
import json
import re
import subprocess
import urllib.request

import manual
import oci_images
import pytest
from harness import BINARY, PATIENCE, Cordon, Sandbox
from manual_reader import BLOCK_PATIENCE, Reader, free_port, internet
from mock_packages import publish_debian_package, publish_npm_package, publish_wheel, write
from workbench import imported_workbench

pytestmark = pytest.mark.timeout(2 * BLOCK_PATIENCE)
soak = pytest.mark.soak

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
WEB_SERVER = "mkdir /tmp/www; echo served >/tmp/www/index.html; httpd -p {port} -h /tmp/www"


@pytest.fixture
def reader(request, tmp_path):
    """With the fixture `own_state`, the state directory is new. Otherwise it is the session's."""
    cordon = request.getfixturevalue(
        "own_state" if "own_state" in request.fixturenames else "cordon"
    )
    images = oci_images.images(cordon).keys()
    with internet(tmp_path) as network:
        reader = Reader(cordon, tmp_path, manual.tied_to(__file__, request.node.name), network)
        yield reader
    if pulled := oci_images.images(cordon).keys() - images:
        cordon("image", "rm", *pulled)
    assert not reader.unread, f"{reader.unread[0]} was not run"


@pytest.fixture
def own_state(tmp_path):
    cordon = Cordon(tmp_path)
    with cordon.tidying():
        yield cordon
    cordon("emulate", "--stop", "--force")


@pytest.fixture
def node_image(reader, tmp_path):
    """node:22 is Debian's Node.js with npm. The project needs one package of the registry."""
    site = reader.network.site
    publish_npm_package(site, "https://registry.npmjs.org", "page", "module.exports = 'served'")
    (site / "page").symlink_to("npm/page")
    scripts = {"test": "node -p \"require('page')\"", "dev": "node server.js"}
    manifest = {"dependencies": {"page": "1.0.0"}, "scripts": scripts}
    entry = json.loads((site / "page").read_text())["versions"]["1.0.0"]["dist"]
    locked = {"version": "1.0.0", "resolved": entry["tarball"], "integrity": entry["integrity"]}
    packages = {"": {"dependencies": manifest["dependencies"]}, "node_modules/page": locked}
    write(reader.project / "package.json", json.dumps(manifest))
    lock = {"lockfileVersion": 3, "requires": True, "packages": packages}
    write(reader.project / "package-lock.json", json.dumps(lock))
    with imported_workbench(reader.cordon, "node:22", tmp_path) as name:
        yield name


def publish_on_pypi(reader, name):
    source = f"def main(): print('{name} ran')"
    publish_wheel(reader.network.site, "https://files.pythonhosted.org", name, source)


def stand_in_image(scratch, **scripts):
    """BusyBox, and a script for each program of the real image that an example runs."""
    tiny = BINARY.parent / "lib/cordon/images/tiny.erofs"
    if not (scratch / "tiny").exists():
        subprocess.run(["fsck.erofs", f"--extract={scratch}/tiny", tiny], check=True)
    files = {"sh": (scratch / "tiny/bin/busybox").read_bytes()}
    files |= {name: f"#!/bin/sh\n{script}\n".encode() for name, script in scripts.items()}
    members = (oci_images.file(f"bin/{name}", data, mode=0o755) for name, data in files.items())
    return oci_images.Image(oci_images.tar(*members), Cmd=[f"/bin/{name}" for name in scripts][:1])


def publish_image(reader, repository, tag, image):
    folder = reader.network.site / "v2" / repository
    for digest, data in image.blobs.items():
        write(folder / "blobs" / digest, data)
    for reference in (tag, image.top["digest"]):
        write(folder / "manifests" / reference, image.blobs[image.top["digest"]])


def page_at(port):
    with contextlib.suppress(OSError):
        return DIRECT.open(f"http://127.0.0.1:{port}", timeout=PATIENCE).read().decode().strip()
    return None


def test_getting_started(reader):
    write(reader.network.site / "index.html", "<title>Example Domain</title>\n")
    reader.run(len(reader.unread), failing=["cat diary", "curl -s -I"], directory=reader.home)
    assert reader.network.seen == ["example.com/"]
    assert not reader.cordon.sandboxes()


@soak
def test_readme(reader, tmp_path):
    publish_on_pypi(reader, "pytest")
    publish_image(reader, "library/python", "3.12", stand_in_image(tmp_path, python="echo 3.12"))
    (tmp_path / "build").symlink_to(BINARY.parent)
    anywhere = {"cordon serve": "cordon serve --listen 127.0.0.1:0"}
    with reader.start(replace=anywhere, directory=tmp_path) as shell:
        shell.wait_until(lambda: "E2B_SANDBOX_URL=" in shell.output)
    assert {"tests pass", "+fixed", "3.12"} <= set(shell.output.splitlines())
    assert (reader.project / "NOTES").read_text() == "fixed\n"
    assert not reader.cordon.sandboxes()


@soak
def test_running(reader):
    reader.prefer_tiny()
    assert {"Makefile", "A project."} <= set(reader.run().splitlines())
    assert not reader.cordon.sandboxes()


def test_command_line(reader):
    reader.prefer_tiny()
    write(reader.project / "data/input", "in\n")
    box = reader.cordon.create("--name", "box")
    script = f"mkdir out; echo out >out/report.txt; {WEB_SERVER.format(port=3000)}"
    box.shell(script, "--result", "../result.json")
    result = json.loads((reader.home / "result.json").read_text())
    assert json.loads(reader.take()).keys() == result.keys()

    port = free_port()
    with reader.start(replace={"8080": port}) as shell:
        assert shell.wait_until(lambda: page_at(port)) == "served"
    assert (reader.project / "report.txt").read_text() == "out\n"
    assert box.shell("cat /tmp/data/input") == "in\n"


def test_mcp_configuration(reader):
    server = json.loads(reader.take())["mcpServers"]["cordon"]
    assert server["command"] == "cordon"
    request = b'{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}\n'
    assert "pypi.org" in reader.cordon(*server["args"], input=request).out


@soak
def test_workspaces(reader):
    assert "tests pass" in reader.run()
    assert (reader.project / "src/main.c").read_text() == "broken\nfixed\n"
    reader.run()


@soak
def test_review(reader):
    def git(*arguments):
        return reader.cordon.variant(command=["git"])(*arguments).out

    write(reader.home / ".gitconfig", "[user]\nname = A Reader\nemail = reader@example.com\n")
    for arguments in (["init"], ["add", "src", "README.md"], ["commit", "-m", "Begin"]):
        git(*arguments)
    box = reader.cordon.create("--name", "box")
    box.fork("--name", "other")
    box.shell("echo new | tee README.md src/main.c >rest; git commit -qam Mend")
    assert "+new" in reader.run()
    files = [(reader.project / name).read_text() for name in ("README.md", "src/main.c", "rest")]
    assert files == ["new\n"] * 3
    assert git("log", "--format=%s", "agent") == "Mend\nBegin\n"


@soak
def test_undo(reader):
    reader.prefer_tiny()
    box = reader.cordon.create("--name", "box")
    box.shell("echo new >README.md")
    before = (reader.project / "README.md").read_text()
    reader.run()
    assert (reader.project / "README.md").read_text() == before
    assert box.shell("cat README.md") == "new\n"


@soak
def test_history(reader):
    reader.prefer_tiny()
    reader.run()
    assert reader.cordon("exec", "box", "--", "cat", "notes").out == "first\n"


@soak
def test_snapshots(reader):
    reader.prefer_tiny()
    reader.run()
    assert [box["state"] for box in reader.cordon.sandboxes().values()] == ["running"] * 5
    assert reader.cordon("snapshot", "import", "ready.cordon", "again").out == "again\n"


@soak
def test_trying(reader):
    reader.prefer_tiny()
    reader.run()
    assert (reader.project / "NOTES").read_text() == "1\n2\n"


@soak
def test_fork_that_tightens(reader):
    reader.prefer_tiny()
    write(reader.project / "private/key", "secret\n")
    reader.cordon.create("--name", "agent", "--mode", "rw", "--allow", "pypi")
    fork = Sandbox(reader.cordon, reader.run().split()[-1])
    fork.shell("if cat private/key || touch new; then exit 1; fi")
    assert "pypi.org" not in reader.cordon("policy", fork).out


@soak
def test_path_rules(reader):
    subprocess.run(["git", "init", "-q", reader.project], check=True, capture_output=True)
    assert "tests pass" in reader.run()
    reader.run(failing=["git config"])


@soak
def test_hidden_credentials(reader):
    reader.prefer_tiny()
    reader.run(len(reader.unread))


@soak
def test_verify(reader):
    reader.prefer_tiny()
    reader.run()


@soak
def test_network(reader):
    publish_on_pypi(reader, "requests")
    reader.run()
    assert "files.pythonhosted.org/requests-1-py3-none-any.whl" in reader.network.seen
    assert "*.example.org" in reader.cordon("policy", "box").out
    reader.run(failing=["curl"])


@soak
def test_credentials(reader):
    write(reader.network.site / "v1/models", "the models\n")
    assert "the models" in reader.run(replace={"API_KEY=...": "API_KEY=dummy-value"})
    assert reader.network.keys == ["Bearer dummy-value"]


@soak
def test_images(reader, tmp_path):
    image = stand_in_image(tmp_path, pytest="echo pytest ran")
    publish_image(reader, "library/python", "3.12", image)
    publish_image(reader, "owner/tool", "latest", image)
    write(tmp_path / "saved.tar", oci_images.tar(*oci_images.layout(dev=image)))
    reader.install("docker", f'[ "$*" = "save app:dev" ]; cat {tmp_path}/saved.tar')
    output = reader.run(replace={"sha256:DIGEST": image.top["digest"]})
    assert "Python 3." in output and "pytest ran" in output
    for name in ("python:3.12", "ghcr.io/owner/tool@", "app:dev"):
        assert re.search(f"^{name}.* {image.config['digest'][7:15]}", output, re.MULTILINE), output


@soak
def test_python_and_debian_packages(reader, tmp_path):
    publish_on_pypi(reader, "pytest")
    publish_debian_package(reader.network.site, "jq", "true", after_install="echo jq installed")
    # The mock cannot sign as Debian does.
    write(tmp_path / "apt/sources.list", "deb [trusted=yes] http://deb.debian.org/debian ./\n")
    reader.prefer(mounts=[{"host": str(tmp_path / "apt"), "guest": "/etc/apt"}])
    output = reader.run()
    assert "pytest ran" in output and "jq installed" in output


@soak
def test_dev_server(reader, node_image):
    server = "require('http').createServer((_, r) => r.end(require('page'))).listen(5173)"
    write(reader.project / "server.js", server)
    port = free_port()
    with reader.start(replace={"5173:": f"{port}:"}) as shell:
        assert shell.wait_until(lambda: page_at(port)) == "served"


@soak
def test_containers(reader, tmp_path):
    script = "echo served >/index.html; exec httpd -f -h /"
    publish_image(reader, "web", "latest", stand_in_image(tmp_path, web=script))
    port = free_port()
    with (
        imported_workbench(reader.cordon, "podman-box", tmp_path),
        reader.start(replace={"box 8080:": f"box {port}:"}) as shell,
    ):
        assert shell.wait_until(lambda: page_at(port)) == "served"


@soak
def test_set_up(reader, node_image):
    write(reader.project / "cordon.yaml", reader.take())
    output = reader.run()
    assert output.splitlines().count("served") == 2 and output.count("set-up: npm ci") == 1
    assert not (reader.project / "node_modules").exists()


@soak
def test_service(own_state, reader):
    reader.prefer_tiny()
    # That of e2b.md, which needs the service.
    reader.unread.append(reader.unread.pop(0))
    port = free_port()
    listening = {"cordon serve": f"cordon serve --listen 127.0.0.1:{port}", "7700": port}
    with reader.start(replace=listening) as service:
        service.wait_until(lambda: "E2B_SANDBOX_URL=" in service.output)
        variables = reader.cordon.environment
        variables |= dict(line.split("=") for line in service.output.split())
        assert "Linux" in reader.run()
        assert not reader.cordon.sandboxes()

        headers = {"X-API-Key": variables["E2B_API_KEY"]}
        url, body = f"{variables['E2B_API_URL']}/sandboxes", b'{"templateID": "base"}'
        created = DIRECT.open(urllib.request.Request(url, body, headers), timeout=PATIENCE)
        variables["ID"] = json.load(created)["sandboxID"]
        Sandbox(reader.cordon, variables["ID"]).shell(WEB_SERVER.format(port=8000))
        assert "served" in reader.run()


def test_keys(reader):
    output = reader.run()
    assert re.search(r"^e2b_\w+$", output, re.MULTILINE) and " ci " in output.replace("\n", " ")
    assert "ci" not in [key["name"] for key in reader.cordon.json("key", "ls")]


def test_settings_for_the_unit(reader):
    assert reader.run().startswith("e2b_")
    reader.cordon("key", "rm", "app")
    settings = (reader.home / ".config/cordon/serve.env").read_text()
    refusal = reader.cordon.refusal("serve", *settings.removeprefix("OPTIONS=").split())
    assert f"{reader.home}/pools.yaml" in refusal


def test_fuse_mount(reader):
    (reader.project / "build").symlink_to(BINARY.parent)
    assert "Makefile" in reader.run().split()


@soak
def test_emulation(own_state, reader):
    reader.prefer_tiny()
    output = reader.run()
    assert "\nLinux " in output and re.search(r"^crw.* /dev/kvm$", output, re.MULTILINE)
