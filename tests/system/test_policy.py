"""Policy files, layers, trust and the ceiling; and what a real guest then gets."""

import json
import os
import re

import jsonschema
import pytest
import yaml
from harness import BINARY, TINY, Cordon, Sandbox
from manual import DOCS, example

SCHEMA = json.loads((DOCS / "policy.schema.json").read_text())
SAMPLE = "# café\nresources:\n  memory: 1G\nnetwork:\n  allow:\n    - example.com:443\n"
# Gives the command an /etc of its own, in which $0 is the organisation's directory.
PRIVATE_ETC = 'mount -t tmpfs none /etc && cp -r "$0" /etc/cordon && exec "$@"'


@pytest.fixture
def dry(tmp_path, workspace):
    """For commands that start no guest, and so need no emulated host. They run in the workspace."""
    (tmp_path / "dry").mkdir()
    cordon = Cordon(tmp_path / "dry").variant(directory=workspace)
    cordon.environment |= {"CORDON_ACCEL": "kvm", "XDG_CONFIG_HOME": str(tmp_path / "config")}
    return cordon


@pytest.fixture
def user_file(tmp_path):
    (tmp_path / "config/cordon").mkdir(parents=True)
    return tmp_path / "config/cordon/policy.yaml"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "rules.yaml"


def under_ceiling(cordon, tmp_path, text):
    directory = tmp_path / "organisation"
    directory.mkdir(exist_ok=True)
    (directory / "policy.yaml").write_text(text)
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", PRIVATE_ETC, directory]
    return cordon.variant(command=[*prefix, BINARY])


def values(report, key):
    """The stated rules with that key, each with its layer."""
    rules = [rule for rule in report["rules"] if rule["key"] == key and "share" not in rule]
    return {rule["value"]: rule["layer"] for rule in rules}


def meaning(report):
    return [{key: rule[key] for key in rule if key != "origin"} for rule in report["rules"]]


def schema_keys():
    for name, entry in SCHEMA["properties"].items():
        members = entry.get("properties")
        yield from ([f"{name}.{member}" for member in members] if members else [name])


def test_ceiling_in_the_manual(dry, tmp_path):
    ceiling = example("policy.md", "Ceiling")
    jsonschema.validate(yaml.safe_load(ceiling), SCHEMA)
    bound = under_ceiling(dry, tmp_path, ceiling)
    assert bound.json("policy")["files"]["organisation"]
    assert bound.refusal("create", "--memory", "8G") == example("policy.md", "Beyond the ceiling")


