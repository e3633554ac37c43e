"""Moving files, streams and guests through each front end, counted in instructions."""

import collections
import copy
import functools
import json
import math
import random
import shutil
import ssl
import subprocess
import time
from pathlib import Path

import project
import streams
from fronts import FLOOR, FRONTS, contents_of
from product import libraries_of, require
from results import compare, measurement

FILES = 100
SMALL = 2048
MEBIBYTES = 4
# For what the last command has left to the background, and so that no file is too new to trust.
REST_SECONDS = 3
# For one step, in seconds of the counting clock.
PATIENCE = 2
PROJECT, TOOLS = "home/operations", "home/tools"
HOST = "host.cordon.internal"
SECRET = "the-benchmarks-own-token-0123456789abcdef"
SOURCES = {"`hex.c`": "vmm/base/hex.c", "`tree_receive.c`": "vmm/shared/protocol/tree_receive.c"}
# The guest has no compiler, and its C library need not be this machine's.
LOADER = "tools/ld-linux-x86-64.so.2 --library-path tools"
COMPILE = f"{LOADER} tools/cc1 -quiet -fpreprocessed -O2 tools/{{0}}.i -o {{0}}.s"
COMPILE += f" && {LOADER} tools/as {{0}}.s -o {{0}}.o"


def system_files(plan):
    programs = ("cat", "cp", "curl", "head", "md5sum", "rm", "tail", "yes")
    return {f"/usr/bin/{name}" for name in programs if "operations" in plan.sections}


def install(root):
    """Adds a project, and its tools: a compiler, sources, checksums and a server's identity."""
    tools, checkout = root / TOOLS, Path(__file__).resolve().parents[2]
    project.write(root / PROJECT / ".gitignore", "/tools\n")
    project.create_repository(root / PROJECT, 100)
    tools.mkdir()
    run = functools.partial(project.run, directory=tools.parent)
    programs = [run("gcc", "-print-prog-name=cc1").strip(), shutil.which("as")]
    for path in [*programs, *libraries_of(programs)]:
        shutil.copy(path, tools)
    for number, source in enumerate(SOURCES.values()):
        preprocess = ("gcc", "-E", "-P", "-D_GNU_SOURCE", f"-I{checkout}", checkout / source)
        (tools / f"{number}.i").write_text(run(*preprocess))
        checksum = run("sh", "-c", f"{COMPILE.format(number)} && md5sum {number}.o")
        (tools / f"{number}.md5").write_text(checksum)
    identity = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"
    identity += (
        f" -subj /CN={HOST} -addext subjectAltName=DNS:{HOST} -keyout ../server.key -out server.pem"
    )
    subprocess.run(identity.split(), cwd=tools, capture_output=True, timeout=60, check=True)


def sizes(plan):
    mebibytes = plan.size(MEBIBYTES)
    return {"2 KiB": SMALL, f"{mebibytes} MiB": mebibytes << 20}


