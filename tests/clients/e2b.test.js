// E2B's own SDK against a running service. E2B_PACKAGE names the version to import, and
// E2B_BRIEF leaves out all but the essential tests.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { after, before, describe, test as essential } from "node:test";

const e2b = await import(process.env.E2B_PACKAGE);
const { Sandbox } = e2b;
const test = process.env.E2B_BRIEF ? () => {} : essential;

// No limit of the SDK's may pass on a slow machine, unless a test is about that.
const HOUR = 3_600_000;
const patient = { requestTimeoutMs: HOUR, timeoutMs: HOUR };
const background = { ...patient, background: true };

let sandbox;
const run = (script, options) => sandbox.commands.run(script, { ...patient, ...options });
const output = async (script, options) => (await run(script, options)).stdout;

/** Gathers what a callback is given, and lets a test wait until that satisfies it. */
class Collector {
  items = [];
  #wake = () => {};

  add = (item) => {
    this.items.push(item);
    this.#wake();
  };

  get text() {
    return Buffer.concat(this.items.map((item) => Buffer.from(item))).toString();
  }

  async until(condition) {
    while (!condition()) await new Promise((resolve) => (this.#wake = resolve));
  }

  shows(text) {
    return this.until(() => this.text.includes(text));
  }
}

before(async () => {
  sandbox = await Sandbox.create({
    ...patient,
    envs: { FROM_CREATE: "1", BOTH: "create" },
    metadata: { suite: process.env.E2B_PACKAGE },
  });
});
after(() => sandbox.kill());

describe("commands", () => {
  essential("run with the default user, home and environment", async () => {
    const script = "id -un; pwd; echo $FROM_CREATE $BOTH; cat; echo é >&2";
    const result = await run(script, { envs: { BOTH: "run" } });
    assert.deepEqual(
      [result.exitCode, result.stdout, result.stderr],
      [0, "user\n/home/user\n1 run\n", "é\n"],
    );
    assert.equal(await output("id -un; pwd", { user: "root", cwd: "/etc" }), "root\n/etc\n");
  });

  test("fail with the errors that the SDK documents", async () => {
    await assert.rejects(run("echo why >&2; exit 3"), { exitCode: 3, stderr: "why\n" });
    await assert.rejects(run("true", { user: "stranger" }), e2b.AuthenticationError);
    await assert.rejects(run("true", { cwd: "/missing" }), e2b.InvalidArgumentError);
    await assert.rejects(sandbox.commands.connect(999999), e2b.NotFoundError);
    assert.equal(await sandbox.commands.kill(999999), false);
  });

  test("stream, take input, and can be listed and followed twice", async () => {
    const [first, second] = [new Collector(), new Collector()];
    const options = { ...background, stdin: true, cwd: "/tmp", envs: { A: "b" } };
    const command = await run("cat", { ...options, onStdout: first.add });
    await sandbox.commands.sendStdin(command.pid, "one\n");
    await first.shows("one\n");
    const started = { cmd: "/bin/bash", args: ["-l", "-c", "cat"], envs: { A: "b" }, cwd: "/tmp" };
    assert.deepEqual(await sandbox.commands.list(), [{ pid: command.pid, ...started }]);
    const follower = await sandbox.commands.connect(command.pid, {
      ...patient,
      onStdout: second.add,
    });
    const long = randomBytes(600_000).toString("hex");
    await sandbox.commands.sendStdin(command.pid, long);
    await sandbox.commands.closeStdin(command.pid);
    assert.ok((await command.wait()).stdout === `one\n${long}`);
    assert.ok((await follower.wait()).stdout === long);
  });

  test("outlive their caller, until they are killed", async () => {
    const command = await run("sleep 9999", background);
    await command.disconnect();
    await assert.rejects(sandbox.commands.sendStdin(command.pid, "x"), /stdin is closed/);
    const follower = await sandbox.commands.connect(command.pid, patient);
    const ended = assert.rejects(follower.wait(), { exitCode: -1, error: "signal: Killed" });
    assert.equal(await sandbox.commands.kill(command.pid), true);
    assert.deepEqual(await sandbox.commands.list(), []);
    await ended;
  });

  test("return while their children run on", async () => {
    const child = await output("sleep 9999 & echo $!");
    await run(`kill ${child}`);
  });

  test("have a terminal that can be resized", async () => {
    const screen = new Collector();
    const shell = await sandbox.pty.create({ ...patient, cols: 90, rows: 30, onData: screen.add });
    const type = (text) => sandbox.pty.sendInput(shell.pid, Buffer.from(text));
    await type("stty size\n");
    await screen.shows("30 90");
    await sandbox.pty.resize(shell.pid, { cols: 120, rows: 40 });
    await type("stty size; exit 7\n");
    await assert.rejects(shell.wait(), { exitCode: 7 });
    assert.match(screen.text, /40 120/);
  });
});

describe("files", () => {
  test("are written, described, moved and removed", async () => {
    const { files } = sandbox;
    const written = await files.write("deep/down/é.txt", "text", { metadata: { Kind: "note" } });
    assert.equal(written.path, "/home/user/deep/down/é.txt");
    const { modifiedTime, ...info } = await files.getInfo("~/deep/down/é.txt");
    assert.ok(Math.abs(modifiedTime - Date.now()) < HOUR);
    assert.deepEqual(info, {
      name: "é.txt",
      type: "file",
      path: written.path,
      size: 4,
      mode: 0o644,
      permissions: "-rw-r--r--",
      owner: "user",
      group: "user",
      symlinkTarget: undefined,
      metadata: { kind: "note" },
    });
    assert.equal((await files.rename(written.path, "deep/other/b")).name, "b");
    await run("ln -s other deep/link");
    const listed = await files.list("deep", { depth: 2 });
    assert.deepEqual(
      listed.map(({ path, type, symlinkTarget }) => [path.split("deep/")[1], type, symlinkTarget]),
      [
        ["down", "dir", undefined],
        ["link", "dir", "other"],
        ["other", "dir", undefined],
        ["other/b", "file", undefined],
      ],
    );
    await files.write("deep/link/b", "x");
    assert.equal(await files.read("deep/other/b"), "x");
    await files.remove("deep");
    assert.equal(await files.exists("deep"), false);
  });

  test("may be anywhere, and belong to the chosen user", async () => {
    assert.equal(await sandbox.files.makeDir("/srv/app"), true);
    assert.equal(await sandbox.files.makeDir("/srv/app"), false);
    await sandbox.files.write("mine", "", { user: "root" });
    assert.equal(await output("stat -c %U /srv/app /root/mine", { user: "root" }), "user\nroot\n");
    assert.equal(await sandbox.files.read("/root/mine"), "");
  });

  essential("come in batches", async () => {
    const batch = [
      { path: "/tmp/batch/a", data: "1" },
      { path: 'with "quotes"; and more', data: "\r\n--2\r\n" },
    ];
    assert.equal((await sandbox.files.write(batch)).length, 2);
    for (const { path, data } of batch) assert.equal(await sandbox.files.read(path), data);
  });

  test("are streamed, with and without gzip", async () => {
    const bytes = randomBytes(1_200_000);
    await sandbox.files.write("big", new Blob([bytes]).stream(), { gzip: true });
    const stream = await sandbox.files.read("big", { format: "stream" });
    assert.ok(bytes.equals(Buffer.from(await new Response(stream).arrayBuffer())));
    const shorter = bytes.subarray(1_000_000);
    await sandbox.files.write("big", new Blob([shorter]));
    assert.ok(shorter.equals(await sandbox.files.read("big", { format: "bytes", gzip: true })));
  });

  test("fail with the errors that the SDK documents", async () => {
    const { files } = sandbox;
    await assert.rejects(files.read("/missing"), e2b.FileNotFoundError);
    await assert.rejects(files.list("/missing"), e2b.FileNotFoundError);
    await assert.rejects(files.rename("/missing", "/other"), e2b.FileNotFoundError);
    await assert.rejects(files.watchDir("/missing", assert.fail), e2b.FileNotFoundError);
    await assert.rejects(files.read("/etc"), e2b.InvalidArgumentError);
    await assert.rejects(files.read("/dev/zero"), /not a regular file/);
    await assert.rejects(files.makeDir("/etc/passwd"), e2b.InvalidArgumentError);
    await assert.rejects(files.remove(""), /refusing to remove/);
    await assert.rejects(files.write("a", "", { user: "stranger" }), e2b.AuthenticationError);
  });

  test("are watched, in new directories too", async () => {
    const events = new Collector();
    const seen = (type, name) =>
      events.until(() => events.items.some((event) => event.type === type && event.name === name));
    await sandbox.files.makeDir("watched");
    const options = { ...patient, recursive: true, includeEntry: true };
    const watch = await sandbox.files.watchDir("watched", events.add, options);
    await sandbox.files.write("watched/new/a", "1");
    await seen("create", "new/a");
    await sandbox.files.write("watched/new/a", "2");
    await run("cd watched/new; chmod 600 a; mv a b; rm b");
    await seen("remove", "new/b");
    for (const type of ["write", "chmod", "rename"]) await seen(type, "new/a");
    assert.equal(events.items[0].entry.path, "/home/user/watched/new");
    await watch.stop();
  });

  test("have signed URLs", async () => {
    const form = new FormData();
    form.append("file", new Blob(["signed"]), "ignored");
    const upload = await sandbox.uploadUrl("by url", { useSignatureExpiration: HOUR });
    assert.equal((await fetch(upload, { method: "POST", body: form })).status, 200);
    const download = await sandbox.downloadUrl("by url");
    assert.equal(await (await fetch(download)).text(), "signed");
    const refused = [
      upload,
      download.replace("by+url", "other"),
      await sandbox.downloadUrl("by url", { useSignatureExpiration: -HOUR }),
    ];
    for (const url of refused) assert.equal((await fetch(url)).status, 401, url);
  });
});

describe("sandboxes", () => {
  essential("are connected to, listed, described and measured", async () => {
    sandbox = await Sandbox.connect(sandbox.sandboxId, patient);
    const query = { metadata: { suite: process.env.E2B_PACKAGE } };
    const listed = await Sandbox.list({ query }).nextItems();
    assert.deepEqual(listed.map((info) => info.sandboxId), [sandbox.sandboxId]);
    await sandbox.setTimeout(HOUR / 2);
    const info = await sandbox.getInfo();
    assert.deepEqual([info.state, info.memoryMB], ["running", 128]);
    assert.ok(info.endAt < listed[0].endAt);
    const metrics = (await sandbox.getMetrics()).at(-1);
    assert.ok(metrics.memUsed > 0 && metrics.memUsed < metrics.memTotal);
    assert.ok(metrics.diskUsed < metrics.diskTotal);
  });

  test("keep their commands through a pause, a fork and a snapshot", async () => {
    const command = await run('read -r word; echo "got $word"', { ...background, stdin: true });
    const broken = assert.rejects(command.wait(), e2b.TimeoutError);
    await sandbox.pause();
    await broken;
    assert.equal(await sandbox.isRunning(), false);
    sandbox = await Sandbox.connect(sandbox.sandboxId, patient);

    const [fork] = await sandbox.fork(patient);
    const { snapshotId } = await sandbox.createSnapshot();
    const restored = await Sandbox.create(snapshotId, patient);
    for (const each of [sandbox, fork, restored]) {
      // With nobody following, its output and its result wait for the next who does.
      await each.commands.sendStdin(command.pid, `${each.sandboxId}\n`);
      const follower = await each.commands.connect(command.pid, patient);
      assert.equal((await follower.wait()).stdout, `got ${each.sandboxId}\n`);
    }

    const running = await fork.commands.run("sleep 9999", background);
    const killed = assert.rejects(running.wait(), e2b.TimeoutError);
    await Promise.all([fork.kill(), restored.kill(), killed]);
    assert.equal(await fork.isRunning(), false);
    await assert.rejects(fork.commands.run("true"), e2b.SandboxNotFoundError);
    assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
  });
});