def test_schema_reader_and_manual_have_the_same_keys(dry, tmp_path, file):
    (tmp_path / "data").mkdir()
    file.write_text(example("policy.md", "Every key"))
    jsonschema.validate(yaml.safe_load(file.read_text()), SCHEMA)
    rules = dry.json("policy", "--policy", file)["rules"]
    assert {rule["key"] for rule in rules if rule["layer"] == "file"} == set(schema_keys())
    table = (DOCS.parent / "vmm/host/policy/rules.c").read_text()
    known = set(re.findall(r'\[POLICY_\w+\] = \{"([\w.]+)"', table))
    assert known - {"read_only"} == set(schema_keys())
    assert all(f"| `{key}` |" in (DOCS / "policy.md").read_text() for key in schema_keys())


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("image: base\nnetwork:\n  alow: [a.test]\n", ":3: unknown key 'alow'.*'allow'"),
        ("memory: 1G\n", ":1: unknown key 'memory'.*indented under 'resources'"),
        ("env: {}\n", ":1: .*'environment'"),
        ("read_only: true\n", ":1: unknown key"),
        ("mounts:\n- host: .\n  gest: /x\n", ":3: .*'guest'"),
        ("resources: {memory: lots}\n", ":1: resources.memory: 'lots' is not a size"),
        ("resources: {cpus: 99}\n", ":1: resources.cpus: .*1 to 32"),
        ("resources:\n  disk:\n", ":2: .*missing"),
        ("workspace: rw\n", ":1: .*`mode: ...`"),
        ("jail: {require: [secomp]}\n", ":1: .*'seccomp'"),
        ("emulation: maybe\n", ":1: .*true or false"),
        ("secrets: [{variable: A, host: a.test, env: B, file: c}]\n", ":1: .*one source"),
        ("secrets: [{variable: A, host: a.test, methods: []}]\n", ":1: .*methods"),
        ("- image\n", ":1: keys are expected"),
    ],
)
def test_schema_and_reader_refuse_the_same_mistakes(dry, file, text, complaint):
    file.write_text(text)
    assert re.search(re.escape(str(file)) + complaint, dry.refusal("policy", "--policy", file))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(text), SCHEMA)


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"image: a\nlifetime: 1h\nimage: b\n", ":3: duplicate key 'image'"),
        (b"paths:\n  deny:\n    - *.pem\n", ":3: .*in quotes"),
        (b"image: base\n---\nlifetime: 1h\n", ":3: a second document"),
        (b"paths: {deny: [!x a]}", ":1: .*no tags"),
        (b'paths: {deny: ["a\\0b"]}', ":1: .*NUL"),
        (b"paths: {deny: [../x]}", ":1: .*relative to the shared directory"),
        (b"\npaths: {deny: [caf\xe9]}\n", ":2: .*UTF-8"),
        ("paths:\n  deny: [\u201c.env\u201d]".encode(), ":2: .*curly quote"),
        ("image:\u00a0base\nlifetime: 1h".encode(), ":1: .*non-breaking"),
        (b"paths:\n\tdeny: a", ":2: a tab"),
        (b"paths:\n  deny: .env, id_rsa", ":2: .*several values"),
        (b"a: " + b"[" * 100_000, ":1: .*nested too deeply"),
        (b"a: &a [x]\nb: [" + b"*a," * 100 + b"]", ":2: .*too many aliases"),
        (b"paths: &a {deny: *a}", ":1: .*give one value"),
        (b"#" * 300_000, ": it is larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_files_are_refused_with_their_line(dry, file, data, complaint):
    file.write_bytes(data)
    assert re.search(re.escape(str(file)) + complaint, dry.refusal("policy", "--policy", file))


@pytest.mark.parametrize(
    "data",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("\n", "\r\n").encode("utf-16"),
        SAMPLE.encode("utf-16-le"),
        SAMPLE.encode("utf-16-be"),
        SAMPLE.replace("1G", "1024MiB").replace("example.com", "Example.COM.").encode(),
        f"---\n{SAMPLE.replace('1G', '1 gb')}---\n".encode(),
        json.dumps(yaml.safe_load(SAMPLE)).encode(),
    ],
    ids=range(8),
)
def test_files_as_people_save_them_mean_the_same(dry, file, data):
    file.write_text(SAMPLE)
    clean = dry.json("policy", "--policy", file)
    assert values(clean, "resources.memory") == {"1G": "file"}
    file.write_bytes(data)
    assert meaning(dry.json("policy", "--policy", file)) == meaning(clean)


def test_a_policy_that_cannot_be_read_starts_nothing(dry, workspace, user_file, file):
    assert "No such file" in dry.refusal("run", "--policy", file, "--", "true")
    os.mkfifo(workspace / "cordon.yaml")
    assert "not a regular file" in dry.refusal("run", "--", "true")
    (workspace / "cordon.yaml").unlink()
    file.write_text(SAMPLE)
    (workspace / "cordon.yaml").symlink_to(file)
    assert "symbolic link" in dry.refusal("create")
    user_file.symlink_to("nowhere")
    assert str(user_file) in dry.refusal("create", "--no-workspace")