def text_of(size, seed):
    """Text, since `diff` and the merges have most to do there."""
    piece = min(size, 1 << 16)
    lines = random.Random(seed).randbytes(piece // 2).hex("\n", 32)[: piece - 1]
    return f"{lines}\n" * (size // piece)


def write_files(directory, count, size, seed):
    for number in range(count):
        project.write(directory / project.tracked_path(number), text_of(size, f"{seed} {number}"))
    return contents_of(directory)


def count(operation, *arguments):
    time.sleep(REST_SECONDS)
    return operation(*arguments)


def move_files(front, workspace, label, shape):
    """Takes files into a sandbox and back in every way. Each part yields steps and their costs."""
    files = workspace.with_name("new")
    expected = write_files(files, *shape, seed=1)
    last, ending = max(expected), expected[max(expected)][-13:-1]

    yield f"`cp` in, {label}", count(front.copy_in, files)[0]
    cost, returned = count(front.copy_out, files)
    require(returned == expected, "other files came back")
    yield f"`cp` out, {label}", cost

    cost, patch = count(front.diff)
    is_whole = front.cuts_long_texts or len(patch) > math.prod(shape)
    require(is_whole and last.encode() in patch and ending in patch, "the diff stops short")
    yield f"`diff`, {label}", cost
    if hasattr(front, "apply"):
        yield f"`apply`, {label}", count(front.apply)[0]
    else:
        front.cordon("apply", "box")
    require(contents_of(workspace / "new") == expected, "other files were applied")

    edited = write_files(workspace / "new", *shape, seed=2)
    yield f"`sync`, {label}", count(front.sync)[0]
    require(front.run(f"tail -c 64 new/{last}")[1] == edited[last][-64:], "the edit is missing")

    if hasattr(front, "import_image"):
        for name in ("etc", "usr"):
            (files / name).mkdir()
        cost, image = count(front.import_image, files)
        require(ending in image, "the image lacks a file")
        yield f"`image import`, {label}", cost


def fill_memory(front, size):
    line = f"{size:063}"
    front.run(f"yes {line} | head -c {size} >/dev/shm/memory")
    return f"{line}\n".encode() * (size // 64)


def print_out(front, _, plan):
    for label, size in sizes(plan).items():
        text = fill_memory(front, size)
        cost, output = count(front.run, "cat /dev/shm/memory")
        is_cut = front.cuts_long_texts and output[-SMALL:] == text[-SMALL:]
        require(output == text or is_cut, "other bytes came out of stdout")
        yield f"stdout, {label}", cost


def pause_and_resume(front, _, plan):
    for label, size in sizes(plan).items() if hasattr(front, "pause") else ():
        text = fill_memory(front, size)
        yield f"`pause`, {label} written", count(front.pause)[0]
        yield f"`resume`, {label} written", count(front.resume)[0]
        ending = front.run("tail -c 64 /dev/shm/memory")[1]
        require(ending == text[-64:], "memory was lost")


def compile_sources(front, workspace):
    """The first one also reads the compiler, which git ignores, from the host."""
    for number, label in [(0, "the first time"), *enumerate(SOURCES)]:
        yield f"`gcc -O2`, {label}", count(front.run, COMPILE.format(number))[0]
        checksum = front.run(f"md5sum {number}.o; : >{number}.o")[1]
        require(checksum == (workspace / f"tools/{number}.md5").read_bytes(), "another object")


def transfer(front, _, plan, servers):
    """Over HTTPS. Each `curl` is given the one root that it needs, as a bundle is slow to load."""
    inside = not isinstance(front, FRONTS[FLOOR])
    curl = 'curl -fsS -H Expect: -H "Authorization: $TOKEN"'
    curl += "" if inside else " --connect-to ::127.0.0.1:"
    for kind, server in servers.items():
        has_secret = kind == "with a secret"
        root = "/run/cordon/authority.pem" if inside and has_secret else "tools/server.pem"
        command = f"{curl} --cacert {root} https://{HOST}:{server.server_port}/data"
        # The first one loads `curl`, and has the proxy make a certificate.
        server.data = b""
        front.run(command)
        for label, size in sizes(plan).items():
            server.data = text_of(size, 3).encode()
            yield f"egress down {kind}, {label}", count(front.run, f"{command} -o /dev/shm/data")[0]
            yield f"egress up {kind}, {label}", count(front.run, f"{command} -T /dev/shm/data")[0]
            require(server.received.pop() == server.data, "other bytes came back")
            require((server.token == SECRET) == (has_secret or not inside), "another token came")


def in_fresh_sandbox(cordon, kind, policy, part, *arguments):
    cordon.patience = PATIENCE
    folder = cordon.stage / "operations"
    workspace = folder / "workspace"
    cordon.time_program(["rm", "-rf", folder])
    project.write(folder / "policy.yaml", json.dumps(policy))
    cordon.time_program(["cp", "-a", cordon.stage / PROJECT, workspace])
    cordon.time_program(["cp", "-al", cordon.stage / TOOLS, workspace])
    with kind(cordon, workspace, folder / "policy.yaml") as front:
        front.start()
        front.run("true")
        return list(part(front, workspace, *arguments))


def parts(plan, servers):
    """Each is a policy, a function, and that function's further arguments."""
    plain, secret = (f"{HOST}:{server.server_port}" for server in servers.values())
    network = {"network": {"allow": [plain]}, "secrets": [{"variable": "TOKEN", "host": secret}]}
    shapes = {label: (1, size) for label, size in sizes(plan).items()}
    shapes[f"{plan.size(FILES)} files"] = (plan.size(FILES), SMALL)
    return [
        *(({}, move_files, label, shape) for label, shape in shapes.items()),
        ({}, pause_and_resume, plan),
        ({}, print_out, plan),
        ({}, compile_sources),
        (network, transfer, plan, servers),
    ]


def measure(cordon, plan):
    tools = cordon.stage / TOOLS
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tools / "server.pem", cordon.stage / "home/server.key")
    # The root is a disk, and a wait for that would count.
    cordon.time_program(["sh", "-c", "cat /usr/bin/* /usr/lib/*/*.so* >/dev/null"])
    cordon = copy.copy(cordon)
    cordon.environment = cordon.environment | {
        "TOKEN": SECRET,
        "SSL_CERT_FILE": str(tools / "server.pem"),
    }
    with streams.serving(b"", tls) as plain, streams.serving(b"", tls) as secret:
        for part in parts(plan, {"without a secret": plain, "with a secret": secret}):
            steps = collections.defaultdict(lambda: collections.defaultdict(list))
            # Counts hardly differ from one round to the next.
            for name, kind in [*FRONTS.items()] * (plan.fixed_rounds or 1):
                for step, cost in cordon.despite_hangs(in_fresh_sandbox, kind, *part):
                    steps[step][name].append(cost)
            for step, samples in steps.items():
                ratios = (compare(name, FLOOR) for name in samples if name != FLOOR)
                yield measurement(step, "million instructions", samples, *ratios)