def test_later_layers_replace_values_and_add_to_lists(dry, workspace, user_file, file):
    user_file.write_text(
        "resources: {cpus: 4, memory: 4G, disk: 4G}\nlifetime: 4h\n"
        "network: {allow: a.test, deny: c.test}"
    )
    (workspace / "cordon.yaml").write_text("resources: {memory: 3G, disk: 3G}\nlifetime: 3h")
    file.write_text("resources: {disk: 2G}\nlifetime: 2h\nnetwork: {allow: b.test}")
    report = dry.json("policy", "--policy", file, "--ttl", "60m", "--allow", "C.test")
    assert values(report, "image") == {"base": "default"}
    assert values(report, "resources.cpus") == {"4": "user"}
    assert values(report, "resources.memory") == {"3G": "project"}
    assert values(report, "resources.disk") == {"2G": "file"}
    assert values(report, "lifetime") == {"1h": "flags"}
    assert values(report, "network.allow") == {
        "a.test": "user",
        "b.test": "file",
        "c.test": "flags",
    }
    assert [rule["value"] for rule in report["rules"] if "overruled_by" in rule] == ["c.test"]
    assert values(dry.json("policy", "--no-network"), "network.allow") == {}
    assert re.search(rf"resources.cpus +4 +virtual machine +user {user_file}:1", dry("policy").out)


def test_project_loosens_only_while_trusted(dry, workspace, tmp_path):
    (workspace / "data").mkdir()
    project = workspace / "cordon.yaml"
    project.write_text(example("policy.md", "Every key"))
    report = dry.json("policy")
    applied = {rule["key"] for rule in report["rules"] if rule["layer"] == "project"}
    withheld = {rule["key"] for rule in report["withheld"]}
    assert applied == {
        *("paths.deny", "paths.protect", "network.deny", "jail.require", "lifetime"),
        *("resources.workspace_writes", "workspace.mode", "emulation", "history"),
    }
    assert withheld == set(schema_keys()) - applied - {"image"}

    def trusted(*flags):
        return values(dry.json("policy", *flags), "resources.cpus") == {"2": "project"}

    shown = dry("trust").out
    assert "gh auth token" in shown and f"{workspace}/data:/data:ro" in shown
    assert trusted()
    elsewhere = tmp_path / "elsewhere"
    (elsewhere / "data").mkdir(parents=True)
    (elsewhere / "cordon.yaml").write_bytes(project.read_bytes())
    assert not trusted("--workspace", elsewhere)
    project.write_text(project.read_text() + "# changed\n")
    assert not trusted()
    dry("trust")
    (workspace / "data").rmdir()
    (workspace / "data").symlink_to(elsewhere)
    assert not trusted()
    assert f"{elsewhere}:/data:ro" in dry("trust", workspace).out
    assert trusted()
    dry("trust", "--revoke")
    assert not trusted()
    assert "there is no cordon.yaml" in dry.refusal("trust", tmp_path)


def test_no_mount_leaves_by_a_link_that_a_sandbox_could_have_made(dry, workspace, tmp_path, file):
    keys, cache = tmp_path / "keys", tmp_path / "cache"
    for directory in (keys / "inner", cache, workspace / "real"):
        directory.mkdir(parents=True)
    for link in (workspace / "data", cache / "data", tmp_path / "mine"):
        link.symlink_to(keys)
    (workspace / "inside").symlink_to("real")
    file.write_text(f"mounts: [{{host: {workspace}/data, guest: /data}}]")
    for flags in (
        ["--mount=data:/data"],
        ["--mount=inside/../data/inner:/data"],
        ["--policy", file],
        [f"--mount={cache}:/cache:rw", f"--mount={cache}/data:/data"],
    ):
        assert f"leads to {keys}" in dry.refusal("policy", *flags)
    dry("policy", "--mount=inside:/a", "--mount=../mine:/b", f"--mount={keys}:/c")


def test_ceiling_lowers_defaults_and_refuses_the_rest(dry, tmp_path, file):
    bound = under_ceiling(
        dry,
        tmp_path,
        "resources: {memory: 256M}\nnetwork: {allow: '*.a.test'}\nemulation: false\nmounts: []",
    )
    report = bound.json("policy", "--allow", "x.a.test")
    assert values(report, "resources.memory") == {"256M": "organisation"}
    assert values(report, "network.ceiling") == {"*.a.test": "organisation"}
    file.write_text("emulation: true")
    for flags, line in [
        (("--memory", "1G"), 1),
        (("--allow", "b.test"), 2),
        (("--secret", "KEY@b.test"), 2),
        (("--accel", "emulated", "--policy", file), 3),
        (("--mount", f"{DOCS}:/docs"), 4),
    ]:
        assert f"/etc/cordon/policy.yaml:{line}" in bound.refusal("run", *flags, "--", "true")
    assert "emulation: false" in bound.refusal("emulate", "--", "true", status=125)


def test_report_names_exposed_files_and_no_values(dry, workspace, file):
    for name in (".env", ".env.example", "a/b/c/id_rsa", "denied/x.pem", "node_modules/y.pem"):
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text("hunter2")
    file.write_text(
        "environment: {pass: PASSED, set: {SET: hunter2}}\n"
        "network: {upstream_proxy: 'http://me:hunter2@proxy.test:1'}\n"
        "secrets: {variable: A, host: a.test, command: echo hunter2}"
    )
    flags = ("--policy", file, "--deny-path", "denied", "-e", "B=hunter2", "--secret", "C@c.test")
    environment = {"PASSED": "hunter2", "C": "hunter2"}
    report = dry.json("policy", *flags, env=environment)
    text = dry("policy", *flags, env=environment).out
    assert report["hidden_credentials"] == [".env", "a/b/c/id_rsa"] and "  a/b/c/id_rsa\n" in text
    assert "hunter2" not in json.dumps(report) + text
    assert "would show the guest" in dry.refusal("policy", *flags, "--secret", "PASSED@a.test")
    assert all(values(report, f"jail.{layer}") for layer in ("namespaces", "cgroup"))


def guest_report(sandbox):
    return json.loads(sandbox.shell("cat /run/cordon/policy.json"))


def test_starts_obey_the_policy_of_the_day(cordon, workspace, user_file, tmp_path):
    cordon = cordon.variant(
        environment=cordon.environment | {"XDG_CONFIG_HOME": str(tmp_path / "config")}
    )
    (tmp_path / "data").mkdir()
    for name in (".env", "first", "second"):
        (workspace / name).write_text(name)
    (workspace / "cordon.yaml").write_text("paths: {deny: first}\nenvironment: {set: {A: project}}")
    user_file.write_text("network: {allow: user.test}\nmounts: {host: ../../data, guest: /data}")
    flags = (*TINY, "--workspace", workspace, "--mode", "ro", "-e", "C=hunter2")
    created = cordon("create", *flags, "--name", "daily", "--allow", "flag.test", "-e", "B=flag")
    assert re.fullmatch(r".*`cordon trust`.*\n.*hidden from the sandbox: \.env;.*\n", created.err)
    sandbox = Sandbox(cordon, "daily")
    probe = "echo $A $B; cat first || :; cat second || :; grep -c /data /proc/mounts || :"
    assert sandbox.shell(probe) == "flag\nsecond1\n"
    inside = guest_report(sandbox)
    assert values(inside, "network.allow") == {"user.test": "user", "flag.test": "flags"}
    assert str(tmp_path) not in json.dumps(inside)
    snapshot = sandbox.snapshot()
    for listing in (("ls",), ("snapshot", "ls"), ("audit", sandbox)):
        assert "hunter2" not in cordon(*listing, "--json").out

    user_file.write_text("paths: {deny: second}")
    cordon("trust", workspace)
    cordon("allow", sandbox, "brief.test", "--for", "1h")
    report = cordon.json("policy", sandbox)
    assert values(report, "network.allow").keys() == {"user.test", "flag.test", "brief.test"}
    assert values(report, "jail.seccomp") == {"in force": "host"}
    assert {rule["key"] for rule in report["next_start"]["removed"]} == {"mounts", "network.allow"}
    assert "brief.test" in values(guest_report(sandbox), "network.allow")

    cordon("pause", sandbox)
    lowered = under_ceiling(cordon, tmp_path, "resources: {memory: 64M}")
    assert "a saved machine cannot change" in lowered.refusal("resume", sandbox)
    assert "policy.yaml:1" in lowered.refusal("create", "--from", snapshot)
    bound = under_ceiling(cordon, tmp_path, "network: {allow: [flag.test, brief.test]}")
    for restore in (("resume", sandbox), ("rollback", sandbox, snapshot)):
        bound(*restore)
        assert "ceiling" in cordon.refusal("allow", sandbox, "other.test")
        assert sandbox.shell(probe) == "project flag\n0\n"
        assert values(guest_report(sandbox), "network.allow").keys() == {"flag.test", "brief.test"}
    events = [json.loads(line) for line in cordon("audit", sandbox).out.splitlines()]
    [change] = [event for event in events if event["event"] == "policy"]
    assert {rule["value"] for rule in change["added"]} == {"second", "A"}

    clone = cordon.create("--from", snapshot)
    assert clone.shell(probe) == "project flag\n0\n"
    assert values(guest_report(clone), "network.allow") == {}


def test_fork_only_tightens(cordon, workspace, tmp_path, file):
    (tmp_path / "out").mkdir()
    (workspace / "private").write_text("private")
    shares = ("--workspace", workspace, "--mode", "rw", "--mount", f"{tmp_path}/out:/out:rw")
    parent = cordon.create(*TINY, *shares, "--allow", "*.a.test", "--ttl", "1h")
    parent.shell("cat private; echo parent > note")
    file.write_text("resources: {memory: 1G}")
    for flags in (("--allow", "b.test"), ("--policy", file), ("--ttl", "2h")):
        assert "can only tighten" in cordon.refusal("fork", parent, "--share-workspace", *flags)

    [child] = parent.fork("--mode", "ro", "--allow", "x.a.test", "--deny-path", "private")
    probe = "cat note; for p in note /out/new; do (echo x > $p) || echo no; done; cat private || :"
    assert child.shell(probe) == "parent\nno\nno\n"
    assert values(guest_report(child), "network.allow") == {"x.a.test": "fork"}
    for flags in (("--allow", "y.a.test"), ("--mode", "rw")):
        assert "can only tighten" in cordon.refusal("fork", child, *flags)

    [grandchild] = child.fork("--no-network")
    grandchild.cycle()
    assert grandchild.shell(probe) == "parent\nno\nno\n"
    assert values(guest_report(grandchild), "network.allow") == {}
    parent.shell("echo still > /out/new")
    assert (tmp_path / "out/new").read_text() == "still\n"


def test_link_left_in_place_of_a_mount_is_not_followed(cordon, workspace, tmp_path):
    (workspace / "data").mkdir()
    (tmp_path / "private").mkdir()
    shares = ("--workspace", workspace, "--mode", "rw", "--mount", f"{workspace}/data:/data")
    sandbox = cordon.create(*TINY, *shares)
    sandbox.shell(f"mv data moved && ln -s {tmp_path}/private data")
    assert "symbolic link" in cordon.refusal("fork", sandbox, "--share-workspace")
    cordon("pause", sandbox)
    assert "symbolic link" in cordon.refusal("resume", sandbox)
    (workspace / "data").unlink()
    (workspace / "moved").rename(workspace / "data")
    cordon("resume", sandbox)


def test_nothing_of_a_read_only_branch_is_applied(cordon, workspace):
    [fork] = cordon.create(*TINY, "--workspace", workspace).fork("--mode", "ro")
    fork.shell("echo scratch > new")
    assert "+scratch" in cordon("diff", fork).out
    assert "read-only fork" in cordon.refusal("apply", fork)
    assert not (workspace / "new").exists()


def test_ceiling_binds_the_hosts_of_a_setup(cordon, tmp_path, file):
    file.write_text("setup: {run: make, allow: [unused.test]}")
    bound = under_ceiling(cordon, tmp_path, "network: {allow: [other.test]}")
    refusal = bound.refusal("run", *TINY, "--policy", file, "--", "true")
    assert "unused.test" in refusal and "goes beyond your organisation's" in refusal
